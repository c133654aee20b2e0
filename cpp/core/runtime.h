// Memory and threads.
#pragma once
#include <cstdio>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>
#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#endif

#include "matrix.h"

namespace {

inline void require(bool condition, const char* problem) {
    if (!condition) throw std::invalid_argument(problem);
}

inline void require_shape(const Array& array, Index rows, Index columns, const char* problem) {
    require(array.rows == rows && array.columns == columns && (array.data || !rows), problem);
}

inline void require_sizes(std::initializer_list<Index> sizes) {
    for (Index size : sizes) require(size >= 1 && size <= 1 << 16, "a size is out of range");
}

// No exception may pass into the caller.
inline Status guarded(Status (*run)(Call&), Call& call) noexcept {
    try {
        return run(call);
    } catch (const std::exception& error) {
        std::snprintf(call.error, sizeof call.error, "%s", error.what());
        return invalid;
    }
}

// Hands out pieces of the caller's workspace, which is reused between calls because fresh memory
// costs a page fault for each page. Past the end it only counts, so the caller learns the size.
class Arena {
  public:
    explicit Arena(const Array& workspace)
        : start_(static_cast<char*>(workspace.data)),
          size_(workspace.rows),
          used_(Index(-reinterpret_cast<std::uintptr_t>(start_) % line)) {}
    Arena(const Arena&) = delete;
    ~Arena() { ASAN_UNPOISON_MEMORY_REGION(start_, std::min(used_, size_)); }

    template <class T> T* take(Index count) {
        const Index first = used_, bytes = count * Index(sizeof(T));
        // The gap staggers cache sets, and lets AddressSanitizer see an overrun of any piece.
        used_ += (bytes + line - 1) / line * line + 3 * line;
        if (!fits()) return nullptr;
        ASAN_POISON_MEMORY_REGION(start_ + first + bytes, used_ - first - bytes);
        return reinterpret_cast<T*>(start_ + first);
    }
    Matrix matrix(Index rows, Index columns) {
        return {take<Real>(rows * planes * padded(columns)), padded(columns)};
    }
    bool fits() const { return used_ <= size_; }
    Index needed() const { return used_ + line; }

  private:
    static constexpr Index line = 64;
    char* start_;
    Index size_, used_;
};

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

}  // namespace
