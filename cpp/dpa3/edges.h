// The edge block of one atom in one layer.
//
//     message_i = Σ_j s_j φ(L_node_message(p_j))
//     H(e)_i    = Σ_j w_j ⊗ e_j,    H(n)_i = Σ_j w_j ⊗ n_j
//     e_j      += ρ φ(L_edge_self(p_j)) + ρ φ(L_edge_angle(t_j M_j / √N_a))
//
// Gather, product, activation, switch and sum all happen while the atom's edges are in the cache.

class EdgeBlock {
  public:
    EdgeBlock(const State& state, const Worker& worker, const Atom& atom, Index l)
        : s(state), worker(worker), atom(atom), l(l) {}

    void forward() const {
        sum_messages();
        sum_moments(layer.sums.edge_moments, [&](Index k) { return e.from(k); });
        sum_moments(layer.sums.neighbor_moments,
                    [&](Index k) { return layer.nodes.from(neighbors[k]); });
        if (!w.updates_edges) return;
        AngleBlock(s, worker, atom).forward(l);
        update_edges();
    }

    void backward() const {
        if (w.updates_edges) {
            // Both updates read the derivative by the new edges, before it becomes that by the old.
            angle_update_backward();
            self_update_backward();
            messages_from_angles_backward();
        } else {
            de.clear(atom.edges);
        }
        sum_messages_backward();
        sum_moments_backward();
    }

  private:
    const State& s;
    const Worker& worker;
    const Atom& atom;
    const Index l;
    const LayerWeights& w = s.weights.layers[l];
    const LayerState& layer = s.layers[l];
    const Matrix e = layer.edges.from(atom.edge), de = s.dedges.from(atom.edge);
    const EdgeShape* const shapes = s.shapes + atom.edge;
    const Index* const neighbors = s.graph.neighbors + atom.edge;
    // All far edges have m = 0, so one row serves them, unless they have m = e instead.
    const Index m_rows = s.model.smooth_edge_update ? atom.width + 1 : atom.edges;

    Index far_end(Index k) const { return worker.far_ends.number(neighbors[k]); }
    Index m_row(Index k) const { return std::min(k, m_rows - 1); }

    // Calls use(k, column, φ(L(p_k))) over the atom's edges, given z = e W.
    template <class Use>
    INLINE void of_p(Matrix z, Matrix own, Matrix neighbor, const Use use) const {
        own = own.from(atom.index);
        const auto sum = [=](Index k, Index c) INLINED {
            z.prefetch(k + atom.edges, c);
            return z.get(k, c) + own.get(0, c) + neighbor.get(neighbors[k], c);
        };
        activate(s.model.activation, atom.edges, z.width, sum, use);
    }

    Matrix edge_product(Sweep sweep, Matrix kept, const EdgeLinear& linear) const {
        const Matrix scratch = narrowed(worker.edge_z, linear.edge.columns);
        return product(sweep, kept, atom.edge, scratch, e, linear.edge, atom.edges);
    }

    // From the derivatives dz by L(p) to those by its three inputs.
    void linear_backward(const EdgeLinear& linear, Matrix dz, Matrix down, Matrix dneighbor) const {
        for (Index c = 0; c < dz.width; c += lanes) {
            Lanes sum{};
            for (Index k = 0; k < atom.edges; ++k) {
                const Lanes x = dz.get(k, c);
                sum += x;
                dneighbor.add(far_end(k), c, x);
            }
            down.set(atom.index, c, sum);
        }
        worker.learn.through(linear.edge, e, de, dz, atom.edges);
    }

    // ---- The message to the owner

    void sum_messages() const {
        const Matrix z = edge_product(Sweep::forward, layer.node_message_z, w.node_message),
                     sum = layer.sums.message.from(atom.index);
        sum.clear(1);
        of_p(z, layer.terms.message_own, layer.terms.message_neighbor,
             [=](Index k, Index c, Activated phi) INLINED { sum.add(0, c, phi.y * shapes[k].s); });
    }

    void sum_messages_backward() const {
        const Matrix z = edge_product(Sweep::backward, layer.node_message_z, w.node_message);
        const Matrix dz = narrowed(worker.edge_z, z.width), dsum = s.dsums.message.from(atom.index);
        const Matrix dswitch{worker.dswitch.data, lanes};
        if (!training) dswitch.clear(atom.edges);
        of_p(z, layer.terms.message_own, layer.terms.message_neighbor,
             [=](Index k, Index c, Activated phi) INLINED {
                 const Lanes d = dsum.get(0, c);
                 dz.set(k, c, d * shapes[k].s * phi.slope);
                 if (!training) dswitch.add(k, 0, d * phi.y);
             });
        for (Index k = 0; !training && k < atom.edges; ++k)
            s.dshapes[atom.edge + k].s += sum_lanes(dswitch.get(k, 0));
        linear_backward(w.node_message, dz, s.dterms.message_own, worker.dmessage_neighbor);
    }

    // ---- The directional sums H

    template <class Row> void sum_moments(Matrix moments, const Row& features) const {
        for (Index c = 0; c < moments.width; c += lanes) {
            Lanes h[3] = {};
            for (Index k = 0; k < atom.edges; ++k) {
                const Lanes f = features(k).get(0, c);
                for (int x = 0; x < 3; ++x) h[x] += f * shapes[k].w[x];
            }
            for (int x = 0; x < 3; ++x) moments.set(3 * atom.index + x, c, h[x]);
        }
    }

    void sum_moments_backward() const {
        for (Index k = 0; k < atom.edges; ++k) {
            const EdgeShape shape = shapes[k];
            Lanes dw[3] = {};
            const auto spread = [&](Matrix dmoments, Matrix f, Matrix df) {
                for (Index c = 0; c < f.width; c += lanes) {
                    Lanes sum = df.get(0, c);
                    for (int x = 0; x < 3; ++x) {
                        const Lanes dh = dmoments.get(3 * atom.index + x, c);
                        sum += dh * shape.w[x];
                        dw[x] += dh * f.get(0, c);
                    }
                    df.set(0, c, sum);
                }
            };
            spread(s.dsums.edge_moments, e.from(k), de.from(k));
            spread(s.dsums.neighbor_moments, layer.nodes.from(neighbors[k]),
                   worker.dneighbor.from(far_end(k)));
            for (int x = 0; !training && x < 3; ++x)
                s.dshapes[atom.edge + k].w[x] += sum_lanes(dw[x]);
        }
    }

    // ---- The edges' own update

    // Leaves m in `worker.m`, and L_edge_angle(m) in `worker.update`.
    void messages_from_angles() const {
        const Matrix m = worker.m, sums = layer.angle_sums.from(atom.close);
        const Real norm = 1 / sqrt(s.model.angle_norm);
        for (Index j = 0; j < atom.width; ++j) {
            const Number t = shapes[j].t * norm;
            for (Index c = 0; c < m.width; c += lanes) m.set(j, c, sums.get(j, c) * t);
        }
        if (s.model.smooth_edge_update)
            m.from(atom.width).clear(1);
        else
            m.from(atom.width).copy(e.from(atom.width), atom.edges - atom.width);
        affine(worker.update, m, w.edge_angle.matrix, w.edge_angle.bias, m_rows);
    }

    void update_edges() const {
        const Matrix update = worker.update, next = s.layers[l + 1].edges.from(atom.edge);
        messages_from_angles();
        activate(s.model.activation, m_rows, update, [=](Index j, Index c, Activated phi) INLINED {
            update.set(j, c, phi.y * w.edge_angle_scale[c]);
        });
        of_p(edge_product(Sweep::forward, layer.edge_self_z, w.edge_self), layer.terms.edge_own,
             layer.terms.edge_neighbor, [=](Index k, Index c, Activated phi) INLINED {
                 e.prefetch(k + atom.edges, c);
                 next.prefetch(k + atom.edges, c);
                 next.set(k, c,
                          e.get(k, c) + phi.y * w.edge_self_scale[c] + update.get(m_row(k), c));
             });
    }

    // Leaves dm in `worker.dupdate`.
    void angle_update_backward() const {
        const Matrix z = worker.update, dupdate = worker.dupdate;
        messages_from_angles();
        dupdate.clear(m_rows);
        // The far edges' shared row matters only to the weights.
        for (Index k = 0; k < (training ? atom.edges : std::min(m_rows, atom.edges)); ++k) {
            for (Index c = 0; c < z.width; c += lanes) dupdate.add(m_row(k), c, de.get(k, c));
        }
        activate(s.model.activation, m_rows, z, [=](Index j, Index c, Activated phi) INLINED {
            const Lanes d = dupdate.get(j, c);
            z.set(j, c, d * w.edge_angle_scale[c] * phi.slope);
            worker.learn.vector(w.edge_angle_scale, c, d * phi.y);
        });
        worker.learn.bias(w.edge_angle.bias, z, m_rows);
        worker.learn.through(w.edge_angle.matrix, worker.m, dupdate, z, m_rows, Write::replace);
    }

    void self_update_backward() const {
        const Matrix z = edge_product(Sweep::backward, layer.edge_self_z, w.edge_self);
        const Matrix dz = narrowed(worker.edge_z, z.width);
        of_p(z, layer.terms.edge_own, layer.terms.edge_neighbor,
             [=](Index k, Index c, Activated phi) INLINED {
                 e.prefetch(k + atom.edges, c);
                 de.prefetch(k + atom.edges, c);
                 const Lanes d = de.get(k, c);
                 dz.set(k, c, d * w.edge_self_scale[c] * phi.slope);
                 worker.learn.vector(w.edge_self_scale, c, d * phi.y);
             });
        linear_backward(w.edge_self, dz, s.dterms.edge_own, worker.dedge_neighbor);
    }

    void messages_from_angles_backward() const {
        const Matrix dm = worker.dupdate, sums = layer.angle_sums.from(atom.close);
        const Real norm = 1 / sqrt(s.model.angle_norm);
        for (Index k = atom.width; !s.model.smooth_edge_update && k < atom.edges; ++k) {
            for (Index c = 0; c < dm.width; c += lanes) de.add(k, c, dm.get(k, c));
        }
        for (Index j = 0; j < atom.width; ++j) {
            const Number t = shapes[j].t * norm;
            Lanes dt{};
            for (Index c = 0; c < dm.width; c += lanes) {
                dt += dm.get(j, c) * sums.get(j, c);
                dm.set(j, c, dm.get(j, c) * t);
            }
            if (!training) s.dshapes[atom.edge + j].t += sum_lanes(dt) * norm;
        }
        AngleBlock(s, worker, atom).backward(l, dm);
    }
};
