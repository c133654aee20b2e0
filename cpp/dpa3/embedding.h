// One atom's first edge features: e_j = L(radial basis) (1 + L_pair([n_i, n_j])).

// Calls use(k, column, x, gate): x is the feature before its gate, with its slope by L's output.
template <class Use>
INLINE void for_first_features(const State& s, const Atom& atom, Matrix z, const Use& use) {
    const Matrix own = s.layers[0].terms.pair_own, neighbor = s.layers[0].terms.pair_neighbor;
    const Lanes one = make(splat(1), Vec{});
    const bool pair = s.model.pair_embedding;
    const auto gated = [&](Index k, Index c, Activated x) {
        const Index j = s.graph.neighbors[atom.edge + k];
        use(k, c, x, pair ? one + own.get(atom.index, c) + neighbor.get(j, c) : one);
    };
    if (s.model.radial_basis == s.model.inverse)
        return activate(s.model.activation, atom.edges, z, gated);
    for (Index k = 0; k < atom.edges; ++k) {
        for (Index c = 0; c < z.width; c += lanes) gated(k, c, {z.get(k, c), one});
    }
}

inline void embed_edges(const State& s, const Worker& worker, const Atom& atom) {
    const Linear& w = s.weights.edge_embedding;
    const Matrix e = s.layers[0].edges.from(atom.edge);
    measure_edges(s, worker, atom);
    if (!training) std::fill_n(s.dshapes + atom.edge, atom.edges, EdgeShape{});
    affine(e, worker.radial, w.matrix, w.bias, atom.edges);
    for_first_features(s, atom, e,
                       [&](Index k, Index c, Activated x, Lanes gate) { e.set(k, c, x.y * gate); });
}

inline void embed_edges_backward(const State& s, const Worker& worker, const Atom& atom) {
    const Linear& w = s.weights.edge_embedding;
    const Matrix de = s.dedges.from(atom.edge), z = worker.update;
    // Otherwise nothing below depends on z: the gate does not move with the atoms.
    if (training || s.model.radial_basis == s.model.inverse) {
        measure_edges(s, worker, atom);
        affine(z, worker.radial, w.matrix, w.bias, atom.edges);
    }
    const bool learn_gate = training && s.model.pair_embedding;
    if (learn_gate) s.dterms.pair_own.from(atom.index).clear(1);
    for_first_features(s, atom, z, [&](Index k, Index c, Activated x, Lanes gate) {
        const Lanes d = de.get(k, c);
        de.set(k, c, d * gate * x.slope);
        if (!learn_gate) return;
        s.dterms.pair_own.add(atom.index, c, d * x.y);
        worker.dpair_neighbor.add(worker.far_ends.number(s.graph.neighbors[atom.edge + k]), c,
                                  d * x.y);
    });
    worker.learn.matrix(w.matrix, worker.radial, de, atom.edges);
    worker.learn.bias(w.bias, de, atom.edges);
    if (training) return;
    multiply(worker.radial, de, w.matrix.backward, atom.edges);
    write_gradient(s, atom, worker.radial);
}
