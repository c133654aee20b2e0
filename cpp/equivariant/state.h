// What the forward sweep leaves for the backward sweep, and each thread's scratch space.
// A name starting with d is the derivative of the total energy by that quantity.
#pragma once
#include "weights.h"

// The geometry of `lanes` edges, one in each lane. Index 0 holds values, and the others tangents:
// by the unit vector's x, y and z (for the basis, by r) in the force pass; along the loss's
// gradient in training.
struct EdgeLanes {
    Real y[4][components(most_degree)][lanes], basis[2][most_radial][lanes], unit[3][lanes],
        over_r[lanes];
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
    const Call& call;
    const EquivariantSettings model;
    const Graph graph;
    Arena arena;
    Weights weights;               // first in the arena, so they stay in place from call to call
    const Index tiles, all_tiles;  // the second with the ghosts
    const Ghosts ghosts;
    std::vector<AllTiles> h;  // each layer's input
    // Its Mix, which edges read: here each atom's rows are together. Then their derivatives.
    std::vector<AllTiles> sent;
    AllTiles dh;  // updated in place, from the last layer to the first
    // For each tile in each layer but the last, whose backward pass follows at once. If memory is
    // short there are none, and the backward sweep runs the layer again. That changes no bit.
    std::vector<Tape> tapes;

    explicit State(Call& c)
        : call(c),
          model{c.kernels->settings},
          graph(c, model.node_dim),
          arena(c.workspace),
          weights(c, model, arena),
          tiles((graph.atom_count + tile - 1) / tile),
          all_tiles((graph.all_count + tile - 1) / tile),
          ghosts(c, graph, arena, model.layers, components(model.node_degree), model.node_dim),
          dh(arena, tiles, model.degree_before(1), model.node_dim) {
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
    Index begin, end;
    Learner learn;
    FittingNet fitting;
    std::vector<Tape> tapes;  // for each layer
    // What its edges send back. Nothing in the force pass's first layer, whose input does not move
    // with the atoms.
    const FarEnds& far_ends;
    Matrix dsent;
    // For one atom's edges.
    Index* ids;
    EdgeLanes* edges;
    Matrix basis, density, radial, slopes;
    Lanes* packed;
    // For one tile.
    Matrix sums, x, da, dp, dlower, du;

    Worker(State& s, Index first, Index last, const FarEnds& ends)
        : begin(first),
          end(last),
          fitting(s.call, s.weights.fitting, s.arena, tile),
          far_ends(ends) {
        Arena& arena = s.arena;
        const EquivariantSettings& m = s.model;
        const Index n = m.node_dim, rows = tile_rows(m.degree);
        for (const LayerWeights& w : s.weights.layers) tapes.emplace_back(arena, m, w);
        dsent = arena.matrix(ends.count * components(m.degree_before(1)), n);
        const Index most = padded(s.graph.most_edges);
        ids = arena.take<Index>(2 * most);
        edges = arena.take<EdgeLanes>(most / lanes);
        basis = arena.matrix(most, m.radial_size);
        density = arena.matrix(rows, m.radial_size);
        const Index radial_rows = m.layers > 1 ? most * (m.degree + 1) : 0;
        radial = arena.matrix(tile * radial_rows, n);
        slopes = arena.matrix(radial_rows, n);
        sums = arena.matrix(components(m.degree_before(1)) * rows, n);
        packed = arena.take<Lanes>(components(m.degree_before(1)) * components(m.degree) *
                                   padded(n) / lanes);
        for (Matrix* each : {&x, &da, &dp, &dlower, &du}) *each = arena.matrix(rows, n);
        learn = s.weights.new_learner();
    }
};
