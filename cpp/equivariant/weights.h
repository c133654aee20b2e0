// The network's settings and weights. Names are as in minidp/models/equivariant.
#pragma once
#include "couple.h"
#include "model/fitting.h"
#include "settings.h"

namespace {

constexpr int most_radial = 32, most_correlation = 4;

using Model = EquivariantModel;

inline const Model& checked_model(const Call& call) {
    const Model& m = *static_cast<const Model*>(call.model);
    require_sizes(
        {m.layers, m.node_dim, m.degree, m.node_degree + 1, m.correlation - 1, m.radial_size});
    require(m.node_dim == call.fitting.node_dim && m.node_degree <= m.degree &&
                m.degree <= most_degree && m.node_degree <= most_node_degree &&
                m.correlation <= most_correlation && m.radial_size <= most_radial,
            "a size of the model is out of range");
    return m;
}

struct LayerWeights {
    int before, after;  // the degrees of its input and its output
    Mix radial, message, gate, neighbors, own, hidden, update;
    Couple couple;
    std::vector<Mix> factors, outputs;
    std::vector<Couple> products;
};

class Weights : public WeightReader {
  public:
    std::vector<LayerWeights> layers;
    FittingWeights fitting;

    Weights(const Call& call, const Model& m, Arena& arena) : WeightReader(call, arena), m(m) {
        for (Index l = 0; l < m.layers; ++l) layers.push_back(layer(l));
        fitting = read_fitting(*this, call.fitting);
        finish();
    }

  private:
    const Model& m;

    Mix mix(int degree, Index inputs) {
        Mix w{{}, degree};
        for (int l = 0; l <= degree; ++l) w.matrices[l] = rows(inputs, m.node_dim);
        return w;
    }

    Couple couple(int second, int result) {
        return {*this, m.node_dim, int(m.degree), second, result};
    }

    LayerWeights layer(Index l) {
        const Index n = m.node_dim;
        LayerWeights w{};
        w.before = m.degree_before(l), w.after = m.degree_before(l + 1);
        w.radial = mix(m.degree, m.radial_size), w.message = mix(w.before, n);
        if (w.before) w.couple = couple(w.before, m.degree);
        w.gate = mix(m.degree, n), w.neighbors = mix(m.degree, n), w.own = mix(w.before, n);
        for (Index p = 2; p <= m.correlation; ++p) w.factors.push_back(mix(m.degree, n));
        for (Index p = 2; p <= m.correlation; ++p)
            w.products.push_back(couple(m.degree, p < m.correlation ? m.degree : w.after));
        for (Index p = 1; p <= m.correlation; ++p) w.outputs.push_back(mix(w.after, n));
        w.hidden = mix(0, n), w.update = mix(w.after, n);
        return w;
    }
};

}  // namespace
