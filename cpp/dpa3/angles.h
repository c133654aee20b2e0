// The angle block of one atom in one layer.
//
//     M_j    = Σ_k t_k φ(L_angle_message(q_jk))
//     a_jk  += ρ φ(L_angle_self(q_jk))
//
// An atom's angles are a square tile, worked through one row j at a time, so there are no angle
// indices and a row never leaves the cache. The backward sweep recomputes what the forward sweep
// had no room to keep.

class AngleBlock {
  public:
    AngleBlock(const State& state, const Worker& worker, const Atom& atom)
        : s(state), worker(worker), atom(atom), n(atom.width), shapes(state.shapes + atom.edge) {}

    void forward(Index l) const {
        const LayerWeights& w = s.weights.layers[l];
        const LayerState& layer = s.layers[l];
        project_message(l);
        if (w.updates_angles) project_self(l);
        for (Index j = 0; j < n; ++j) {
            const Matrix a = l ? row(layer.angles, j) : basis(j);
            sum_messages(j, message_z(Sweep::forward, l, j, a),
                         layer.angle_sums.from(atom.close + j));
            if (w.updates_angles) update(l, j, a, row(s.layers[l + 1].angles, j));
        }
    }

    // From dM to the derivatives by the angles, the close edges, the atom and the switches.
    void backward(Index l, Matrix dsums) const {
        const LayerWeights& w = s.weights.layers[l];
        Index kept = l;
        while (kept > 0 && !s.layers[kept].angles_kept) --kept;
        for (Index i = kept; i < l + w.updates_angles; ++i) project_self(i);
        project_message(l);
        worker.dmessage_terms.second.clear(n);
        worker.dself_terms.second.clear(n);
        if (!training) worker.dswitch.clear(n);

        for (Index j = 0; j < n; ++j) {
            Matrix a = kept ? row(s.layers[kept].angles, j) : basis(j);
            for (Index i = kept; i < l; ++i) {
                update(i, j, a, worker.angles);
                a = worker.angles;
            }

            sum_messages_backward(j, message_z(Sweep::backward, l, j, a), dsums.from(j));
            worker.learn.matrix(w.angle_message.angle, a, worker.message_z, n);
            if (w.updates_angles) {
                update_backward(l, j, self_z(Sweep::backward, l, j, a));
                worker.learn.matrix(w.angle_self.angle, a, worker.self_z, n);
            }
            if (l == 0)
                basis_backward(j);
            else
                to_input(w, row(s.dangles, j), w.updates_angles ? Write::add : Write::replace);
        }

        project_backward(l, w.angle_message, worker.dmessage_terms, s.dterms.angle_message_own);
        if (w.updates_angles)
            project_backward(l, w.angle_self, worker.dself_terms, s.dterms.angle_own);
        for (Index k = 0; !training && k < n; ++k) {
            s.dshapes[atom.edge + k].t += sum_lanes(worker.dswitch.get(k, 0));
        }
    }

  private:
    const State& s;
    const Worker& worker;
    const Atom& atom;
    const Index n;
    const EdgeShape* const shapes;
    const Real cosine_scale = s.model.cosine_scale;

    Matrix row(Matrix angles, Index j) const { return angles.from(atom.angle + j * n); }

    Matrix message_z(Sweep sweep, Index l, Index j, Matrix a) const {
        return product(sweep, s.layers[l].angle_message_z, atom.angle + j * n, worker.message_z, a,
                       s.weights.layers[l].angle_message.angle, n);
    }
    Matrix self_z(Sweep sweep, Index l, Index j, Matrix a) const {
        return product(sweep, s.layers[l].angle_self_z, atom.angle + j * n, worker.self_z, a,
                       s.weights.layers[l].angle_self.angle, n);
    }

    // ---- The first layer reads a basis in the cosine; its weights include the embedding.

    Matrix basis(Index j) const {
        const Matrix out = worker.basis;
        for (Index k = 0; k < n; ++k) {
            chebyshev(dot(shapes[j].u, shapes[k].u) * cosine_scale, s.model.angle_functions,
                      [&](Index i, Number b) { out.set_one(k, i, b); });
        }
        return out;
    }

    void basis_backward(Index j) const {
        const LayerWeights& w = s.weights.layers[0];
        const Weight& embedding = s.weights.angle_embedding;
        if (w.updates_angles) worker.learn.matrix(embedding, worker.basis, row(s.dangles, j), n);
        if (training) return;
        const Matrix dbasis = worker.dbasis;
        to_input(w, dbasis, Write::replace);
        if (w.updates_angles)
            multiply(dbasis, row(s.dangles, j), embedding.backward, n, Write::add);
        EdgeShape* const dshapes = s.dshapes + atom.edge;
        Number du[3] = {};
        for (Index k = 0; k < n; ++k) {
            Number dcosine{};
            chebyshev(Dual<Real>{value(dot(shapes[j].u, shapes[k].u)) * cosine_scale, cosine_scale},
                      s.model.angle_functions,
                      [&](Index i, Dual<Real> b) { dcosine += dbasis.get_one(k, i) * b.tangent; });
            for (int x = 0; x < 3; ++x) {
                du[x] += dcosine * shapes[k].u[x];
                dshapes[k].u[x] += dcosine * shapes[j].u[x];
            }
        }
        for (int x = 0; x < 3; ++x) dshapes[j].u[x] += du[x];
    }

    // ---- L(q_jk) = a_jk W + first_j + second_k

    void project(Index l, const AngleLinear& w, Matrix own, const AngleTerms& terms) const {
        const Matrix e = s.layers[l].edges.from(atom.edge);
        for (Index j = 0; j < n; ++j) terms.first.from(j).copy(own.from(atom.index), 1);
        multiply(terms.first, e, w.first.forward, n, Write::add);
        multiply(terms.second, e, w.second.forward, n);
    }
    void project_message(Index l) const {
        project(l, s.weights.layers[l].angle_message, s.layers[l].terms.angle_message_own,
                worker.message_terms);
    }
    void project_self(Index l) const {
        project(l, s.weights.layers[l].angle_self, s.layers[l].terms.angle_own,
                worker.self_terms[l]);
    }

    void project_backward(Index l, const AngleLinear& w, const AngleTerms& dterms,
                          Matrix down) const {
        const Matrix e = s.layers[l].edges.from(atom.edge), de = s.dedges.from(atom.edge);
        worker.learn.through(w.first, e, de, dterms.first, n);
        worker.learn.through(w.second, e, de, dterms.second, n);
        for (Index c = 0; c < down.width; c += lanes) {
            Lanes sum{};
            for (Index j = 0; j < n; ++j) sum += dterms.first.get(j, c);
            down.set(atom.index, c, sum);
        }
    }

    void to_input(const LayerWeights& w, Matrix da, Write write) const {
        multiply(da, worker.message_z, w.angle_message.angle.backward, n, write);
        if (w.updates_angles)
            multiply(da, worker.self_z, w.angle_self.angle.backward, n, Write::add);
    }

    // ---- The two equations. Each backward step leaves dz in the worker's z.

    // Calls use(k, column, φ(L(q_jk))) along row j, given z = a W.
    template <class Use>
    INLINE void of_q(Matrix z, AngleTerms terms, Index j, const Use use) const {
        const Matrix first = terms.first.from(j), second{terms.second.data, z.width};
        const auto sum = [=](Index k, Index c) INLINED {
            z.prefetch(k + n, c);
            return z.get(k, c) + first.get(0, c) + second.get(k, c);
        };
        activate(s.model.activation, n, z.width, sum, use);
    }

    // Stores dz, and adds it to the derivatives by the two close edges' terms.
    struct Spread {
        Matrix z, dfirst, dsecond;

        Spread(Matrix z, AngleTerms dterms, Index j)
            : z(z),
              dfirst{dterms.first.place(j, 0), z.width},
              dsecond{dterms.second.data, z.width} {
            dfirst.clear(1);
        }
        INLINE void operator()(Index k, Index c, Lanes dz) const {
            z.set(k, c, dz);
            dsecond.add(k, c, dz);
            dfirst.add(0, c, dz);
        }
    };

    void sum_messages(Index j, Matrix z, Matrix out) const {
        out.clear(1);
        of_q(z, worker.message_terms, j,
             [=](Index k, Index c, Activated phi) INLINED { out.add(0, c, phi.y * shapes[k].t); });
    }

    void sum_messages_backward(Index j, Matrix z, Matrix dout) const {
        const Spread spread(worker.message_z, worker.dmessage_terms, j);
        const Matrix dswitch{worker.dswitch.data, lanes};
        of_q(z, worker.message_terms, j, [=](Index k, Index c, Activated phi) INLINED {
            const Lanes dsum = dout.get(0, c);
            spread(k, c, dsum * shapes[k].t * phi.slope);
            if (!training) dswitch.add(k, 0, dsum * phi.y);
        });
    }

    // `out` may be `a` itself.
    void update(Index l, Index j, Matrix a, Matrix out) const {
        const LayerWeights& w = s.weights.layers[l];
        const Matrix z = self_z(Sweep::forward, l, j, a);
        if (l == 0) {
            multiply(out, a, s.weights.angle_embedding.forward, n);
            a = out;
        }
        of_q(z, worker.self_terms[l], j, [=, &w](Index k, Index c, Activated phi) INLINED {
            a.prefetch(k + n, c);
            out.prefetch(k + n, c);
            out.set(k, c, a.get(k, c) + phi.y * w.angle_self_scale[c]);
        });
    }

    void update_backward(Index l, Index j, Matrix z) const {
        const Weight& scale = s.weights.layers[l].angle_self_scale;
        const Spread spread(worker.self_z, worker.dself_terms, j);
        const Matrix da = row(s.dangles, j);
        of_q(z, worker.self_terms[l], j, [=, &scale](Index k, Index c, Activated phi) INLINED {
            da.prefetch(k + n, c);
            if (training && l) row(s.layers[l].angles, j + 1).prefetch(k, c);
            const Lanes d = da.get(k, c);
            spread(k, c, d * scale[c] * phi.slope);
            worker.learn.vector(scale, c, d * phi.y);
        });
    }
};
