// The kernels' memory.
#pragma once
#include "matrix.h"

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
