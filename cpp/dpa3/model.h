// DPA3's settings. minidp/models/dpa3/kernels.py mirrors them field by field.
#pragma once
#include "core/runtime.h"

namespace {

enum RadialBasis : Index { bessel_basis, distance_basis, inverse_basis };

struct Model {
    Index layers, node_dim, edge_dim, angle_dim, axis_dim, angle_node_dim, angle_edge_dim;
    Index radial_functions, angle_functions, smooth_edge_update, pair_embedding;
    double cutoff, switch_start, angle_cutoff, angle_switch_start, edge_norm, angle_norm;
    Index radial_basis, exponential_switch, inverse_direction, max_angle_edges;
    ActivationSpec activation;
};

inline const Model& checked_model(const Call& call) {
    const Model& m = *static_cast<const Model*>(call.model);
    require_sizes({m.layers, m.node_dim, m.edge_dim, m.angle_dim, m.axis_dim, m.angle_node_dim,
                   m.angle_edge_dim, m.radial_functions, m.angle_functions});
    require(m.node_dim == call.fitting.node_dim &&
                std::max(m.axis_dim, m.angle_node_dim) <= m.node_dim &&
                std::max(m.axis_dim, m.angle_edge_dim) <= m.edge_dim,
            "the model reads more features than it has");
    require(m.radial_basis == bessel_basis || m.radial_functions == 1,
            "only the Bessel basis has several functions");
    return m;
}

}  // namespace
