// A family's `run`, from the network.h in its folder. Its headers are read after the shared ones,
// and in a namespace, since the two passes give the same names to different types.
#pragma once
#include <atomic>
#include <numeric>

#include "graph/far_ends.h"
#include "model/fitting.h"

namespace {
#include MINIDP_NETWORK
}
