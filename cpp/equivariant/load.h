// The equivariant family's settings and weights from a model file, for libminidp.
#pragma once
#include "library/file.h"
#include "settings.h"

namespace {

inline Body load_equivariant(ModelFile& file) {
    EquivariantModel m{};
    m.layers = file.size("layers"), m.node_dim = file.size("node_dim");
    m.degree = file.size("degree"), m.node_degree = file.size("node_degree");
    m.correlation = file.size("correlation"), m.radial_size = file.size("radial_size");
    m.cutoff = file.positive("cutoff"), m.radial_length = file.positive("radial_length");
    m.edge_norm = file.positive("edge_norm"), m.activation = file.activation("activation");

    Body body{std::make_shared<EquivariantModel>(m),
              {},
              (m.node_degree + 1) * (m.node_degree + 1) * m.node_dim};
    for (Index l = 0; l < m.layers; ++l) {
        const auto add = [&](const std::string& part) {
            body.weights.push_back(
                file.take("layers." + std::to_string(l) + "." + part + ".weight"));
        };
        const auto add_list = [&](const std::string& part, Index count) {
            for (Index i = 0; i < count; ++i) add(part + "." + std::to_string(i));
        };
        add("radial"), add("message");
        if (m.degree_before(l)) add("couple");
        add("gate"), add("neighbors"), add("own");
        add_list("factors", m.correlation - 1), add_list("products", m.correlation - 1);
        add_list("outputs", m.correlation), add("hidden"), add("update");
    }
    return body;
}

}  // namespace
