// What every family's kernels are called with. minidp/native/binding.py mirrors it field by field.
#pragma once
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <utility>

using Index = std::int64_t;

struct Array {  // contiguous, in rows
    void* data;
    Index rows, columns;

    template <class T> T* as() const { return static_cast<T*>(data); }
};

struct NamedArray {
    const char* name;  // as in a model file
    Array array;
};

struct Call {
    const struct Kernels* kernels;
    Index weight_count;
    const NamedArray* weights;  // Real: the body's and one read-out's, in any order
    const char* readout;        // the start of that read-out's names
    double scale;               // of its output

    Array types, edge_offsets, neighbors;  // Index: the Python Graph's
    Array vectors;                         // double (edges, 3)
    Array nodes;       // Real: the first features, the same for all atoms of one type in a frame
    Array conditions;  // Real: what the read-out reads beside each atom's last features

    // The force pass writes the atom energies and their sum's gradient by the edge vectors.
    // The training pass reads the loss's gradients by those two from the same places.
    Array energies;     // double (atoms, 1)
    Array gradient;     // double (edges, 3)
    Array descriptors;  // Real (atoms, node_dim): the last features, if the caller wants them
    // The training pass writes the loss's gradients by `nodes`, and by each of `weights` in turn.
    Array node_gradient, weight_gradients;

    // The last rows of `types` and `nodes` may be ghosts: copies of atoms that the caller, or
    // another rank, owns. They have no edges, and no results. include/minidp.h has `exchange`.
    Index ghosts;
    void (*exchange)(void* context, double* rows, int width, int reverse);
    void* context;

    Index threads;
    Index spare_bytes;     // that may be spent on keeping results instead of redoing them
    Index weights_packed;  // the workspace still holds these weights from an earlier call
    Array workspace;       // bytes

    // The kernels set these.
    Index workspace_needed;
    Index exchange_width;  // the numbers of an atom that pass between layers
    Index needs_order;     // whether an atom's edges must come shortest first
    char error[200];
};

enum Status { done, workspace_too_small, invalid };

inline void require(bool condition, const char* problem) {
    if (!condition) throw std::invalid_argument(problem);
}

// No exception may pass out of a library.
template <class Work> Status guarded(Call& call, const Work& work) noexcept {
    try {
        return work(call);
    } catch (const std::exception& error) {
        std::snprintf(call.error, sizeof call.error, "%s", error.what());
        return invalid;
    }
}

#define EXPORT extern "C" __attribute__((visibility("default")))
#define INLINE inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))      // for a hot loop that needs every register
#define INLINED __attribute__((always_inline))  // for a lambda
