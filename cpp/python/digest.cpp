// So that a checkout can refuse libraries built from other sources.
#include "core/interface.h"

EXPORT const char* minidp_source_digest() { return MINIDP_SOURCE_DIGEST; }
