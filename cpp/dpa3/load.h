// DPA3's settings and weights from a model file, for libminidp.
#pragma once
#include "library/file.h"
#include "settings.h"

namespace {

inline DPA3Model dpa3_settings(const ModelFile& file) {
    DPA3Model m{};
    m.layers = file.size("layers"), m.node_dim = file.size("node_dim");
    m.edge_dim = file.size("edge_dim"), m.angle_dim = file.size("angle_dim");
    m.axis_dim = file.size("axis_dim");
    m.angle_node_dim = file.size("angle_node_dim"), m.angle_edge_dim = file.size("angle_edge_dim");
    m.radial_basis = file.choice("radial_basis", {"bessel", "distance", "inverse"});
    m.radial_functions = m.radial_basis == bessel_basis ? file.size("radial_size") : 1;
    m.angle_functions =
        file.choice("angle_basis", {"cosine", "chebyshev"}) ? file.size("angle_size") : 1;
    m.smooth_edge_update = file.get<bool>("smooth_edge_update");
    m.pair_embedding = file.get<bool>("pair_embedding");
    m.cutoff = file.positive("cutoff"), m.angle_cutoff = file.within("angle_cutoff", 0.0, m.cutoff);
    m.switch_start = file.within("switch_start", 0.0, m.cutoff);
    m.angle_switch_start = file.within("angle_switch_start", 0.0, m.angle_cutoff);
    m.edge_norm = file.positive("edge_norm"), m.angle_norm = file.positive("angle_norm");
    m.exponential_switch = file.choice("switch", {"polynomial", "exponential"});
    m.inverse_direction = file.choice("direction", {"unit", "inverse"});
    m.max_angle_edges = file.cap("max_angle_edges");
    m.activation = file.activation("activation");
    return m;
}

// The first layer's kernels work on the angle basis: its weights' angle rows take the embedding in.
inline Tensor with_embedding(const Tensor& embedding, const Tensor& w) {
    expect(w.rows >= embedding.columns, "an angle weight is misshapen");
    Tensor out{embedding.rows + w.rows - embedding.columns, w.columns, {}};
    for (Index r = 0; r < embedding.rows; ++r) {
        for (Index c = 0; c < w.columns; ++c) {
            double& sum = out.values.emplace_back(0);
            for (Index k = 0; k < embedding.columns; ++k) sum += embedding(r, k) * w(k, c);
        }
    }
    out.values.insert(out.values.end(), w.values.begin() + embedding.columns * w.columns,
                      w.values.end());
    return out;
}

inline Body load_dpa3(ModelFile& file) {
    const DPA3Model m = dpa3_settings(file);
    Body body{std::make_shared<DPA3Model>(m), {},  m.node_dim, file.size("head_dim"),
              file.cap("max_edges"),          true};
    const auto add = [&](const std::string& block) {
        for (const char* end : {".weight", ".bias", "_scale"}) {
            if (file.has(block + end)) body.weights.push_back(file.take(block + end));
        }
    };
    Tensor embedding = file.take("angle_embedding", m.angle_functions, m.angle_dim);
    if (file.get<std::string>("angle_basis") == "cosine") {
        for (double& value : embedding.values) value *= (1 - 1e-6) / std::sqrt(M_PI);
    }
    add("edge_embedding"), body.weights.push_back(embedding), add("pair_embedding");
    for (Index l = 0; l < m.layers; ++l) {
        const std::string layer = "layers." + std::to_string(l) + ".";
        for (const char* block :
             {"node_self", "node_symmetric", "node_message", "edge_self", "edge_angle"})
            add(layer + block);
        for (const std::string& block : {layer + "angle_message", layer + "angle_self"}) {
            if (l == 0 && file.has(block + ".weight"))
                body.weights.push_back(with_embedding(embedding, file.take(block + ".weight")));
            add(block);
        }
    }
    return body;
}

}  // namespace
