// The node block of one thread's atoms in one layer.
//
//     n += ρ φ(L_node_self(n)) + ρ φ(L_node_symmetric([sym(H(e)), sym(H(n))])) + ρ message / N_e
//
// It also computes the atoms' shares of the linear maps on edges and angles.

class NodeBlock {
  public:
    NodeBlock(const State& state, const Worker& worker, Index l) : s(state), worker(worker), l(l) {}

    void project() const {
        for_own_terms(layer.terms, [&](Matrix term, const Weight& matrix, const Weight& bias) {
            affine(term, n, matrix, bias, rows);
        });
        project_neighbors(worker.begin, rows);
    }

    // All that ghosts need of that.
    void project_neighbors(Index first, Index count) const {
        for_neighbor_terms(layer.terms, [&](Matrix term, const Weight& matrix, auto) {
            multiply(term.from(first), layer.nodes.from(first), matrix.forward, count);
        });
    }

    // These run once every thread has finished its edges: any of them may end on these atoms.

    void project_backward(const std::vector<Worker>& workers) const {
        for_own_terms(s.dterms, [&](Matrix dterm, const Weight& matrix, const Weight& bias) {
            worker.learn.bias(bias, dterm, rows);
            worker.learn.through(matrix, n, dn, dterm, rows);
        });
        project_neighbors_backward(workers, worker.begin, rows);
    }

    void project_neighbors_backward(const std::vector<Worker>& workers, Index first,
                                    Index count) const {
        const auto collect = [&](Matrix total, Matrix Worker::* share) {
            for (const Worker& other : workers)
                other.far_ends.add(total, other.*share, 1, first, first + count);
        };
        collect(s.dnodes, &Worker::dneighbor);
        for_neighbor_terms(s.dterms, [&](Matrix dterm, const Weight& matrix, auto share) {
            dterm.from(first).clear(count);
            collect(dterm, share);
            worker.learn.through(matrix, layer.nodes.from(first), s.dnodes.from(first),
                                 dterm.from(first), count);
        });
    }

    void update() const {
        const Matrix self = worker.own(layer.z_self), symmetric = worker.own(layer.z_symmetric);
        affine(self, n, w.node_self.matrix, w.node_self.bias, rows);
        affine(symmetric, symmetrize(0), w.node_symmetric[0], w.node_symmetric_bias, rows);
        for (Index part = 1; part < 2 * s.model.axis_dim; ++part) {
            multiply(symmetric, symmetrize(part), w.node_symmetric[part].forward, rows, Write::add);
        }

        const Matrix message = worker.own(layer.sums.message);
        const Matrix next =
            l + 1 < s.model.layers ? worker.own(s.layers[l + 1].nodes) : worker.fitting.input();
        const Real norm = 1 / s.model.edge_norm;
        activate(s.model.activation, rows, self, [&](Index i, Index c, Activated phi) {
            next.set(i, c,
                     n.get(i, c) + phi.y * w.node_self_scale[c] +
                         message.get(i, c) * (w.node_message_scale[c] * norm));
        });
        activate(s.model.activation, rows, symmetric, [&](Index i, Index c, Activated phi) {
            next.add(i, c, phi.y * w.node_symmetric_scale[c]);
        });
    }

    void update_backward() const {
        const Matrix message = worker.own(layer.sums.message),
                     dmessage = worker.own(s.dsums.message);
        const Real norm = 1 / s.model.edge_norm;
        for (Index i = 0; i < rows; ++i) {
            for (Index c = 0; c < n.width; c += lanes) {
                const Lanes d = dn.get(i, c) * norm;
                dmessage.set(i, c, d * w.node_message_scale[c]);
                worker.learn.vector(w.node_message_scale, c, d * message.get(i, c));
            }
        }
        const Matrix dsymmetric = activation_backward(layer.z_symmetric, w.node_symmetric_scale);
        const Matrix dself = activation_backward(layer.z_self, w.node_self_scale);
        worker.learn.bias(w.node_self.bias, dself, rows);
        worker.learn.through(w.node_self.matrix, n, dn, dself, rows);

        worker.learn.bias(w.node_symmetric_bias, dsymmetric, rows);
        moments(s.dsums, 0).clear(3 * rows);
        moments(s.dsums, s.model.axis_dim).clear(3 * rows);
        for (Index part = 0; part < 2 * s.model.axis_dim; ++part) {
            const Weight& matrix = w.node_symmetric[part];
            const Matrix dsym = narrowed(worker.node_b, matrix.rows);
            const Matrix sym = training ? symmetrize(part) : Matrix{};
            worker.learn.through(matrix, sym, dsym, dsymmetric, rows, Write::replace);
            symmetrize_backward(part, dsym);
        }
    }

  private:
    const State& s;
    const Worker& worker;
    const Index l, rows = worker.count;
    const LayerWeights& w = s.weights.layers[l];
    const LayerState& layer = s.layers[l];
    const Matrix n = worker.own(layer.nodes), dn = worker.own(s.dnodes);
    static constexpr Real third = Real(1) / 3;

    template <class Use> void for_own_terms(const NodeTerms& terms, const Use& use) const {
        use(worker.own(terms.message_own), w.node_message.own, w.node_message.bias);
        if (w.updates_edges) {
            use(worker.own(terms.edge_own), w.edge_self.own, w.edge_self.bias);
            use(worker.own(terms.angle_message_own), w.angle_message.own, w.angle_message.bias);
        }
        if (w.updates_angles) use(worker.own(terms.angle_own), w.angle_self.own, w.angle_self.bias);
        if (w.with_pair) use(worker.own(terms.pair_own), s.weights.pair_own, s.weights.pair_bias);
    }

    template <class Use> void for_neighbor_terms(const NodeTerms& terms, const Use& use) const {
        use(terms.message_neighbor, w.node_message.neighbor, &Worker::dmessage_neighbor);
        if (w.updates_edges)
            use(terms.edge_neighbor, w.edge_self.neighbor, &Worker::dedge_neighbor);
        if (w.with_pair) use(terms.pair_neighbor, s.weights.pair_neighbor, &Worker::dpair_neighbor);
    }

    // For n += scale φ(z): turns z, in place, into its derivative.
    Matrix activation_backward(Matrix all, const Weight& scale) const {
        const Matrix z = worker.own(all);
        activate(s.model.activation, rows, z, [&](Index i, Index c, Activated phi) {
            z.set(i, c, dn.get(i, c) * scale[c] * phi.slope);
            worker.learn.vector(scale, c, dn.get(i, c) * phi.y);
        });
        return z;
    }

    // ---- sym(H) = H[:, :axis_dim]ᵀ H / 3, one axis (a "part") at a time

    Matrix moments(const EdgeSums& sums, Index part) const {
        return (part < s.model.axis_dim ? sums.edge_moments : sums.neighbor_moments)
            .from(3 * worker.begin);
    }

    Matrix symmetrize(Index part) const {
        const Matrix h = moments(layer.sums, part), out = narrowed(worker.node_a, h.width);
        const Index axis = part % s.model.axis_dim;
        for (Index i = 0; i < rows; ++i) {
            Number along[3];
            for (int x = 0; x < 3; ++x) along[x] = h.get_one(3 * i + x, axis) * third;
            for (Index c = 0; c < h.width; c += lanes) {
                Lanes sum{};
                for (int x = 0; x < 3; ++x) sum += h.get(3 * i + x, c) * along[x];
                out.set(i, c, sum);
            }
        }
        return out;
    }

    void symmetrize_backward(Index part, Matrix dout) const {
        const Matrix h = moments(layer.sums, part), dh = moments(s.dsums, part);
        const Index axis = part % s.model.axis_dim;
        for (Index row = 0; row < 3 * rows; ++row) {
            const Number along = h.get_one(row, axis) * third;
            Lanes dalong{};
            for (Index c = 0; c < h.width; c += lanes) {
                const Lanes d = dout.get(row / 3, c);
                dh.add(row, c, d * along);
                dalong += d * h.get(row, c);
            }
            dh.add_one(row, axis, sum_lanes(dalong) * third);
        }
    }
};
