// What the forward sweep leaves for the backward sweep, and each thread's scratch space.
// A name starting with d is the derivative of the total energy by that quantity.

// Up to so many atoms go through a layer together, so that they share each fetch of the weights
// and the table.
constexpr Index tile = 24;

// For each degree l a matrix, with 2l + 1 rows for an atom.
struct Features {
    Matrix of[most_degree + 1];

    Features() = default;
    Features(Arena& arena, Index atoms, const Dims& dims) {
        for (std::size_t l = 0; l < dims.size(); ++l)
            of[l] = arena.matrix(atoms * (2 * l + 1), dims[l]);
    }
    Matrix operator[](int l) const { return of[l]; }
    Features from(Index atom) const {
        Features rest;
        for (int l = 0; l <= most_degree; ++l) rest.of[l] = of[l].from(atom * (2 * l + 1));
        return rest;
    }
};

struct State {
    Call& call;
    const NequipSettings model{call.kernels->settings};
    const Graph graph{call, model.first_dim + model.element_scales};
    const Spline spline{model.cutoff, model.envelope_start};
    Arena arena{call.workspace};
    Weights weights{call, model, arena};  // first in the arena, so they stay in place between calls
    Index* const tabulated = arena.take<Index>(1);  // the first row that they have, likewise
    const Ghosts ghosts{call, graph, arena, model.layers, 1, weights.layers.back().sent_width};
    Spline::Place* const places = arena.take<Spline::Place>(graph.edge_count);
    Real* const dscales = arena.take<Real>(graph.atom_count);
    // For each layer. The backward sweep replaces the first two by their derivatives.
    std::vector<Matrix> sent;
    std::vector<Features> u;
    std::vector<Real*> sums;  // only training needs them again

    explicit State(Call& c) : call(c) {
        for (const LayerWeights& w : weights.layers) {
            sent.push_back(arena.matrix(graph.all_count, w.sent_width));
            u.emplace_back(arena, graph.atom_count, w.gated);
            sums.push_back(
                arena.take<Real>(training ? graph.atom_count * planes * w.sums_size : 0));
        }
    }
};

// All that the loops over a tile's edges read.
struct Edge {
    const Real* y;     // its lane of `Directions`
    Real *far, *dfar;  // its neighbour's row of what was sent, and of what goes back
    Index row;         // where its first row of the table starts
    Dual<Real> weights[Spline::order];

    INLINE Real direction(int tangent, int component) const {
        return y[(tangent * components(most_degree) + component) * lanes];
    }
    INLINE Number harmonic(int component) const {
        return make(direction(0, component), direction(1, component));
    }
};

// One thread: a run of atoms, and scratch space that stays in its cache.
struct Worker {
    State& s;
    Index begin, end;
    const FarEnds& far_ends;
    Arena& arena = s.arena;
    const Weights& w = s.weights;
    FittingNet fitting{s.call, w.fitting, arena, tile};
    Radial radial{s.model, s.spline, w, arena};
    // What its edges send back, and their gradient by the table.
    Matrix dsent = arena.matrix(far_ends.count, w.most([](auto& w) { return w.sent_width; }));
    Real* dtable =
        arena.take<Real>(training * Spline::size * w.most([](auto& w) { return w.table_width; }));
    // For one tile.
    const Index most = padded(tile * s.graph.most_edges);
    const Index sums_size = w.most([](auto& w) { return w.sums_size; });
    Edge* edges = arena.take<Edge>(most);
    Directions* directions = arena.take<Directions>(most / lanes);
    Real* sums = arena.take<Real>(tile * planes * sums_size);
    Features h, dh, v, x;
    Matrix gates;
    // For one atom. A path has at most 7 × 7 pairs of components.
    Lanes* dpairs = arena.take<Lanes>(7 * 7 * sums_size / lanes);
    Lanes* radials = arena.take<Lanes>(s.graph.most_edges);
    Learner learn = s.weights.new_learner();

    Worker(State& s, Index first, Index last, const FarEnds& ends)
        : s(s), begin(first), end(last), far_ends(ends) {
        Dims dims = w.layers[0].gated;
        dims[0] = std::max(dims[0], s.call.nodes.columns);
        for (Features* each : {&h, &dh, &v, &x}) *each = {arena, tile, dims};
        gates = arena.matrix(2 * tile, dims[0]);
    }
};
