// DPA3's settings. minidp/models/dpa3/kernels.py mirrors them field by field.
#pragma once
#include "core/interface.h"

namespace {

enum RadialBasis : Index { bessel_basis, distance_basis, inverse_basis };

struct DPA3Model {
    Index layers, node_dim, edge_dim, angle_dim, axis_dim, angle_node_dim, angle_edge_dim;
    Index radial_functions, angle_functions, smooth_edge_update, pair_embedding;
    double cutoff, switch_start, angle_cutoff, angle_switch_start, edge_norm, angle_norm;
    Index radial_basis, exponential_switch, inverse_direction, max_angle_edges;
    ActivationSpec activation;
};

}  // namespace
