// Energies and their gradient: the network with plain numbers.
static constexpr bool training = false;
#include "network.h"

EXPORT int minidp_force_pass(Call* call) { return guarded(run, *call); }
