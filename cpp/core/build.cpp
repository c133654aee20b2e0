// What the loader asks before it opens any kernels. Built for every processor.
#include "core/interface.h"
#include "core/processor.h"

// So that a checkout can refuse libraries built from other sources.
EXPORT const char* minidp_source_digest() { return MINIDP_SOURCE_DIGEST; }

EXPORT int minidp_processor_level() { return processor_level(); }
