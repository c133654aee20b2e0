// A loss's gradient by the weights: the network with dual numbers.
static constexpr bool training = true;
#include "network.h"

EXPORT int minidp_training_pass(Call* call) { return guarded(run, *call); }
