// What every family's kernels are called with. minidp/native/binding.py mirrors it field by field.
#pragma once
#include <cstdint>

using Index = std::int64_t;

struct Array {  // contiguous, in rows
    void* data;
    Index rows, columns;
};

// φ(x) = SiLU(x) if x < threshold, else tanh(slope (x − shift)) + offset
struct ActivationSpec {
    double threshold, slope, shift, offset;
};

struct FittingSpec {
    Index node_dim, condition_dim;  // it reads an atom's last features, and its conditions
    Index gates, layers, dims[16];
    ActivationSpec activation;
};

struct Call {
    const void* model;  // the family's Model
    FittingSpec fitting;
    Index weight_count;
    const Array* weights;  // Real, in the order that the family reads them

    Array types, edge_offsets, neighbors;  // Index: the Python Graph's
    Array vectors;                         // double (edges, 3)
    Array nodes;  // Real (atoms, node_dim): the first features, the same for all atoms of one type
                  // in a frame
    Array conditions;  // Real (atoms, condition_dim)

    // The force pass writes the atom energies and their sum's gradient by the edge vectors.
    // The training pass reads the loss's gradients by those two from the same places.
    Array energies;     // double (atoms, 1)
    Array gradient;     // double (edges, 3)
    Array descriptors;  // Real (atoms, node_dim): the last features, if the caller wants them
    // The training pass writes the loss's gradients by `nodes` and by `weights`.
    Array node_gradient;
    const Array* weight_gradients;

    // The last rows of `types` and `nodes` may be ghosts: copies of atoms that the caller, or
    // another rank, owns. They have no edges, and no results. include/minidp.h describes
    // `exchange`.
    Index ghosts;
    void (*exchange)(void* context, double* rows, int width, int reverse);
    void* context;

    Index threads;
    Index spare_bytes;       // that may be spent on keeping results instead of redoing them
    Index weights_packed;    // the workspace still holds these weights from an earlier call
    Array workspace;         // bytes
    Index workspace_needed;  // set by the call
    char error[200];
};

enum Status { done, workspace_too_small, invalid };

#define EXPORT extern "C" __attribute__((visibility("default")))
