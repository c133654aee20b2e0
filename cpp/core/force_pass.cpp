// Energies and their gradient: a family's network with plain numbers.
static constexpr bool training = false;
#include "family.h"

EXPORT Status minidp_force_pass(Call* call) { return guarded(*call, run); }
