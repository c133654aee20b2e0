// DPA3's settings, checked.
#pragma once
#include "core/runtime.h"
#include "settings.h"

namespace {

using Model = DPA3Model;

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
