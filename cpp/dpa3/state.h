// What the forward sweep leaves for the backward sweep, and each thread's scratch space.
// A name starting with d is the derivative of the total energy by that quantity.

// Where an atom's edges and angles lie.
struct Atom {
    Index index;
    Index edge, edges;   // its first edge, and how many it has
    Index close, width;  // its first close edge among all close edges, and how many it has
    Index angle;         // its first angle; the angles are a width × width tile
};

// An atom's edges come shortest first, so those that form angles are its first ones.
struct AngleGraph : Graph {
    std::vector<Atom> atoms;
    Index close_count = 0, angle_count = 0, most_close = 0;

    AngleGraph(Call& call, const DPA3Settings& m) : Graph(call, m.node_dim) {
        call.needs_order = true;
        atoms.reserve(atom_count);
        for (Index i = 0; i < atom_count; ++i) {
            Index width = 0;
            for (Index k = 0; k < std::min(edges_of(i), m.max_angle_edges); ++k) {
                const double* d = edge_row(call.vectors, offsets[i] + k);
                width += sqrt(dot(d, d)) < m.angle_cutoff;
            }
            atoms.push_back({i, offsets[i], edges_of(i), close_count, width, angle_count});
            close_count += width;
            angle_count += width * width;
            most_close = std::max(most_close, width);
        }
    }

    std::vector<Index> split(Index parts, const DPA3Settings& m) const {
        const double n = m.node_dim, e = m.edge_dim, a = m.angle_dim;
        return Graph::split(parts, [&](Index i) {
            return n * (n + e) * (m.axis_dim + 2) + atoms[i].edges * (e + 16) * (n + e) +
                   atoms[i].width * atoms[i].width * (a + 16) * (e + a) * 0.6;
        });
    }
};

struct EdgeShape {
    Number s, t;  // the edge and angle switches
    Number w[3];  // s h / √N_e
    Number u[3];  // the unit vector
};

// The atoms' shares of a layer's linear maps: computed once for an atom, not for each edge or
// angle.
struct NodeTerms {
    Arena& arena;
    const DPA3Settings& m;
    const Graph& g;
    bool pair;  // whether it has the pair embedding's, which go with the first layer
    Matrix message_own = arena.matrix(g.atom_count, m.node_dim);
    Matrix message_neighbor = arena.matrix(g.all_count, m.node_dim);
    Matrix edge_own = arena.matrix(g.atom_count, m.edge_dim);
    Matrix edge_neighbor = arena.matrix(g.all_count, m.edge_dim);
    Matrix angle_message_own = arena.matrix(g.atom_count, m.edge_dim);
    Matrix angle_own = arena.matrix(g.atom_count, m.angle_dim);
    Matrix pair_own = arena.matrix(pair ? g.atom_count : 0, m.edge_dim);
    Matrix pair_neighbor = arena.matrix(pair ? g.all_count : 0, m.edge_dim);
};

// What the edges hand to their owners.
struct EdgeSums {
    Matrix message;                         // Σ_j s φ(L(p))
    Matrix edge_moments, neighbor_moments;  // H(e) and H(n): three rows for each atom

    EdgeSums(Arena& arena, const DPA3Settings& m, Index atoms)
        : message(arena.matrix(atoms, m.node_dim)),
          edge_moments(arena.matrix(3 * atoms, m.edge_dim)),
          neighbor_moments(arena.matrix(3 * atoms, m.node_dim)) {}
};

struct LayerState {
    Arena& arena;
    const DPA3Settings& m;
    const AngleGraph& g;
    const LayerWeights& w;
    // The layer's inputs. The first layer's angles are never stored.
    Matrix nodes = arena.matrix(g.all_count, m.node_dim);
    Matrix edges = arena.matrix(g.edge_count, m.edge_dim), angles;
    bool angles_kept = false;  // else a later layer overwrites them
    NodeTerms terms{arena, m, g, w.with_pair};
    EdgeSums sums{arena, m, g.atom_count};
    // The node updates, before φ; and on close edges, Σ_k t_ik φ(L(q)).
    Matrix z_self = arena.matrix(g.atom_count, m.node_dim);
    Matrix z_symmetric = arena.matrix(g.atom_count, m.node_dim);
    Matrix angle_sums = arena.matrix(w.updates_edges ? g.close_count : 0, m.edge_dim);
    // The products e W and a W. Without data, the backward sweep computes them again.
    Matrix node_message_z, edge_self_z, angle_message_z, angle_self_z;
};

struct State {
    Call& call;
    const DPA3Settings model{call.kernels->settings};
    const AngleGraph graph{call, model};
    Arena arena{call.workspace};
    Weights weights{call, model, arena};  // first in the arena, so they stay in place between calls
    const Ghosts ghosts{call, graph, arena, model.layers, 1, model.node_dim};
    EdgeShape* shapes = arena.take<EdgeShape>(graph.edge_count);
    EdgeShape* dshapes = arena.take<EdgeShape>(training ? 0 : graph.edge_count);
    // These are updated in place, from the last layer to the first.
    Matrix dnodes = arena.matrix(graph.all_count, model.node_dim);
    Matrix dedges = arena.matrix(graph.edge_count, model.edge_dim), dangles;
    NodeTerms dterms{arena, model, graph, model.pair_embedding};
    EdgeSums dsums{arena, model, graph.atom_count};
    std::vector<LayerState> layers;

    explicit State(Call& c) : call(c) {
        for (const LayerWeights& w : weights.layers) layers.push_back({arena, model, graph, w});

        // Angles are by far the largest features. If memory is short, only every fourth layer's are
        // kept, and the layers between share a buffer. The last buffer takes the derivatives as its
        // values are used up. Neither this nor keeping the products changes a bit of the result.
        const Index last = model.layers - 2, spare = c.spare_bytes / sizeof(Real);
        const Index stride = graph.angle_count * model.angle_dim * model.layers > spare ? 4 : 1;
        for (Index l = last; l >= 1; --l) {
            layers[l].angles_kept = (last - l) % stride == 0;
            layers[l].angles = layers[l].angles_kept
                                   ? arena.matrix(graph.angle_count, model.angle_dim)
                                   : layers[l + 1].angles;
        }
        if (last >= 1) dangles = layers[last].angles;

        const Index products =
            graph.edge_count * (model.node_dim + model.edge_dim) * model.layers +
            graph.angle_count * (model.edge_dim + model.angle_dim) * std::max<Index>(last, 0);
        for (Index l = 0; products < spare && l < model.layers; ++l) {
            LayerState& layer = layers[l];
            layer.node_message_z = arena.matrix(graph.edge_count, model.node_dim);
            if (l <= last) layer.edge_self_z = arena.matrix(graph.edge_count, model.edge_dim);
            if (l == 0) continue;  // its few basis functions are quicker to multiply than to fetch
            if (l <= last) layer.angle_message_z = arena.matrix(graph.angle_count, model.edge_dim);
            if (l < last) layer.angle_self_z = arena.matrix(graph.angle_count, model.angle_dim);
        }
    }
};

// The close edges' shares of a linear map on angles, for one atom.
struct AngleTerms {
    Matrix first, second;

    AngleTerms(Arena& arena, Index rows, Index width)
        : first(arena.matrix(rows, width)), second(arena.matrix(rows, width)) {}
};

// One thread: a run of atoms, and scratch space that stays in its cache.
struct Worker {
    State& s;
    Index begin, count;
    const FarEnds& far_ends;
    Arena& arena = s.arena;
    const Index n = s.model.node_dim, e = s.model.edge_dim, a = s.model.angle_dim;
    const Index widest = std::max(n, e), edges = s.graph.most_edges + 1, close = s.graph.most_close;
    FittingNet fitting{s.call, s.weights.fitting, arena, count};

    // For one atom's edges.
    Matrix edge_z = arena.matrix(edges, widest), dswitch = arena.matrix(edges, lanes);
    Matrix radial = arena.matrix(edges, s.model.radial_functions), m = arena.matrix(edges, e);
    Matrix update = arena.matrix(edges, e), dupdate = arena.matrix(edges, e);
    // For one row of one atom's angles.
    Matrix basis = arena.matrix(close, s.model.angle_functions);
    Matrix dbasis = arena.matrix(close, s.model.angle_functions), angles = arena.matrix(close, a);
    Matrix message_z = arena.matrix(close, e), self_z = arena.matrix(close, a);
    AngleTerms message_terms{arena, close, e}, dmessage_terms{arena, close, e};
    AngleTerms dself_terms{arena, close, a};
    std::vector<AngleTerms> self_terms;  // for each layer, since rebuilding needs earlier ones
    // For all its atoms.
    Matrix node_a = arena.matrix(count, widest), node_b = arena.matrix(count, widest);
    // What its edges send back to their far ends, which may be any thread's atoms.
    Matrix dmessage_neighbor = arena.matrix(far_ends.count, n);
    Matrix dneighbor = arena.matrix(far_ends.count, n);
    Matrix dedge_neighbor = arena.matrix(far_ends.count, e);
    Matrix dpair_neighbor =
        arena.matrix(training && s.model.pair_embedding ? far_ends.count : 0, e);
    Learner learn = s.weights.new_learner();

    Worker(State& s, Index first, Index end, const FarEnds& ends)
        : s(s), begin(first), count(end - first), far_ends(ends) {
        for (Index l = 0; l + 2 < s.model.layers; ++l) self_terms.emplace_back(arena, close, a);
    }

    Matrix own(Matrix of_atoms) const { return of_atoms.from(begin); }
};

// x w, for the rows from `first` on. If there is a place to keep it, it is computed only once.
enum class Sweep { forward, backward };
INLINE Matrix product(Sweep sweep, Matrix kept, Index first, Matrix scratch, Matrix x,
                      const Weight& w, Index rows) {
    const Matrix z = kept.data ? kept.from(first) : scratch;
    if (sweep == Sweep::forward || !kept.data) multiply(z, x, w.forward, rows);
    return z;
}

// Scratch space reused for narrower rows.
INLINE Matrix narrowed(Matrix scratch, Index width) { return {scratch.data, padded(width)}; }
