// The first layer's sums over one atom's edges.
//
// Here neighbours of one element all send the same scalars, so the sum over them needs no channels:
//
//     ρ_an = Σ_j Y_a(û_j) basis_n(r_j),    S_a = Σ_elements (ρ_a · W_l) sent

template <int degree> class FirstEdges {
  public:
    FirstEdges(const State& state, Worker& worker, Index, Index atom)
        : s(state), worker(worker), atom(atom), g(state, worker, 0, atom) {}

    NOINLINE void forward(Matrix sums) const {
        prepare(false);
        for (Index c = 0; !g.count && c < sums.width; c += lanes)
            UNROLLED(a, size) sums.set(row(a), c, Lanes{});
        for (Index first = 0; first < g.count; first = ends[first]) {
            const Matrix sent = s.sent[0].rows.from(neighbor(first));
            expand(first, [&](int a, Index c, Lanes x) INLINED {
                sums.set(row(a), c, x * sent.get(0, c) + (first ? sums.get(row(a), c) : Lanes{}));
            });
        }
    }

    NOINLINE void backward(Matrix dsums) const {
        if (!g.kept) prepare(true);
        for (Index first = 0; first < g.count; first = ends[first])
            training ? learn(dsums, first) : pull_back(dsums, first);
    }

  private:
    static constexpr int size = components(degree);
    const State& s;
    Worker& worker;
    const Index atom;
    const Geometry<degree> g;
    const Mix& w = s.weights.layers[0].radial;
    const Index radial_size = s.model.radial_size;
    Index* const ends = g.ids + g.count;  // at an element's first edge: where its edges end

    INLINE Index row(int component) const { return row_of(atom % tile, component); }
    INLINE Index neighbor(Index k) const { return s.graph.neighbors[g.ids[k]]; }
    // With a width that the compiler knows, so that its rows need no register each.
    INLINE Matrix density() const { return {worker.density.data, most_radial}; }

    // Puts the edges in order of their neighbours' elements.
    void prepare(bool backward) const {
        const Index *const neighbors = s.graph.neighbors, *const types = s.call.types.as<Index>();
        Index *const ids = g.ids, *rest = ends;
        std::iota(rest, rest + g.count, s.graph.offsets[atom]);
        for (Index first = 0, count = g.count; first < count; first = ends[first]) {
            const Index type = types[neighbors[rest[0]]];
            Index end = first;
            for (Index k = count - first - 1; k >= 0; --k) {  // with no branch to guess
                const Index edge = rest[k];
                ids[end] = rest[k + end - first] = edge;
                end += types[neighbors[edge]] == type;
            }
            rest += end - first;
            ends[first] = end;
        }
        g.measure(backward);
    }

    // sum[a] += Σ_n x_an W_l[first + n], in the vector at column c of W_l or of its transpose.
    template <class Has> INLINE void add_products(Lanes (&sum)[size], Has has, Matrix x,
                                                  Packed Weight::* side, Index first, Index count,
                                                  Index c) const {
        const Real* columns[degree + 1];
        const Index step = (w.matrices[0].*side).column(c).second;
        UNROLLED(l, degree + 1) columns[l] = (w.matrices[l].*side).column(c).first + first * step;
        for (Index n = 0; n < count; ++n) {
            UNROLLED(a, size)
            if (has(a)) sum[a] += x.get_one(a, n) * vec(columns[degree_of(a)] + n * step);
        }
    }

    // For one element's edges: leaves ρ in `density`, and calls use(a, column, ρ_a · W_l).
    template <class Use> INLINE void expand(Index first, const Use& use) const {
        const Matrix basis{worker.basis.data, lanes};
        const Index end = ends[first];
        for (Index c = 0; c < radial_size; c += lanes) {
            for (Index k = first - g.lane(first); k < end; k += lanes) {
                for (int plane = 0; plane < planes; ++plane) {
                    Vec turned[lanes];
                    UNROLLED(n, lanes)
                    turned[n] = vec(g.block(k).basis[plane][std::min(c + n, radial_size - 1)]);
                    transpose(turned);
                    UNROLLED(i, lanes) vec(basis.place(k + i, plane * lanes)) = turned[i];
                }
            }
            in_turns<degree>([&](auto has) INLINED {
                Lanes sum[size] = {};
                for (Index k = first; k < end; ++k) {
                    const Lanes b = basis.get(k, 0);
                    sum[0] += b;
                    UNROLLED(a, size) if (a && has(a)) add_product(sum[a], b, g.y(k, a));
                }
                UNROLLED(a, size) if (has(a)) density().set(a, c, sum[a]);
            });
        }
        for (Index c = 0; c < worker.x.width; c += lanes) {
            in_turns<degree>([&](auto has) INLINED {
                Lanes sum[size] = {};
                add_products(sum, has, density(), &Weight::forward, 0, radial_size, c);
                UNROLLED(a, size) if (has(a)) use(a, c, sum[a]);
            });
        }
    }

    // One of the element's neighbours takes the derivative for them all.
    void learn(Matrix dsums, Index first) const {
        const Matrix sent = s.sent[0].rows.from(neighbor(first)), dx = worker.x;
        const Matrix dsent = worker.dsent.from(worker.far_ends.number(neighbor(first)));
        expand(first, [&](int a, Index c, Lanes x) INLINED {
            dsent.add(0, c, x * dsums.get(row(a), c));
            dx.set(a, c, dsums.get(row(a), c) * sent.get(0, c));
        });
        for (int l = 0; l <= degree; ++l)
            worker.learn.matrix(w.matrices[l], density().from(l * l), dx.from(l * l), 2 * l + 1);
    }

    // To the derivatives by ρ, and from those to the edges.
    void pull_back(Matrix dsums, Index first) const {
        const Matrix sent = s.sent[0].rows.from(neighbor(first)), dx{worker.x.data, lanes};
        for (Index n = 0; n < radial_size; n += lanes) {
            in_turns<degree>([&](auto has) INLINED {
                Lanes sum[size] = {};
                for (Index c = 0; c < sent.width; c += lanes) {
                    UNROLLED(a, size)
                    if (has(a)) dx.set(a, 0, dsums.get(row(a), c) * sent.get(0, c));
                    const Index count = std::min(lanes, s.model.node_dim - c);
                    add_products(sum, has, dx, &Weight::backward, c, count, n);
                }
                UNROLLED(a, size) if (has(a)) density().set(a, n, sum[a]);
            });
        }
        for (Index k = first - g.lane(first); k < ends[first]; k += lanes)
            write_gradient(k, std::max(k, first), std::min(k + lanes, ends[first]));
    }

    // For the edges from `begin` to `end`, in the block that starts at k.
    NOINLINE void write_gradient(Index k, Index begin, Index end) const {
        constexpr int together = vector_bytes == 64 ? 8 : 4;
        const EdgeLanes& e = g.block(k);
        const Matrix ddensity = density();
        Vec gradient[3] = {}, dlength{};
        UNROLLED(turn, (size + together - 1) / together) {
            Vec dy[together] = {}, slope[together] = {};
            for (Index n = 0; n < radial_size; ++n) {
                UNROLLED(i, together) if (const int a = turn * together + i; a < size) {
                    dy[i] += *ddensity.place(a, n) * vec(e.basis[0][n]);
                    slope[i] += *ddensity.place(a, n) * vec(e.basis[1][n]);
                }
            }
            UNROLLED(i, together) if (const int a = turn * together + i; a < size) {
                dlength += a ? slope[i] * vec(e.y[0][a]) : slope[i];
                UNROLLED(x, 3) if (a) gradient[x] += dy[i] * vec(e.y[1 + x][a]);
            }
        }
        by_vector(gradient, dlength, {vec(e.unit[0]), vec(e.unit[1]), vec(e.unit[2])},
                  vec(e.over_r));
        for (Index i = begin; i < end; ++i)
            UNROLLED(x, 3) add_gradient(s, g.kept, g.ids[i], x, gradient[x][i - k]);
    }
};
