// The network's weights. Names are as in minidp/models/dpa3.
#pragma once
#include "model.h"
#include "model/fitting.h"

namespace {

struct EdgeLinear {  // on [n_i, n_j, e_ij]
    Weight own, neighbor, edge, bias;
};
struct AngleLinear {  // on [a_ijk, n_i, e_ik, e_ij]
    Weight angle, own, second, first, bias;
};

struct LayerWeights {
    bool with_pair, updates_edges, updates_angles;
    Linear node_self, edge_angle;
    std::vector<Weight> node_symmetric;  // a part for each axis of the edges, then the neighbours
    Weight node_symmetric_bias;
    EdgeLinear node_message, edge_self;
    AngleLinear angle_message, angle_self;
    Weight node_self_scale, node_symmetric_scale, node_message_scale;
    Weight edge_self_scale, edge_angle_scale, angle_self_scale;
};

class Weights : public WeightReader {
  public:
    Linear edge_embedding;
    Weight angle_embedding;
    Weight pair_own, pair_neighbor, pair_bias;
    std::vector<LayerWeights> layers;
    FittingWeights fitting;

    Weights(const Call& call, const Model& m, Arena& arena) : WeightReader(call, arena) {
        edge_embedding = linear(m.radial_functions, m.edge_dim);
        angle_embedding = rows(m.angle_functions, m.angle_dim);
        if (m.pair_embedding) {
            pair_own = rows(m.node_dim, m.edge_dim), pair_neighbor = rows(m.node_dim, m.edge_dim);
            pair_bias = bias(m.edge_dim);
        }
        for (Index l = 0; l < m.layers; ++l) layers.push_back(layer(m, l));
        fitting = read_fitting(*this, call.fitting);
        finish();
    }

  private:
    LayerWeights layer(const Model& m, Index l) {
        const Index n = m.node_dim, e = m.edge_dim, a = m.angle_dim;
        const auto edge_linear = [&](Index out) -> EdgeLinear {
            return {rows(n, out), rows(n, out), rows(e, out), bias(out)};
        };
        // The first layer's come multiplied by the angle embedding, and act on the angle basis.
        const auto angle_linear = [&](Index out) -> AngleLinear {
            return {rows(l ? a : m.angle_functions, out), rows(m.angle_node_dim, out),
                    rows(m.angle_edge_dim, out), rows(m.angle_edge_dim, out), bias(out)};
        };
        LayerWeights w{};
        w.with_pair = l == 0 && m.pair_embedding;
        w.updates_edges = l + 1 < m.layers, w.updates_angles = l + 2 < m.layers;
        w.node_self = linear(n, n), w.node_self_scale = rows(1, n);
        for (Index part = 0; part < 2 * m.axis_dim; ++part) {
            w.node_symmetric.push_back(rows(part < m.axis_dim ? e : n, n));
        }
        w.node_symmetric_bias = bias(n), w.node_symmetric_scale = rows(1, n);
        w.node_message = edge_linear(n), w.node_message_scale = rows(1, n);
        if (w.updates_edges) {
            w.edge_self = edge_linear(e), w.edge_self_scale = rows(1, e);
            w.edge_angle = linear(e, e), w.edge_angle_scale = rows(1, e);
            w.angle_message = angle_linear(e);
        }
        if (w.updates_angles) w.angle_self = angle_linear(a), w.angle_self_scale = rows(1, a);
        return w;
    }
};

}  // namespace
