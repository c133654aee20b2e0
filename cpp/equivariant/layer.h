// One tile of atoms in one layer: layer.py, and its derivatives in reverse order.

class Layer {
  public:
    Layer(const State& state, Worker& worker, Index l, Index index)
        : s(state), worker(worker), l(l), index(index) {}

    void forward() const {
        sum_edges();
        w.gate.from_scalars(t.gate, h);
        const Matrix a = t.powers[0];
        w.neighbors.forward(a, apply_gate(worker.x, m));
        w.own.forward(a, h, Write::add);
        bound();
        w.outputs[0].forward(t.u, a);
        for (std::size_t p = 0; p < w.products.size(); ++p) {
            w.factors[p].forward(t.factors[p], a);
            w.products[p].forward(t.powers[p + 1], Outer{t.powers[p], t.factors[p]});
            w.outputs[p + 1].forward(t.u, t.powers[p + 1], Write::add);
        }
        for_features(0, 0, width, [&](Index i, Index c, Index) {
            t.scalars.set(i, c, h.get(i, c) + t.u.get(i, c) * half);
        });
        w.hidden.forward(t.z, t.scalars);
        w.update.from_scalars(t.q, activated());
        for_features(0, 0, width, [&](Index i, Index c, Index) {
            for (int d = 1; d <= w.after; ++d) {
                Lanes q[1] = {t.q.get(d * tile + i, c)};
                sigmoid(q, q);
                t.q.set(d * tile + i, c, q[0]);
            }
        });
    }

    // The new features. `out` may have more columns.
    void write(Matrix out) const {
        for_features(0, 0, width, [&](Index i, Index c, Index) {
            out.set(i, c, t.scalars.get(i, c) + t.q.get(i, c));
        });
        for_features(1, w.after, width, [&](Index i, Index c, Index owner) {
            out.set(i, c, t.q.get(owner, c) * t.u.get(i, c) + (w.before ? h.get(i, c) : Lanes{}));
        });
    }

    void backward() const {
        update_backward();
        products_backward();
        bound_backward();
        const Matrix da = worker.da, dm = worker.dp, dgate = worker.du;
        w.neighbors.backward(learn, training ? apply_gate(worker.x, m) : dm, dm, da,
                             Write::replace);
        if (training || l) {
            dgate.clear(tile * (degree + 1));
            for_features(0, degree, width, [&](Index i, Index c, Index owner) {
                dgate.add(owner, c, dm.get(i, c) * m.get(i, c) * gate_scale);
            });
            w.own.backward(learn, h, dh, da);
            w.gate.from_scalars_backward(learn, h, dh, dgate);
        }
        apply_gate(dm, dm);
        if (w.before) {
            sums.dsums.clear(components(w.before) * sums.rows);
            w.couple.backward(learn, sums, dm);
        }
        for_edges([&](const auto& edges) { edges.backward(w.before ? sums.dsums : dm); });
    }

  private:
    static constexpr Real half = 0.5, gate_scale = 0.3;
    const State& s;
    Worker& worker;
    const Index l, index, width = worker.x.width;
    const Learner& learn = worker.learn;
    const LayerWeights& w = s.weights.layers[l];
    const Tape& t = s.kept(l) ? s.tapes[l * s.tiles + index] : worker.tapes[l];
    const int degree = s.model.degree;
    const Matrix h = s.h[l][index], dh = s.dh[index];
    const Matrix m = training || l ? t.m : worker.du;  // otherwise no derivative reads it
    const EdgeSums sums{training ? t.sums : worker.sums, worker.sums, tile_rows(degree)};

    template <template <int> class Block, class Work> void for_atoms(const Work& work) const {
        for (Index atom = index * tile; atom < index * tile + s.atoms_in(index); ++atom) {
            if (degree == 1) work(Block<1>(s, worker, l, atom));
            if (degree == 2) work(Block<2>(s, worker, l, atom));
            if (degree == 3) work(Block<3>(s, worker, l, atom));
        }
    }
    template <class Work> void for_edges(const Work& work) const {
        l ? for_atoms<Edges>(work) : for_atoms<FirstEdges>(work);
    }

    void sum_edges() const {
        const Matrix out = w.before ? sums.sums : m;
        if (s.atoms_in(index) < tile) out.clear(components(w.before) * sums.rows);
        for_edges([&](const auto& edges) { edges.forward(out); });
        if (w.before) w.couple.forward(m, sums);
    }

    Matrix apply_gate(Matrix out, Matrix x) const {
        const Matrix gate = t.gate;
        for_features(0, degree, width, [=](Index i, Index c, Index owner) {
            out.set(i, c, x.get(i, c) * (gate.get(owner, c) * gate_scale + Real(1)));
        });
        return out;
    }

    Matrix activated() const {
        activate(s.model.activation, tile, t.z,
                 [&](Index i, Index c, Activated phi) { worker.x.set(i, c, phi.y); });
        return worker.x;
    }

    // For each atom, the mean of x y over components and channels.
    void mean_products(Matrix x, Matrix y, Number (&means)[tile]) const {
        Lanes sum[tile] = {};
        for_features(0, degree, width, [&](Index i, Index c, Index owner) {
            add_product(sum[owner % tile], x.get(i, c), y.get(i, c));
        });
        const Real share = Real(1) / (components(degree) * s.model.node_dim);
        UNROLLED(i, tile) means[i] = sum_lanes(sum[i]) * share;
    }

    // A /= √(1 + mean A²)
    void bound() const {
        const Matrix a = t.powers[0];
        Number means[tile];
        mean_products(a, a, means);
        for (int i = 0; i < tile; ++i) {
            const Real norm = 1 / sqrt(1 + value(means[i]));
            t.norms[i] = make(norm, -half * norm * norm * norm * tangent(means[i]));
        }
        for_features(0, degree, width, [&](Index i, Index c, Index owner) {
            a.set(i, c, a.get(i, c) * t.norms[owner % tile]);
        });
    }

    void bound_backward() const {
        const Matrix a = t.powers[0], da = worker.da;
        Number means[tile];
        mean_products(a, da, means);
        for_features(0, degree, width, [&](Index i, Index c, Index owner) {
            da.set(i, c,
                   (da.get(i, c) - a.get(i, c) * means[owner % tile]) * t.norms[owner % tile]);
        });
    }

    // From dh to du. What passes straight from the old features to the new stays in dh.
    void update_backward() const {
        const Matrix du = worker.du, dq = worker.dp, dz = worker.da;
        dq.clear(tile * (w.after + 1));
        dq.copy(dh, tile);
        dz.clear(tile);
        for_features(1, w.after, width, [&](Index i, Index c, Index owner) {
            const Lanes sigmoid = t.q.get(owner, c), d = dh.get(i, c) * sigmoid;
            du.set(i, c, d);
            dq.add(owner, c, d * t.u.get(i, c) * (Real(1) - sigmoid));
        });
        w.update.from_scalars_backward(learn, training ? activated() : dz, dz, dq);
        activate(s.model.activation, tile, t.z,
                 [&](Index i, Index c, Activated phi) { dz.set(i, c, dz.get(i, c) * phi.slope); });
        w.hidden.backward(learn, t.scalars, dh, dz);
        for_features(0, 0, width,
                     [&](Index i, Index c, Index) { du.set(i, c, dh.get(i, c) * half); });
    }

    // From du to da.
    void products_backward() const {
        const Matrix du = worker.du, da = worker.da, dfactor = worker.x;
        Matrix dpower = worker.dp, dspare = worker.dlower;
        const Index rows = tile_rows(degree), last = w.products.size();
        da.clear(rows);
        w.outputs[last].backward(learn, t.powers[last], dpower, du, Write::replace);
        for (Index p = last - 1; p >= 0; --p) {
            const Matrix dlower = p ? dspare : da;
            dfactor.clear(rows);
            if (p) dlower.clear(rows);
            w.products[p].backward(learn, Outer{t.powers[p], t.factors[p], dlower, dfactor},
                                   dpower);
            w.outputs[p].backward(learn, t.powers[p], dlower, du);
            w.factors[p].backward(learn, t.powers[0], da, dfactor);
            std::swap(dpower, dspare);
        }
    }
};
