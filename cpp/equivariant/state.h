// What the forward sweep leaves for the backward sweep, and each thread's scratch space.
// A name starting with d is the derivative of the total energy by that quantity.

struct EdgeLanes : Directions {
    Dual<Vec> r;
    Real basis[2][most_radial][lanes];  // values, and their tangents
};

// One tile's intermediate results in one layer, named as in layer.py.
struct Tape {
    Matrix m, gate, factors[most_correlation - 1], powers[most_correlation], u, scalars, z, q;
    Number* norms;
    Matrix sums;  // only training needs them again

    Tape(Arena& arena, const EquivariantSettings& model, const LayerWeights& w) {
        const auto features = [&](int l) { return arena.matrix(tile_rows(l), model.node_dim); };
        m = features(model.degree);
        u = features(w.after);
        scalars = features(0);
        z = features(0);
        gate = arena.matrix(tile * (model.degree + 1), model.node_dim);
        q = arena.matrix(tile * (w.after + 1), model.node_dim);
        for (Index p = 0; p < model.correlation; ++p) {
            powers[p] = features(p + 1 < model.correlation ? model.degree : w.after);
            if (p) factors[p - 1] = features(model.degree);
        }
        norms = arena.take<Number>(tile);
        if (training && w.before)
            sums = arena.matrix(components(w.before) * tile_rows(model.degree), model.node_dim);
    }
};

// Features of one degree for every tile.
struct AllTiles {
    Matrix rows;
    Index each;

    AllTiles(Arena& arena, Index tiles, int degree, Index width)
        : rows(arena.matrix(tiles * tile_rows(degree), width)), each(tile_rows(degree)) {}
    Matrix operator[](Index index) const { return rows.from(index * each); }
};

struct State {
    Call& call;
    const EquivariantSettings model{call.kernels->settings};
    const Graph graph{call, model.node_dim};
    Arena arena{call.workspace};
    Weights weights{call, model, arena};  // first in the arena, so they stay in place between calls
    const Index tiles = (graph.atom_count + tile - 1) / tile;
    const Index all_tiles = (graph.all_count + tile - 1) / tile;  // with the ghosts
    const Ghosts ghosts{call,          graph, arena, model.layers, components(model.node_degree),
                        model.node_dim};
    std::vector<AllTiles> h;  // each layer's input
    // Its Mix, which edges read: here each atom's rows are together. Then their derivatives.
    std::vector<AllTiles> sent;
    // Updated in place, from the last layer to the first.
    AllTiles dh{arena, tiles, model.degree_before(1), model.node_dim};
    // For each tile in each layer but the last, whose backward pass follows at once. If memory is
    // short there are none, and the backward sweep runs the layer again. That changes no bit.
    std::vector<Tape> tapes;

    explicit State(Call& c) : call(c) {
        for (const LayerWeights& w : weights.layers) {
            h.emplace_back(arena, h.empty() ? all_tiles : tiles, w.before, model.node_dim);
            sent.emplace_back(arena, all_tiles, w.before, model.node_dim);
        }
        const Index tape_bytes = (2 * model.correlation + 1) * tile_rows(model.degree) *
                                 padded(model.node_dim) * sizeof(Real);
        if (tape_bytes * tiles * (model.layers - 1) > c.spare_bytes) return;
        tapes.reserve(tiles * (model.layers - 1));
        for (Index i = 0; i < tiles * (model.layers - 1); ++i)
            tapes.emplace_back(arena, model, weights.layers[i / tiles]);
    }

    bool kept(Index layer) const { return layer * tiles < Index(tapes.size()); }
    Index atoms_in(Index index) const {
        return std::min<Index>(tile, graph.atom_count - index * tile);
    }
};

// One thread: a run of tiles, and scratch space that stays in its cache.
struct Worker {
    State& s;
    Index begin, end;
    const FarEnds& far_ends;
    Arena& arena = s.arena;
    const EquivariantSettings& m = s.model;
    const Index n = m.node_dim, rows = tile_rows(m.degree), sent = components(m.degree_before(1));
    FittingNet fitting{s.call, s.weights.fitting, arena, tile};
    std::vector<Tape> tapes;  // for each layer
    // What its edges send back. Nothing in the force pass's first layer, whose input does not move
    // with the atoms.
    Matrix dsent = arena.matrix(far_ends.count * sent, n);
    // For the edges of one atom, or of each in a tile.
    const Index most = padded(s.graph.most_edges),
                radial_rows = m.layers > 1 ? most * (m.degree + 1) : 0;
    Index* ids = arena.take<Index>(tile * 2 * most);
    EdgeLanes* edges = arena.take<EdgeLanes>(tile * most / lanes);
    Matrix basis = arena.matrix(most, lanes), density = arena.matrix(rows / tile, most_radial);
    Matrix radial = arena.matrix(tile * radial_rows, n), slopes = arena.matrix(radial_rows, n);
    Lanes* packed = arena.take<Lanes>(sent * components(m.degree) * padded(n) / lanes);
    // For one tile.
    Matrix sums = arena.matrix(sent * rows, n), x, da, dp, dlower, du;
    Learner learn = s.weights.new_learner();

    Worker(State& s, Index first, Index last, const FarEnds& ends)
        : s(s), begin(first), end(last), far_ends(ends) {
        for (const LayerWeights& w : s.weights.layers) tapes.emplace_back(arena, m, w);
        for (Matrix* each : {&x, &da, &dp, &dlower, &du}) *each = arena.matrix(rows, n);
    }
};
