// A loss's gradient by the weights: a family's network with dual numbers.
static constexpr bool training = true;
#include "family.h"

EXPORT Status minidp_training_pass(Call* call) { return guarded(*call, run); }
