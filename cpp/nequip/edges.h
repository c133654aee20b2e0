// The sums over one atom's edges, with channels in the lanes:
//
//     S_pq = Σ_j R(r_j) x_p(j) Y_q(û_j),    m_k = Σ_pq C_pqk S_pq
//
// So coupling is done once for the atom, and edges sum only the pairs (p, q) that it reads.

// One atom's edges, and what they read of one degree's paths.
struct EdgeRun {
    const Edge *begin, *end;
    Index sent_width, sent_start, table_width, width;
};

// A compiler would load it again for each use, and loads are what these loops are short of.
INLINE Vec held(Vec x) {
#if defined(__AVX2__)
    asm("" : "+v"(x));
#endif
    return x;
}
INLINE Dual<Vec> held(Dual<Vec> x) { return {held(x.value), held(x.tangent)}; }

// R at an edge. In the force pass its tangent is its slope, which costs nothing unless it is read.
template <class T>
INLINE Dual<Vec> radial_at(const Real* rows, Index width, const Dual<T>* weights) {
    const auto row = [&](int i) INLINED {
        return training || std::is_same_v<T, Vec> ? held(vec(rows + i * width))
                                                  : vec(rows + i * width);
    };
    Dual<Vec> sum = weights[0] * row(0);
    UNROLLED(i, Spline::order) if (i) sum += weights[i] * row(i);
    return sum;
}

template <int a, int b, int c> struct Path {
    static constexpr int na = 2 * a + 1, nb = 2 * b + 1, nc = 2 * c + 1;
    static constexpr PathTerms terms{a, b, c};
    static constexpr int pairs = terms.pairs;
    // The sums must stay in registers. So a path with many takes them in turns, and one with few
    // takes several vectors of channels at once.
    static constexpr int room = (vector_bytes == 64 ? 26 : 12) / planes;
    static constexpr int turns = (pairs + room - 1) / room, each = (pairs + turns - 1) / turns;

    INLINE static int p(int pair) { return terms.i[terms.starts[pair]]; }
    INLINE static int q(int pair) { return terms.j[terms.starts[pair]]; }

    // Calls use(k, C_pqk) for the terms of a pair. It has two at most.
    template <class Use> INLINE static void for_terms(const Gaunt& g, int pair, const Use& use) {
        UNROLLED(n, 2) {
            const int t = terms.starts[pair] + n;
            if (t < terms.starts[pair + 1])
                use(terms.k[t], g.table[a * a + p(pair)][b * b + q(pair)][c * c + terms.k[t]]);
        }
    }

    NOINLINE static void forward(const EdgeRun run, const Real* table, Matrix m, Lanes* radials) {
        constexpr int together = 2 * pairs + 4 / planes <= room ? 2 : 1;
        Index channel = 0;
        for (; together > 1 && channel + together * lanes <= run.width; channel += together * lanes)
            sum_edges<together>(run, table, m, radials, channel);
        for (; channel < run.width; channel += lanes) sum_edges<1>(run, table, m, radials, channel);
    }

    template <int vectors, int turn = 0>
    INLINE static void sum_edges(const EdgeRun run, const Real* table, Matrix m, Lanes* radials,
                                 Index channel) {
        constexpr int first = turn * each, count = std::min(each, pairs - first);
        Lanes sums[vectors][count] = {};
        Lanes* kept = radials;
        for (const Edge* e = run.begin; e < run.end; ++e, ++kept) {
            const Real* rows = table + e->row + channel;
            UNROLLED(v, vectors) {
                const Dual<Vec> found = radial_at(rows + v * lanes, run.table_width, e->weights);
                const Lanes r = turn ? *kept : make(found.value, found.tangent);
                const Matrix x{e->far + run.sent_start + sent_column(a, channel + v * lanes),
                               run.sent_width};
                UNROLLED(i, count) {
                    const Lanes far = x.get(0, p(first + i) * block);
                    const Number y = e->harmonic(b * b + q(first + i));
                    if (b == 0)
                        add_product(sums[v][i], r, far);
                    else if (b == 1 && a > 1)
                        add_product(sums[v][i], r * y, far);
                    else
                        add_product(sums[v][i], r * far, y);
                }
                if (turns > 1 && !turn) *kept = r;
            }
        }
        const Gaunt& g = gaunt();
        UNROLLED(v, vectors) {
            Lanes out[nc] = {};
            if (turn) UNROLLED(k, nc) out[k] = m.get(k, channel);
            UNROLLED(i, count)
            for_terms(g, first + i,
                      [&](int k, Real coefficient) INLINED { out[k] += sums[v][i] * coefficient; });
            UNROLLED(k, nc) m.set(k, channel + v * lanes, out[k]);
        }
        if constexpr (turn + 1 < turns)
            sum_edges<vectors, turn + 1>(run, table, m, radials, channel);
    }

    // From dm to dS, for all channels. Returns the end of what it wrote.
    NOINLINE static Lanes* spread(const Matrix dm, Lanes* __restrict dpairs) {
        const Gaunt& g = gaunt();
        for (Index channel = 0; channel < dm.width; channel += lanes, dpairs += pairs) {
            UNROLLED(i, pairs) {
                Lanes sum{};
                for_terms(g, i, [&](int k, Real coefficient) INLINED {
                    sum += dm.get(k, channel) * coefficient;
                });
                dpairs[i] = sum;
            }
        }
        return dpairs;
    }

    // One edge's share for one vector of channels. Adds to dx and dy, and returns dR.
    INLINE static Lanes backward(const Lanes* dpairs, Lanes r, Matrix x, Matrix dx,
                                 const Lanes (&y)[nb], Lanes (&dy)[nb]) {
        Lanes dr{}, dz{};  // z = R x_p
        UNROLLED(i, pairs) {
            const bool starts = !i || p(i - 1) != p(i), ends = i + 1 == pairs || p(i + 1) != p(i);
            const Lanes far = held(x.get(0, p(i) * block)), d = held(dpairs[i]);
            if (starts)
                dz = b ? d * y[q(i)] : d;
            else
                add_product(dz, d, y[q(i)]);
            if (b && !training) add_product(dy[q(i)], d, r * far);
            if (!ends) continue;
            add_product(dr, dz, far);
            Lanes sum = dx.get(0, p(i) * block);
            add_product(sum, dz, r);
            dx.set(0, p(i) * block, sum);
        }
        return dr;
    }
};

// Calls use(Path<a, b, c>{}) for each c that is `present`.
template <int a, int b, int c = 0, class Use>
INLINE void for_results(unsigned present, const Use& use) {
    if constexpr (degrees_couple(a, b, c, false)) {
        if (present >> (4 * b + c) & 1) use(Path<a, b, c>{});
    }
    if constexpr (c < most_degree) for_results<a, b, c + 1>(present, use);
}
template <class Use> INLINE void for_degrees(const Use& use) {
    use(std::integral_constant<int, 0>{});
    use(std::integral_constant<int, 1>{});
    use(std::integral_constant<int, 2>{});
    use(std::integral_constant<int, 3>{});
}

// Goes through all of degree a's paths for each edge, so that its neighbour's rows are fetched
// once. The force pass adds to the edges' `gradient`, and training to `dtable`.
template <int a> NOINLINE void edges_backward(const EdgeRun run, unsigned present,
                                              const Lanes* dpairs, const Real* table, Real* dtable,
                                              double* gradient) {
    for (const Edge* e = run.begin; e < run.end; ++e, gradient += 3) {
        Dual<Vec> w[Spline::order];
        UNROLLED(i, Spline::order) w[i] = e->weights[i] * splat(1);
        Real *const far = e->far + run.sent_start, *const dfar = e->dfar + run.sent_start;
        const Lanes* d = dpairs;
        Index at = e->row;
        Vec du[3] = {}, dlength{};
        for_degrees([&](auto degree) INLINED {
            constexpr int b = degree;
            if (!(present >> 4 * b & 15)) return;
            Lanes y[2 * b + 1] = {}, dy[2 * b + 1] = {};
            UNROLLED(q, 2 * b + 1) if (b) y[q] = e->harmonic(b * b + q) * splat(1);
            for_results<a, b>(present, [&](auto path) INLINED {
                for (Index channel = 0; channel < run.width; channel += lanes) {
                    const Index column = sent_column(a, channel);
                    const Dual<Vec> r = radial_at(table + at, run.table_width, w);
                    const Lanes dr =
                        path.backward(d, make(r.value, r.tangent), {far + column, run.sent_width},
                                      {dfar + column, run.sent_width}, y, dy);
                    UNROLLED(i, training ? Spline::order : 0) {
                        Vec& sum = vec(dtable + at + i * run.table_width);
                        sum = sum + tangent(dr) * w[i].value + value(dr) * w[i].tangent;
                    }
                    dlength += value(dr) * r.tangent;
                    d += path.pairs;
                    at += lanes;
                }
            });
            UNROLLED(x, 3)
            UNROLLED(q, 2 * b + 1) if (b) du[x] += value(dy[q]) * e->direction(1 + x, b * b + q);
        });
        if (training) continue;
        static_assert(offsetof(Directions, over_r) == sizeof(Directions::y) + 3 * sizeof(Vec));
        const Real unit[3] = {e->direction(4, 0), e->direction(4, 1),
                              e->direction(4, 2)};  // as if they were more of y
        by_vector(du, dlength, unit, e->direction(4, 3));
        UNROLLED(x, 3) gradient[x] += sum_halves<vector_bytes>(&du[x]);
    }
}
