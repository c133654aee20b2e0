// A later layer's sums over one atom's edges, with channels in the lanes:
//
//     S_ab = Σ_j R_l(r_j) Y_a(û_j) sent_b(j),    R_l = basis · W_l,    l = the degree of a

template <int degree> class Edges {
  public:
    Edges(const State& state, Worker& worker, Index l, Index atom)
        : s(state), worker(worker), l(l), atom(atom), g(state, worker, l, atom) {}

    NOINLINE void forward(Matrix sums) const {
        prepare(false);
        for (int b = 0; b < sent_size; ++b) {
            for (Index c = 0; c < width; c += lanes) {
                in_turns<degree>([&](auto has) INLINED {
                    Lanes sum[size] = {};
                    for (Index k = 0; k < count; ++k) {
                        const Lanes far = sent.get(far_rows[k] + b, c);
                        Lanes x[degrees];
                        UNROLLED(d, degrees) x[d] = radial.get(k * degrees + d, c) * far;
                        sum[0] += x[0];
                        UNROLLED(a, size)
                        if (a && has(a)) add_product(sum[a], x[degree_of(a)], g.y(k, a));
                    }
                    UNROLLED(a, size)
                    if (has(a)) sums.set(b * tile_rows(degree) + row_of(place, a), c, sum[a]);
                });
            }
        }
    }

    NOINLINE void backward(Matrix dsums) const {
        const Matrix dsent = worker.dsent, slopes = worker.slopes;
        if (!g.kept) prepare(true);
        if (!training) expand(slopes, 1);
        // This atom's rows, side by side, so that each is a constant distance from the first.
        Lanes* const packed = worker.packed;
        for (Index c = 0, i = 0; c < width; c += lanes) {
            for (int b = 0; b < sent_size; ++b) {
                UNROLLED(a, size)
                packed[i++] = dsums.get(b * tile_rows(degree) + row_of(place, a), c);
            }
        }
        for (Index k = 0; k < count; ++k) {
            const Index back = worker.far_ends.number(s.graph.neighbors[g.ids[k]]) * sent_size;
            Lanes dlength{};
            const Lanes* dsum = packed;
            for (Index c = 0; c < width; c += lanes) {
                Lanes r[degrees], dr[degrees] = {};
                UNROLLED(d, degrees) r[d] = radial.get(k * degrees + d, c);
                for (int b = 0; b < sent_size; ++b, dsum += size) {
                    const Lanes far = sent.get(far_rows[k] + b, c);
                    Lanes dx[degrees] = {dsum[0]}, dfar = dsent.get(back + b, c);
                    UNROLLED(a, size) if (a) add_product(dx[degree_of(a)], dsum[a], g.y(k, a));
                    UNROLLED(d, degrees) {
                        add_product(dr[d], dx[d], far);
                        add_product(dfar, dx[d], r[d]);
                    }
                    dsent.set(back + b, c, dfar);
                }
                UNROLLED(d, degrees) {
                    if (training) radial.set(k * degrees + d, c, dr[d]);
                    if (!training) add_product(dlength, dr[d], slopes.get(k * degrees + d, c));
                }
            }
            if (!training) write_gradient(k, dlength);
        }
        if (training) learn_radial(radial);
    }

  private:
    static constexpr int degrees = degree + 1, size = components(degree);
    const State& s;
    Worker& worker;
    const Index l, atom;
    const Geometry<degree> g;
    const Index place = atom % tile, count = g.count, width = worker.radial.width;
    const LayerWeights& w = s.weights.layers[l];
    const int sent_size = components(w.before);
    const Matrix sent = s.sent[l].rows;
    const Matrix radial = worker.radial.from(g.place * worker.radial_rows);
    Index* const far_rows = g.ids + count;  // where each neighbour's rows of `sent` start

    void prepare(bool backward) const {
        for (Index k = 0, edge = s.graph.offsets[atom]; k < count; ++k, ++edge) {
            g.ids[k] = edge;
            far_rows[k] = s.graph.neighbors[edge] * sent_size;
        }
        g.measure(backward);
        expand(radial, 0);
    }

    // Row k degrees + l of `out` becomes R_l of edge k, or with `slope` its derivative by r.
    NOINLINE void expand(const Matrix out, int slope) const {
        constexpr int together = block_vectors / planes;
        const Index size = s.model.radial_size;
        for (Index c = 0; c < width; c += lanes) {
            const Index step = w.radial.matrices[0].forward.column(c).second;
            const Real* columns[degrees];
            UNROLLED(d, degrees) columns[d] = w.radial.matrices[d].forward.column(c).first;
            for (Index k = 0; k < count; k += together) {
                Lanes sum[together][degrees] = {};
                for (Index n = 0; n < size; ++n) {
                    const Real* values = g.block(k).basis[slope][n] + g.lane(k);
                    const Real* tangents = g.block(k).basis[1][n] + g.lane(k);
                    UNROLLED(i, together)
                    UNROLLED(d, degrees)
                    sum[i][d] += make(values[i], tangents[i]) * vec(columns[d] + n * step);
                }
                UNROLLED(i, together)
                UNROLLED(d, degrees) out.set((k + i) * degrees + d, c, sum[i][d]);
            }
        }
    }

    void learn_radial(Matrix dradial) const {
        for (Index c = 0; c < width; c += lanes) {
            for (Index n = 0; n < s.model.radial_size; ++n) {
                Lanes sum[degrees] = {};
                for (Index k = 0; k < count; ++k) {
                    UNROLLED(d, degrees) sum[d] += dradial.get(k * degrees + d, c) * g.basis(k, n);
                }
                UNROLLED(d, degrees)
                worker.learn.vector(w.radial.matrices[d], n * width + c, sum[d]);
            }
        }
    }

    // The derivatives by the harmonics have a loop of their own, or the registers would not
    // suffice.
    INLINE void write_gradient(Index k, Lanes dlength) const {
        const Matrix own = radial.from(k * degrees), far = sent.from(far_rows[k]);
        const EdgeLanes& e = g.block(k);
        const Index i = g.lane(k);
        Vec gradient[3] = {};
        in_turns<degree>([&](auto has) INLINED {
            const Lanes* dsum = worker.packed;
            Lanes dy[size] = {};
            for (Index c = 0; c < width; c += lanes) {
                for (int b = 0; b < sent_size; ++b, dsum += size) {
                    UNROLLED(a, size)
                    if (a && has(a))
                        add_product(dy[a], dsum[a], own.get(degree_of(a), c) * far.get(b, c));
                }
            }
            UNROLLED(x, 3)
            UNROLLED(a, size) if (a && has(a)) gradient[x] += value(dy[a]) * e.y[1 + x][a][i];
        });
        by_vector(gradient, value(dlength), {e.unit[0][i], e.unit[1][i], e.unit[2][i]},
                  e.over_r[i]);
        UNROLLED(x, 3) add_gradient(s, g.kept, g.ids[k], x, sum_halves<vector_bytes>(&gradient[x]));
    }
};
