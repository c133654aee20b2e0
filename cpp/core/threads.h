// Threads.
#pragma once
#include <thread>
#include <vector>
#if defined(__SSE2__)
#include <immintrin.h>
#endif

#include "interface.h"

// The exponential switch makes subnormal numbers, which are very slow on some processors.
struct FlushSubnormals {
#if defined(__SSE2__)
    const unsigned saved = _mm_getcsr();
    FlushSubnormals() { _mm_setcsr(saved | 0x8040); }
    ~FlushSubnormals() { _mm_setcsr(saved); }
#endif
};

// Runs work(0) ... work(count − 1) at once. Which work a thread gets never depends on timing,
// so results repeat exactly. With OpenMP the threads are torch's own, which are already awake.
template <class Work> void in_parallel(Index count, const Work& work) {
    const auto run = [&](Index part) {
        [[maybe_unused]] FlushSubnormals flush;
        work(part);
    };
#if defined(_OPENMP)
#pragma omp parallel for schedule(static, 1) num_threads(count)
    for (Index part = 0; part < count; ++part) run(part);
#else
    std::vector<std::thread> others;
    for (Index part = 1; part < count; ++part) others.emplace_back(run, part);
    run(0);
    for (std::thread& other : others) other.join();
#endif
}
