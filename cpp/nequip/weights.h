// The network's settings and weights, by their names in minidp/models/nequip.

using Dims = std::vector<Index>;  // the channels of each degree

struct NequipSettings {
    const Settings& s;
    Index layers = s.size("layers", 1, 64), node_dim = s.size("node_dim");
    Index first_dim = s.null("first_dim") ? node_dim : s.size("first_dim");
    int degree = s.size("degree", 1, most_degree), envelope_power = s.size("envelope_power", 2, 16);
    bool parity = s.flag("parity"), layer_norm = s.flag("layer_norm");
    bool element_scales = s.flag("element_scales");
    double cutoff = s.number("cutoff"), edge_norm = s.number("edge_norm");
    double envelope_start =
        s.null("envelope_start") ? 0 : s.number("envelope_start", cutoff * 0.1, cutoff * 0.98);
    std::vector<double> frequencies = s.list("frequencies", -20, 20);
    std::vector<double> higher_dims = s.list("higher_dims", 1, 4096);
    ActivationSpec activation = s.activation("activation");

    Dims dims_before(Index layer) const {
        Settings::check(int(higher_dims.size()) <= degree, "higher_dims");
        Dims dims{layer ? node_dim : first_dim};
        if (layer && layer < layers)
            dims.insert(dims.end(), higher_dims.begin(), higher_dims.end());
        return dims;
    }
};

// What an atom sends is one row: for each degree and each block of channels, the components.
// The blocks are the same on every processor, since ranks exchange these rows.
constexpr std::size_t block = 16;
constexpr Index sent_column(int degree, std::size_t channel) {
    return channel / block * block * (2 * degree + 1) + channel % block;
}

struct PathWeights {
    int c;
    Weight radial, mix;
    Index start, column;  // of its sums m among an atom's in this layer, and in the table
};

// The paths that leave one degree a, in order of b and then c. They share their channels.
struct Source {
    Weight send, skip;
    std::vector<PathWeights> paths;
    unsigned present = 0;  // bit 4b + c
    Index width = 0, sent_start = 0;
};

struct LayerWeights {
    Dims after, gated;  // of h, and of u, whose scalars also bring the gates
    std::vector<Weight> hidden, norm;
    std::vector<Source> sources;
    Index sent_width = 0, sums_size = 0, table_width = 0;
    Real* table;  // a spline's coefficients in each column, for each path and channel

    LayerWeights(WeightReader& reader, Arena& arena, const NequipSettings& m, Index l)
        : after(m.dims_before(l + 1)), gated(after) {
        const auto named = [&](const char* part, Index index) {
            return "layers." + std::to_string(l) + "." + part + "." + std::to_string(index);
        };
        const Dims before = m.dims_before(l);
        const int sending = before.size(), degrees = after.size();
        gated[0] = std::accumulate(after.begin(), after.end(), Index(0));
        Index inputs = m.frequencies.size();
        Settings::check(inputs, "frequencies");
        for (const Index next : m.s.list("radial_dims", 1, 4096))
            hidden.push_back(
                reader.rows(named("hidden", hidden.size()), std::exchange(inputs, next), next));

        std::map<std::array<int, 3>, PathWeights> found;  // a file has them in order of c
        for (int c = 0; c < degrees; ++c) {
            if (m.layer_norm) norm.push_back(reader.rows(named("norm", c), 1, gated[c]));
            for (int a = 0; a < sending; ++a) {
                for (int b = 0; b <= m.degree; ++b) {
                    if (!degrees_couple(a, b, c, m.parity)) continue;
                    const Weight radial =
                        reader.rows(named("radial", found.size()), inputs, before[a]);
                    found[{a, b, c}] = {c, radial,
                                        reader.rows(named("mix", c), before[a], gated[c])};
                }
            }
        }
        for (int a = 0; a < sending; ++a) {
            Source& from = sources.emplace_back();
            from.send = reader.rows(named("send", a), before[a], before[a]);
            if (a < degrees) from.skip = reader.rows(named("skip", a), before[a], gated[a]);
            from.width = padded(before[a]);
            from.sent_start = sent_width;
            sent_width += sent_column(a, (before[a] + block - 1) / block * block);
            for (auto [abc, path] : found) {
                if (abc[0] != a) continue;
                path.start = sums_size;
                path.column = table_width;
                from.paths.push_back(path);
                from.present |= 1 << (4 * abc[1] + path.c);
                sums_size += (2 * path.c + 1) * from.width;
                table_width += from.width;
            }
        }
        constexpr Index line = 64 / sizeof(Real);  // an odd number of them staggers cache sets
        table_width = ((table_width + line - 1) / line | 1) * line;
        table = arena.take<Real>(Spline::size * table_width);
    }
};

struct Weights : WeightReader {
    FittingWeights fitting;
    std::vector<LayerWeights> layers;

    Weights(const Call& call, const NequipSettings& m, Arena& arena)
        : WeightReader(call, arena), fitting(*this, call) {
        for (Index l = 0; l < m.layers; ++l) layers.emplace_back(*this, arena, m, l);
        require_all_read();
    }

    template <class Size> Index most(const Size& size) const {
        Index found = 0;
        for (const LayerWeights& w : layers) found = std::max<Index>(found, size(w));
        return found;
    }
};
