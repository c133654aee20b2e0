// The first layer's sums over one atom's edges.
//
// Here neighbours of one element all send the same scalars, so the sum over them needs no channels:
//
//     ρ_an = Σ_j Y_a(û_j) basis_n(r_j),    S_a = Σ_elements (ρ_a · W_l) sent

template <int degree> class FirstEdges {
  public:
    FirstEdges(const State& state, Worker& worker, Index, Index atom)
        : s(state), worker(worker), w(state.weights.layers[0].radial), atom(atom) {}

    NOINLINE void forward(Matrix sums) const {
        const Matrix x = worker.x;
        for_rows([&](int, Index row, Index c) { sums.set(row, c, Lanes{}); });
        for_elements(false, [&](const Geometry<degree>& g, Index j) {
            const Matrix sent = s.sent[0].rows.from(j);
            expand(g);
            for_rows(
                [&](int a, Index row, Index c) { sums.add(row, c, x.get(a, c) * sent.get(0, c)); });
        });
    }

    NOINLINE void backward(Matrix dsums) const {
        const Matrix x = worker.x, density = worker.density;
        for_elements(!training, [&](const Geometry<degree>& g, Index j) {
            const Matrix sent = s.sent[0].rows.from(j);
            if (training) {  // one of these neighbours takes the derivative for them all
                const Matrix dsent = worker.dsent.from(worker.far_ends.number(j));
                expand(g);
                for_rows([&](int a, Index row, Index c) {
                    dsent.add(0, c, x.get(a, c) * dsums.get(row, c));
                });
            }
            for_rows([&](int a, Index row, Index c) {
                x.set(a, c, dsums.get(row, c) * sent.get(0, c));
            });
            for (int l = 0; l <= degree; ++l) {
                const Matrix rho = density.from(l * l), dx = x.from(l * l);
                worker.learn.matrix(w.matrices[l], rho, dx, 2 * l + 1);
                if (!training) multiply(rho, dx, w.matrices[l].backward, 2 * l + 1);
            }
            for (Index k = 0; !training && k < g.count; k += lanes) write_gradient(g, k, density);
        });
    }

  private:
    static constexpr int size = components(degree);
    const State& s;
    Worker& worker;
    const Mix& w;
    const Index atom;

    // Calls use(component, its row in the tile, column).
    template <class Use> INLINE void for_rows(const Use& use) const {
        for (Index c = 0; c < worker.x.width; c += lanes) {
            UNROLLED(a, size) use(a, row_of(atom % tile, a), c);
        }
    }

    // Calls use(the edges to one element, one of those neighbours) for each element.
    template <class Use> INLINE void for_elements(bool slopes, const Use& use) const {
        const Index* const neighbors = s.graph.neighbors;
        const Index* const types = s.call.types.as<Index>();
        Index left = s.graph.edges_of(atom);
        Index *const chosen = worker.ids, *const rest = chosen + left;
        std::iota(rest, rest + left, s.graph.offsets[atom]);
        while (left) {
            const Index j = neighbors[rest[0]], type = types[j];
            Index count = 0;
            for (Index k = 0; k < left; ++k) {  // with no branch to guess
                const Index edge = rest[k];
                chosen[count] = rest[k - count] = edge;
                count += types[neighbors[edge]] == type;
            }
            left -= count;
            use(Geometry<degree>(s, worker, chosen, count, slopes), j);
        }
    }

    // Leaves ρ in `worker.density`, and ρ · W in `worker.x`.
    void expand(const Geometry<degree>& g) const {
        const Matrix basis = worker.basis, density = worker.density;
        basis.clear(g.count);
        for (Index k = 0; k < g.count; ++k) {
            for (Index n = 0; n < s.model.radial_size; ++n) basis.set_one(k, n, g.basis(k, n));
        }
        for (Index c = 0; c < basis.width; c += lanes) {
            in_turns<degree>([&](auto has) INLINED {
                Lanes sum[size] = {};
                for (Index k = 0; k < g.count; ++k) {
                    const Lanes b = basis.get(k, c);
                    sum[0] += b;
                    UNROLLED(a, size) if (a && has(a)) add_product(sum[a], b, g.y(k, a));
                }
                UNROLLED(a, size) if (has(a)) density.set(a, c, sum[a]);
            });
        }
        for (int l = 0; l <= degree; ++l)
            multiply(worker.x.from(l * l), density.from(l * l), w.matrices[l].forward, 2 * l + 1);
    }

    // For the edges in one block's lanes.
    void write_gradient(const Geometry<degree>& g, Index k, Matrix ddensity) const {
        const EdgeLanes& e = g.block(k);
        Vec gradient[3] = {}, dlength{};
        in_turns<degree>([&](auto has) INLINED {
            Vec dy[size] = {};
            for (Index n = 0; n < s.model.radial_size; ++n) {
                const Vec basis = vec(e.basis[0][n]);
                Vec dbasis[2] = {
                    splat(has(0) ? *ddensity.place(0, n) : 0)};  // two, so that neither waits
                UNROLLED(a, size) if (a && has(a)) {
                    const Real d = *ddensity.place(a, n);
                    dy[a] += d * basis;
                    dbasis[a % 2] += d * vec(e.y[0][a]);
                }
                dlength += (dbasis[0] + dbasis[1]) * vec(e.basis[1][n]);
            }
            UNROLLED(x, 3)
            UNROLLED(a, size) if (a && has(a)) gradient[x] += dy[a] * vec(e.y[1 + x][a]);
        });
        by_vector(gradient, dlength, {vec(e.unit[0]), vec(e.unit[1]), vec(e.unit[2])},
                  vec(e.over_r));
        for (Index i = 0; i < std::min(lanes, g.count - k); ++i) {
            UNROLLED(x, 3) add_gradient(s, 0, g.ids[k + i], x, gradient[x][i]);
        }
    }
};
