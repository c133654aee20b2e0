// The source of one pass of one family, whose network.h has `run`. All that depends on the kind of
// number is read in a namespace, since the two passes give the same names to different types.
#pragma once
#include <array>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <numeric>
#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#endif

#include "dual.h"
#include "settings.h"
#include "threads.h"

namespace {
#include "graph/graph.h"
#include "model/fitting.h"
#include MINIDP_NETWORK
}  // namespace
