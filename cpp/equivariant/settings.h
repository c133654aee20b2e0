// The equivariant family's settings. minidp/models/equivariant/network.py mirrors them.
#pragma once
#include "core/interface.h"

namespace {

struct EquivariantModel {
    Index layers, node_dim, degree, node_degree, correlation, radial_size;
    double cutoff, radial_length, edge_norm;
    ActivationSpec activation;

    int degree_before(Index layer) const { return 0 < layer && layer < layers ? node_degree : 0; }
};

}  // namespace
