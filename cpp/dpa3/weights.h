// DPA3's settings and weights, by their names in minidp/models/dpa3.
struct DPA3Settings {
    enum RadialBasis { bessel, distance, inverse };

    const Settings& s;
    Index layers = s.size("layers", 1, 64);
    Index node_dim = s.size("node_dim"), edge_dim = s.size("edge_dim");
    Index angle_dim = s.size("angle_dim");
    Index axis_dim = s.size("axis_dim", 1, std::min(node_dim, edge_dim));
    Index angle_node_dim = s.size("angle_node_dim", 1, node_dim);
    Index angle_edge_dim = s.size("angle_edge_dim", 1, edge_dim);
    Index radial_basis = s.choice("radial_basis", {"bessel", "distance", "inverse"});
    Index radial_functions = radial_basis == bessel ? s.size("radial_size") : 1;
    bool chebyshev = s.choice("angle_basis", {"cosine", "chebyshev"});
    Index angle_functions = chebyshev ? s.size("angle_size") : 1;
    Real cosine_scale = chebyshev ? 1 : (1 - 1e-6) / sqrt(M_PI);
    bool smooth_edge_update = s.flag("smooth_edge_update");
    bool pair_embedding = s.flag("pair_embedding");
    bool exponential_switch = s.choice("switch", {"polynomial", "exponential"});
    bool inverse_direction = s.choice("direction", {"unit", "inverse"});
    double cutoff = s.number("cutoff"), angle_cutoff = s.number("angle_cutoff", 0, cutoff);
    double switch_start = s.number("switch_start", 0, cutoff);
    double angle_switch_start = s.number("angle_switch_start", 0, angle_cutoff);
    double edge_norm = s.number("edge_norm"), angle_norm = s.number("angle_norm");
    Index max_angle_edges = s.cap("max_angle_edges");
    ActivationSpec activation = s.activation("activation");
};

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
    FittingWeights fitting;
    Linear edge_embedding;
    Weight angle_embedding;
    Weight pair_own, pair_neighbor, pair_bias;
    std::vector<LayerWeights> layers;

    Weights(const Call& call, const DPA3Settings& m, Arena& arena)
        : WeightReader(call, arena), fitting(*this, call) {
        edge_embedding = linear("edge_embedding", m.radial_functions, m.edge_dim);
        angle_embedding = rows("angle_embedding", m.angle_functions, m.angle_dim);
        if (m.pair_embedding) {
            pair_own = rows("pair_embedding.weight", m.node_dim, m.edge_dim);
            pair_neighbor = rows("pair_embedding.weight", m.node_dim, m.edge_dim);
            pair_bias = rows("pair_embedding.bias", 1, m.edge_dim);
        }
        for (Index l = 0; l < m.layers; ++l) layers.push_back(layer(m, l));
        require_all_read();
    }

    // The first layer's angles are their few basis functions times the embedding E. So the kernels
    // work on that basis, with E W in the place of each matrix W.
    void fold() const {
        for (const auto& [w, product] : folded)
            std::fill_n(product.values, product.rows * w.columns, 0);
        for_folded([&](const Rows& w, const Rows& product, Index in_e, Index in_w, Index at) {
            product.values[at] += angle_embedding.values[in_e] * w.values[in_w];
        });
    }
    void fold_backward() const {
        for (const auto& [w, product] : folded) std::fill_n(w.gradients, w.rows * w.columns, 0);
        for_folded([&](const Rows& w, const Rows& product, Index in_e, Index in_w, Index at) {
            w.gradients[in_w] += angle_embedding.values[in_e] * product.gradients[at];
            angle_embedding.gradients[in_e] += product.gradients[at] * w.values[in_w];
        });
    }

  private:
    std::vector<std::pair<Rows, Rows>> folded;  // W, and E W

    template <class Use> void for_folded(const Use& use) const {
        for (const auto& [w, product] : folded) {
            for (Index r = 0; r < product.rows; ++r) {
                for (Index k = 0; k < w.rows; ++k) {
                    for (Index c = 0; c < w.columns; ++c)
                        use(w, product, r * w.rows + k, k * w.columns + c, r * w.columns + c);
                }
            }
        }
    }

    Weight on_basis(const Rows& w) {
        const Index count = angle_embedding.rows, size = count * w.columns;
        folded.push_back({w, {arena.take<Real>(size), arena.take<Real>(size), count, w.columns}});
        return packed(folded.back().second);
    }

    LayerWeights layer(const DPA3Settings& m, Index l) {
        const Index n = m.node_dim, e = m.edge_dim, a = m.angle_dim;
        const std::string at = "layers." + std::to_string(l) + ".";
        const auto edge_linear = [&](const std::string& name, Index out) -> EdgeLinear {
            const std::string weight = at + name + ".weight";
            return {rows(weight, n, out), rows(weight, n, out), rows(weight, e, out),
                    rows(at + name + ".bias", 1, out)};
        };
        const auto angle_linear = [&](const std::string& name, Index out) -> AngleLinear {
            const std::string weight = at + name + ".weight";
            const Rows angle = take(weight, a, out);
            return {l ? packed(angle) : on_basis(angle), rows(weight, m.angle_node_dim, out),
                    rows(weight, m.angle_edge_dim, out), rows(weight, m.angle_edge_dim, out),
                    rows(at + name + ".bias", 1, out)};
        };
        LayerWeights w{l == 0 && m.pair_embedding, l + 1 < m.layers, l + 2 < m.layers};
        w.node_self = linear(at + "node_self", n, n);
        w.node_self_scale = rows(at + "node_self_scale", 1, n);
        for (Index part = 0; part < 2 * m.axis_dim; ++part)
            w.node_symmetric.push_back(
                rows(at + "node_symmetric.weight", part < m.axis_dim ? e : n, n));
        w.node_symmetric_bias = rows(at + "node_symmetric.bias", 1, n);
        w.node_symmetric_scale = rows(at + "node_symmetric_scale", 1, n);
        w.node_message = edge_linear("node_message", n);
        w.node_message_scale = rows(at + "node_message_scale", 1, n);
        if (w.updates_edges) {
            w.edge_self = edge_linear("edge_self", e);
            w.edge_self_scale = rows(at + "edge_self_scale", 1, e);
            w.edge_angle = linear(at + "edge_angle", e, e);
            w.edge_angle_scale = rows(at + "edge_angle_scale", 1, e);
            w.angle_message = angle_linear("angle_message", e);
        }
        if (w.updates_angles) {
            w.angle_self = angle_linear("angle_self", a);
            w.angle_self_scale = rows(at + "angle_self_scale", 1, a);
        }
        return w;
    }
};
