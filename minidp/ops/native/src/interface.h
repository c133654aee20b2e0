// The plain C interface. binding.py mirrors these structs field by field.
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

enum RadialBasis : Index { bessel_basis, distance_basis, inverse_basis };

// The fields of the Python Architecture with the same names.
struct Model {
    Index layers, node_dim, edge_dim, angle_dim, axis_dim, angle_node_dim, angle_edge_dim;
    Index radial_functions, angle_functions, smooth_edge_update, fitting_gates, pair_embedding;
    Index condition_dim;
    double cutoff, switch_start, angle_cutoff, angle_switch_start, edge_norm, angle_norm;
    Index radial_basis, exponential_switch, inverse_direction;
    ActivationSpec activation, fitting_activation;
    Array fitting_dims;  // Index
};

struct Call {
    const Model* model;
    Index weight_count;
    const Array* weights;  // Real, in the order that weights.h reads them

    Array edge_offsets, close_counts, neighbors;  // Index: the Python Graph's
    Array vectors;                                // double (edges, 3)
    Array nodes;                                  // Real (atoms, node_dim): the first features
    Array conditions;  // Real (atoms, condition_dim): what the fitting net reads beside the atoms

    // The force pass writes the atom energies and their sum's gradient by the edge vectors.
    // The training pass reads the loss's gradients by those two from the same places.
    Array energies;     // double (atoms, 1)
    Array gradient;     // double (edges, 3)
    Array descriptors;  // Real (atoms, node_dim): the last features, if the caller wants them
    // The training pass writes the loss's gradients by `nodes` and by `weights`.
    Array node_gradient;
    const Array* weight_gradients;

    Index threads;
    Index angle_stride;      // keep the angles of every such layer; rebuild the others
    Index keep_products;     // keep the large products for the backward sweep, or redo them
    Index weights_packed;    // the workspace still holds these weights from an earlier call
    Array workspace;         // bytes
    Index workspace_needed;  // set by the call
    char error[200];
};

enum Status { done, workspace_too_small, invalid };

#define EXPORT extern "C" __attribute__((visibility("default")))
