// Couple: y_c = Σ_paths w Σ_ab gaunt_abc x_ab, channel by channel, for a tile.
//
// Each path's terms are known to the compiler, which unrolls them.

// x is either the outer product of two features...
struct Outer {
    Matrix first, second, dfirst, dsecond;
};

// ...or the sums over edges, with a tile's features for each component b of what was sent.
struct EdgeSums {
    Matrix sums, dsums;
    Index rows;  // for each b
};

template <int l1, int l2, int l3> struct Path {
    static constexpr int n1 = 2 * l1 + 1, n2 = 2 * l2 + 1, n3 = 2 * l3 + 1;
    const Gaunt& gaunt;
    const Weight& weight;
    const Real scale;

    template <class Input> NOINLINE void forward(const Matrix y, const Input x) const {
        for_vectors(y, [&](int atom, Index c) INLINED {
            Lanes sum[n3] = {};
            contract(x, atom, c, sum);
            const Vec w = weight[c] * scale;
            UNROLLED(k, n3) y.add(row<l3>(atom, k), c, sum[k] * w);
        });
    }

    // These add to the input's derivatives.

    NOINLINE void backward(const Learner& learn, const Outer x, const Matrix dy) const {
        for_vectors(dy, [&](int atom, Index c) INLINED {
            Lanes a[n1], b[n2], dout[n3], da[n1] = {}, db[n2] = {}, dweight{};
            load(a, x.first, atom, c);
            load(b, x.second, atom, c);
            load(dout, dy, atom, c);
            for_pairs([&](int i, int j, auto for_results) INLINED {
                const Lanes dpair = weighted(dout, for_results);
                add_product(da[i], dpair, b[j]);
                add_product(db[j], dpair, a[i]);
            });
            const Vec w = weight[c] * scale;
            UNROLLED(i, n1) x.dfirst.add(row<l1>(atom, i), c, da[i] * w);
            UNROLLED(j, n2) x.dsecond.add(row<l2>(atom, j), c, db[j] * w);
            UNROLLED(i, n1) add_product(dweight, da[i], a[i]);
            learn.vector(weight, c, dweight * scale);
        });
    }

    NOINLINE void backward(const Learner& learn, const EdgeSums x, const Matrix dy) const {
        for_vectors(dy, [&](int atom, Index c) INLINED {
            Lanes dout[n3], sum[n3] = {}, dweight{};
            load(dout, dy, atom, c);
            if (training) contract(x, atom, c, sum);
            UNROLLED(k, n3) add_product(dweight, dout[k], sum[k]);
            learn.vector(weight, c, dweight * scale);
            const Vec w = weight[c] * scale;
            UNROLLED(k, n3) dout[k] = dout[k] * w;
            for_pairs([&](int i, int j, auto for_results) INLINED {
                x.dsums.add(pair_row(x, atom, i, j), c, weighted(dout, for_results));
            });
        });
    }

  private:
    template <int l> static constexpr Index row(int atom, int m) { return row_of(atom, l * l + m); }
    INLINE static Index pair_row(EdgeSums x, int atom, int i, int j) {
        return (l2 * l2 + j) * x.rows + row<l1>(atom, i);
    }

    template <int n> INLINE static void load(Lanes (&out)[n], Matrix x, int atom, Index c) {
        UNROLLED(i, n) out[i] = x.get(row<n / 2>(atom, i), c);
    }

    template <class Use> INLINE static void for_vectors(Matrix x, const Use& use) {
        for (Index c = 0; c < x.width; c += lanes) {
#pragma GCC unroll 1
            for (int atom = 0; atom < tile; ++atom) use(atom, c);
        }
    }

    // Calls use(i, j, for_results), and for_results(add) calls add(k, coefficient, whether k is the
    // first). Each index is counted within its degree.
    template <class Use> INLINE void for_pairs(const Use& use) const {
        static constexpr PathTerms terms(l1, l2, l3);
        UNROLLED(pair, terms.pairs) {
            const int first = terms.starts[pair], i = terms.i[first], j = terms.j[first];
            use(i, j, [&](auto add) INLINED {
                UNROLLED(t, 2) {  // the orders' sum and their difference
                    if (first + t >= terms.starts[pair + 1]) continue;
                    const int k = terms.k[first + t];
                    add(k, gaunt.table[l1 * l1 + i][l2 * l2 + j][l3 * l3 + k], t == 0);
                }
            });
        }
    }

    template <class Results> INLINE static Lanes weighted(Lanes (&dout)[n3], Results for_results) {
        Lanes sum{};
        for_results([&](int k, Real g, bool first)
                        INLINED { sum = first ? dout[k] * g : sum + dout[k] * g; });
        return sum;
    }

    INLINE void contract(Outer x, int atom, Index c, Lanes (&sum)[n3]) const {
        Lanes a[n1], b[n2];
        load(a, x.first, atom, c);
        load(b, x.second, atom, c);
        for_pairs([&](int i, int j, auto for_results) INLINED {
            for_results([&](int k, Real g, bool) INLINED { sum[k] += a[i] * b[j] * g; });
        });
    }

    INLINE void contract(EdgeSums x, int atom, Index c, Lanes (&sum)[n3]) const {
        for_pairs([&](int i, int j, auto for_results) INLINED {
            const Lanes pair = x.sums.get(pair_row(x, atom, i, j), c);
            for_results([&](int k, Real g, bool) INLINED { sum[k] += pair * g; });
        });
    }
};

class Couple {
  public:
    Couple() = default;
    Couple(WeightReader& reader, const std::string& name, Index width, int first, int second,
           int result)
        : result(result) {
        for (int id = 0; id < 64; ++id) {
            const int l3 = id / 16, l1 = id / 4 % 4, l2 = id % 4;
            if (l1 > first || l2 > second || l3 > result || !degrees_couple(l1, l2, l3)) continue;
            ids.push_back(id);
            weights.push_back(reader.rows(name, 1, width));
            ++counts[l3];
        }
    }

    template <class Input> void forward(Matrix y, Input x) const {
        y.clear(tile_rows(result));
        for_paths<Input>([&](const auto& path) { path.forward(y, x); });
    }
    template <class Input> void backward(const Learner& learn, Input x, Matrix dy) const {
        for_paths<Input>([&](const auto& path) { path.backward(learn, x, dy); });
    }

  private:
    std::vector<int> ids;  // 16 l3 + 4 l1 + l2, rising
    std::vector<Weight> weights;
    int result = 0, counts[most_degree + 1] = {};

    template <class Input, int id = 0, class Use>
    INLINE void for_paths(const Use& use, std::size_t next = 0) const {
        constexpr int l3 = id / 16, l1 = id / 4 % 4, l2 = id % 4;
        if constexpr (degrees_couple(l1, l2, l3) &&
                      (std::is_same_v<Input, Outer> || l2 <= most_node_degree)) {
            if (next < ids.size() && ids[next] == id)
                use(Path<l1, l2, l3>{gaunt(), weights[next++], 1 / sqrt(Real(counts[l3]))});
        }
        if constexpr (id < 63) for_paths<Input, id + 1>(use, next);
    }
};
