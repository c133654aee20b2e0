// One tile of atoms in one layer: layer.py, and its derivatives in reverse order.

class Layer {
  public:
    Layer(const State& state, Worker& worker, Index l, Index first, Index atoms)
        : s(state), worker(worker), l(l), first(first), atoms(atoms) {}

    // x = h · send
    void send() const {
        sent.clear(atoms);
        for (int a = 0; a < sending; ++a) {
            multiply(x[a], h[a], w.sources[a].send.forward, rows(a));
            for_sent(a, [&](Index row, Index c, Index i, Index column) {
                sent.set(i, column, x[a].get(row, c));
            });
        }
    }

    // u = h · skip
    void skip() const {
        for (int c = 0; c < degrees; ++c) {
            if (c < sending)
                multiply(u[c], h[c], w.sources[c].skip.forward, rows(c));
            else
                u[c].clear(rows(c));
        }
    }

    // u += m · mix
    void convolve() const {
        find_edges(false);
        for_sources([&](auto a, const Source& from) {
            for_paths<a>(from, [&](auto path, const PathWeights& p) {
                const Matrix m = sums(from, p, training);
                for (Index i = 0; i < atoms; ++i)
                    path.forward(run(from, i), w.table + p.column, m.from(i * path.nc),
                                 worker.radials);
                multiply(u[p.c], m, p.mix.forward, rows(p.c), Write::add);
            });
        });
    }

    // From u, through the norm's v, to the next h. Its scalars are followed by the gates.
    void gate() {
        if (s.model.layer_norm) {
            sum_products(u, u, scales);
            for (Index i = 0; i < atoms; ++i) {
                const Real scale = 1 / sqrt(Real(1e-12) + value(scales[i]));
                scales[i] = make(scale, scale * scale * scale * tangent(scales[i]) / -2);
            }
            for_features([&](int c, Index i, Index row, Index k) {
                v[c].set(row, k, u[c].get(row, k) * scales[i] * w.norm[c][k]);
            });
        }
        activate_scalars([&](Index i, Index k, Activated phi) { h[0].set(i, k, phi.y * gain); });
        for (int c = 1; c < degrees; ++c) {
            unpack_gates(c);
            for_rows(c, [&](Index i, Index row, Index k) {
                h[c].set(row, k, v[c].get(row, k) * gates.get(i, k));
            });
        }
    }

    // After `gate`: from dh to du, which replaces u.
    void gate_backward() const {
        const Matrix dgates = gates.from(tile);
        for (int c = 1; c < degrees; ++c) {
            unpack_gates(c);
            dgates.clear(atoms);
            for_rows(c, [&](Index i, Index row, Index k) {
                dgates.add(i, k, dh[c].get(row, k) * v[c].get(row, k));
                v[c].set(row, k, dh[c].get(row, k) * gates.get(i, k));
            });
            for_gates(c, [&](Index i, Index k, Index column) {
                dh[0].set_one(i, column, dgates.get_one(i, k));
            });
        }
        activate_scalars([&](Index i, Index k, Activated phi) {
            v[0].set(i, k, dh[0].get(i, k) * phi.slope * gain);
        });
        if (!s.model.layer_norm) return;

        for_features([&](int c, Index i, Index row, Index k) {
            const Lanes d = v[c].get(row, k) * scales[i];
            learn.vector(w.norm[c], k, d * u[c].get(row, k));
            v[c].set(row, k, d * w.norm[c][k]);
        });
        Number pulls[tile];
        sum_products(u, v, pulls, false);
        for_features([&](int c, Index i, Index row, Index k) {
            const Number pull = pulls[i] * scales[i] * scales[i] * share(c);
            u[c].set(row, k, v[c].get(row, k) - u[c].get(row, k) * pull);
        });
    }

    void convolve_backward() const {
        find_edges(!training);
        for_sources([&](auto a, const Source& from) {
            for (const PathWeights& p : from.paths)
                learn.through(p.mix, sums(from, p, training), sums(from, p, false), u[p.c],
                              rows(p.c), Write::replace);
            for (Index i = 0; i < atoms; ++i) {
                const Index column = from.paths[0].column;
                Lanes* dpairs = worker.dpairs;
                for_paths<a>(from, [&](auto path, const PathWeights& p) {
                    dpairs = path.spread(sums(from, p, false).from(i * path.nc), dpairs);
                });
                edges_backward<a>(run(from, i), from.present, worker.dpairs, w.table + column,
                                  worker.dtable + column, edge_row(s.call.gradient, offsets[i]));
            }
        });
    }

    // From du and what came back to this layer's dh.
    void send_and_skip_backward() const {
        dh[0].clear(atoms);  // with the gates' columns
        for (int a = 0; a < sending; ++a) {
            const Source& from = w.sources[a];
            const Matrix dx{x[a].data, from.width};
            for_sent(a, [&](Index row, Index c, Index i, Index column) {
                dx.set(row, c, sent.get(i, column));
            });
            learn.through(from.send, h[a], dh[a], dx, rows(a), Write::replace);
            if (a < degrees) learn.through(from.skip, h[a], dh[a], u[a], rows(a));
        }
    }

  private:
    static constexpr Real gain = 1.67653247;
    const State& s;
    Worker& worker;
    const Index l, first, atoms;
    const Index* const offsets = s.graph.offsets + first;
    const LayerWeights& w = s.weights.layers[l];
    const int sending = w.sources.size(), degrees = w.after.size();
    const Learner& learn = worker.learn;
    const Matrix sent = s.sent[l].from(first), gates = worker.gates;
    const Features u = s.u[l].from(first), v = s.model.layer_norm ? worker.v : u;
    const Features &h = worker.h, &dh = worker.dh, &x = worker.x;
    Number scales[tile];

    Index rows(int degree) const { return atoms * (2 * degree + 1); }
    Real share(int c) const { return Real(1) / (degrees * (2 * c + 1) * (2 * c + 1)); }

    // Calls use(atom, row, column) all over degree c of u.
    template <class Use> INLINE void for_rows(int c, const Use& use) const {
        const Index width = u[c].width;
        for (Index i = 0, row = 0; i < atoms; ++i) {
            for (int m = 0; m <= 2 * c; ++m, ++row) {
                for (Index k = 0; k < width; k += lanes) use(i, row, k);
            }
        }
    }
    template <class Use> INLINE void for_features(const Use& use) const {
        for (int c = 0; c < degrees; ++c)
            for_rows(c, [&](Index i, Index row, Index k) INLINED { use(c, i, row, k); });
    }

    // Calls use(row of x, its column, atom, column of `sent`).
    template <class Use> INLINE void for_sent(int a, const Use& use) const {
        const Source& from = w.sources[a];
        for (Index i = 0, row = 0; i < atoms; ++i) {
            for (int p = 0; p <= 2 * a; ++p, ++row) {
                for (Index c = 0; c < from.width; c += lanes)
                    use(row, c, i, from.sent_start + sent_column(a, c) + p * block);
            }
        }
    }

    // For each atom, the sum of x y; if `weighted`, with each degree at its share of the norm.
    void sum_products(const Features& x, const Features& y, Number* totals,
                      bool weighted = true) const {
        Lanes sums[tile] = {};
        for_features([&](int c, Index i, Index row, Index k) {
            add_product(sums[i], x[c].get(row, k) * (weighted ? share(c) : 1), y[c].get(row, k));
        });
        for (Index i = 0; i < atoms; ++i) totals[i] = sum_lanes(sums[i]);
    }

    template <class Use> INLINE void activate_scalars(const Use& use) const {
        const Matrix z = v[0];
        activate(
            s.model.activation, atoms, u[0].width,
            [=](Index i, Index k) INLINED { return z.get(i, k); }, use);
    }

    // Calls use(atom, channel of degree c, its gate's column), which need not start a vector.
    template <class Use> INLINE void for_gates(int c, const Use& use) const {
        const Index start = std::accumulate(&w.after[0], &w.after[c], Index(0)), count = w.after[c];
        for (Index i = 0; i < atoms; ++i) {
            for (Index k = 0; k < count; ++k) use(i, k, start + k);
        }
    }
    void unpack_gates(int c) const {
        gates.clear(atoms);
        for_gates(c, [&](Index i, Index k, Index column) {
            gates.set_one(i, k, h[0].get_one(i, column));
        });
    }

    template <class Use> INLINE void for_sources(const Use& use) const {
        for_degrees([&](auto a) {
            if (a < sending) use(a, w.sources[a]);
        });
    }
    template <int a, class Use> INLINE static void for_paths(const Source& from, const Use& use) {
        const PathWeights* next = from.paths.data();
        for_degrees([&](auto b) {
            for_results<a, b>(from.present, [&](auto path) { use(path, *next++); });
        });
    }

    // A path's m or dm: `kept` for every atom, or in scratch space that each degree uses in turn.
    Matrix sums(const Source& from, const PathWeights& p, bool kept) const {
        if (!kept)
            return {worker.sums + (p.start - from.paths[0].start) * planes * tile, from.width};
        return Matrix{s.sums[l] + p.start * planes * s.graph.atom_count, from.width}.from(
            first * (2 * p.c + 1));
    }

    EdgeRun run(const Source& from, Index i) const {
        return {worker.edges + (offsets[i] - offsets[0]),
                worker.edges + (offsets[i + 1] - offsets[0]),
                sent.width,
                from.sent_start,
                w.table_width,
                from.width};
    }

    void find_edges(bool slopes) const {
        const Matrix dsent{worker.dsent.data, sent.width};
        for (Index k = 0, e = offsets[0], end = offsets[atoms]; e < end; ++k, ++e) {
            Directions& directions = worker.directions[k / lanes];
            const auto edge_at = [&](Index i) INLINED { return std::min(e + i, end - 1); };
            if (k % lanes == 0) directions.measure<most_degree>(s.call, edge_at, slopes);
            const Index j = s.graph.neighbors[e];
            worker.edges[k] = {directions.y[0][0] + k % lanes, s.sent[l].place(j, 0),
                               dsent.place(worker.far_ends.number(j), 0),
                               s.places[e].first * w.table_width};
            std::copy_n(s.places[e].weights, Spline::order, worker.edges[k].weights);
        }
    }
};
