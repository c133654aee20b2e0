// The network's settings and weights, by their names in minidp/models/equivariant.

constexpr int most_radial = 32, most_correlation = 4;

struct EquivariantSettings {
    const Settings& s;
    Index layers = s.size("layers", 1, 64), node_dim = s.size("node_dim");
    Index degree = s.size("degree", 1, most_degree);
    Index node_degree = s.size("node_degree", 0, std::min<Index>(degree, most_node_degree));
    Index correlation = s.size("correlation", 2, most_correlation);
    Index radial_size = s.size("radial_size", 1, most_radial);
    double cutoff = s.number("cutoff"), radial_length = s.number("radial_length");
    double radial_skew = exp(-s.number("radial_middle", 0, 6) / radial_length);
    double edge_norm = s.number("edge_norm");
    ActivationSpec activation = s.activation("activation");

    int degree_before(Index layer) const { return 0 < layer && layer < layers ? node_degree : 0; }
};

struct LayerWeights {
    int before, after;  // the degrees of its input and its output
    Mix radial, message, gate, neighbors, own, hidden, update;
    Couple couple;
    std::vector<Mix> factors, outputs;
    std::vector<Couple> products;

    LayerWeights(WeightReader& reader, const EquivariantSettings& m, Index l)
        : before(m.degree_before(l)), after(m.degree_before(l + 1)) {
        const int n = m.node_dim, degree = m.degree;
        const auto named = [&](const std::string& part) {
            return "layers." + std::to_string(l) + "." + part + ".weight";
        };
        const auto mix = [&](const std::string& part, int highest, Index inputs) {
            Mix w{{}, highest};
            const std::string name = named(part);
            for (int d = 0; d <= highest; ++d) w.matrices[d] = reader.rows(name, inputs, n);
            return w;
        };
        radial = mix("radial", degree, m.radial_size);
        message = mix("message", before, n);
        if (before) couple = {reader, named("couple"), n, degree, before, degree};
        gate = mix("gate", degree, n);
        neighbors = mix("neighbors", degree, n);
        own = mix("own", before, n);
        for (Index p = 0; p < m.correlation; ++p) {
            const std::string number = std::to_string(p);
            outputs.push_back(mix("outputs." + number, after, n));
            if (p + 1 == m.correlation) break;
            const int result = p + 2 < m.correlation ? degree : after;
            factors.push_back(mix("factors." + number, degree, n));
            products.emplace_back(reader, named("products." + number), n, degree, degree, result);
        }
        hidden = mix("hidden", 0, n);
        update = mix("update", after, n);
    }
};

struct Weights : WeightReader {
    FittingWeights fitting;
    std::vector<LayerWeights> layers;

    Weights(const Call& call, const EquivariantSettings& m, Arena& arena)
        : WeightReader(call, arena), fitting(*this, call) {
        for (Index l = 0; l < m.layers; ++l) layers.emplace_back(*this, m, l);
        require_all_read();
    }
};
