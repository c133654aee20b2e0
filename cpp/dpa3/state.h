// What the forward sweep leaves for the backward sweep, and each thread's scratch space.
// A name starting with d is the derivative of the total energy by that quantity.
#pragma once
#include "atoms.h"

struct EdgeShape {
    Number s, t;  // the edge and angle switches
    Number w[3];  // s h / √N_e
    Number u[3];  // the unit vector
};

// The atoms' shares of a layer's linear maps: computed once for an atom, not for each edge or
// angle.
struct NodeTerms {
    Matrix message_own, message_neighbor, edge_own, edge_neighbor, angle_message_own, angle_own;
    Matrix pair_own, pair_neighbor;  // of the pair embedding, which goes with the first layer

    NodeTerms(Arena& arena, const DPA3Settings& m, const Graph& g, bool pair)
        : message_own(arena.matrix(g.atom_count, m.node_dim)),
          message_neighbor(arena.matrix(g.all_count, m.node_dim)),
          edge_own(arena.matrix(g.atom_count, m.edge_dim)),
          edge_neighbor(arena.matrix(g.all_count, m.edge_dim)),
          angle_message_own(arena.matrix(g.atom_count, m.edge_dim)),
          angle_own(arena.matrix(g.atom_count, m.angle_dim)),
          pair_own(arena.matrix(pair ? g.atom_count : 0, m.edge_dim)),
          pair_neighbor(arena.matrix(pair ? g.all_count : 0, m.edge_dim)) {}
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
    Matrix nodes, edges, angles;  // the layer's inputs; the first layer's angles are never stored
    bool angles_kept = false;     // else a later layer overwrites them
    NodeTerms terms;
    EdgeSums sums;
    Matrix z_self, z_symmetric;  // the node updates, before φ
    Matrix angle_sums;           // on close edges: Σ_k t_ik φ(L(q))
    // The products e W and a W. Without data, the backward sweep computes them again.
    Matrix node_message_z, edge_self_z, angle_message_z, angle_self_z;

    LayerState(Arena& arena, const DPA3Settings& m, const AngleGraph& g, const LayerWeights& w)
        : nodes(arena.matrix(g.all_count, m.node_dim)),
          edges(arena.matrix(g.edge_count, m.edge_dim)),
          terms(arena, m, g, w.with_pair),
          sums(arena, m, g.atom_count),
          z_self(arena.matrix(g.atom_count, m.node_dim)),
          z_symmetric(arena.matrix(g.atom_count, m.node_dim)),
          angle_sums(arena.matrix(w.updates_edges ? g.close_count : 0, m.edge_dim)) {}
};

struct State {
    const Call& call;
    const DPA3Settings model;
    const AngleGraph graph;
    Arena arena;
    Weights weights;  // first in the arena, so they stay in place from call to call
    const Ghosts ghosts;
    EdgeShape *shapes, *dshapes;
    std::vector<LayerState> layers;
    Matrix dnodes, dedges, dangles;  // updated in place, from the last layer to the first
    NodeTerms dterms;
    EdgeSums dsums;

    explicit State(Call& c)
        : call(c),
          model{c.kernels->settings},
          graph(c, model),
          arena(c.workspace),
          weights(c, model, arena),
          ghosts(c, graph, arena, model.layers, 1, model.node_dim),
          shapes(arena.take<EdgeShape>(graph.edge_count)),
          dshapes(arena.take<EdgeShape>(training ? 0 : graph.edge_count)),
          dnodes(arena.matrix(graph.all_count, model.node_dim)),
          dedges(arena.matrix(graph.edge_count, model.edge_dim)),
          dterms(arena, model, graph, model.pair_embedding),
          dsums(arena, model, graph.atom_count) {
        for (const LayerWeights& w : weights.layers) layers.emplace_back(arena, model, graph, w);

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
    Index begin, count;
    Learner learn;
    FittingNet fitting;

    // For all its atoms.
    Matrix node_a, node_b;
    // What its edges send back to their far ends, which may be any thread's atoms.
    const FarEnds& far_ends;
    Matrix dmessage_neighbor, dedge_neighbor, dpair_neighbor, dneighbor;
    // For one atom's edges.
    Matrix edge_z, radial, m, update, dupdate, dswitch;
    // For one row of one atom's angles.
    Matrix basis, dbasis, angles, message_z, self_z;
    AngleTerms message_terms, dmessage_terms, dself_terms;
    std::vector<AngleTerms> self_terms;  // for each layer, since rebuilding needs earlier ones

    Worker(State& s, Index first, Index end, const FarEnds& ends)
        : begin(first),
          count(end - first),
          fitting(s.call, s.weights.fitting, s.arena, count),
          far_ends(ends),
          message_terms(s.arena, s.graph.most_close, s.model.edge_dim),
          dmessage_terms(s.arena, s.graph.most_close, s.model.edge_dim),
          dself_terms(s.arena, s.graph.most_close, s.model.angle_dim) {
        Arena& arena = s.arena;
        const Index n = s.model.node_dim, e = s.model.edge_dim, a = s.model.angle_dim;
        const Index atoms = ends.count, edges = s.graph.most_edges + 1;
        const Index close = s.graph.most_close;
        const Index widest = std::max(n, e);
        edge_z = arena.matrix(edges, widest);
        radial = arena.matrix(edges, s.model.radial_functions);
        for (Matrix* x : {&m, &update, &dupdate}) *x = arena.matrix(edges, e);
        for (Matrix* x : {&basis, &dbasis}) *x = arena.matrix(close, s.model.angle_functions);
        for (Matrix* x : {&angles, &self_z}) *x = arena.matrix(close, a);
        message_z = arena.matrix(close, e);
        dswitch = arena.matrix(edges, lanes);
        for (Index l = 0; l + 2 < s.model.layers; ++l) self_terms.emplace_back(arena, close, a);

        for (Matrix* x : {&node_a, &node_b}) *x = arena.matrix(count, widest);
        for (Matrix* x : {&dmessage_neighbor, &dneighbor}) *x = arena.matrix(atoms, n);
        dedge_neighbor = arena.matrix(atoms, e);
        dpair_neighbor = arena.matrix(training && s.model.pair_embedding ? atoms : 0, e);
        learn = s.weights.new_learner();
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
