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
            UNROLLED(k, n3) y.add(row<l3>(atom) + k, c, sum[k] * w);
        });
    }

    // These add to the input's derivatives.

    NOINLINE void backward(const Learner& learn, const Outer x, const Matrix dy) const {
        for_vectors(dy, [&](int atom, Index c) INLINED {
            Lanes a[n1], b[n2], dout[n3], da[n1] = {}, db[n2] = {}, dweight{};
            load(a, x.first, row<l1>(atom), c);
            load(b, x.second, row<l2>(atom), c);
            load(dout, dy, row<l3>(atom), c);
            for_terms([&](int i, int j, int k, Real g) INLINED {
                add_product(da[i], dout[k] * g, b[j]);
                add_product(db[j], dout[k] * g, a[i]);
            });
            const Vec w = weight[c] * scale;
            UNROLLED(i, n1) x.dfirst.add(row<l1>(atom) + i, c, da[i] * w);
            UNROLLED(j, n2) x.dsecond.add(row<l2>(atom) + j, c, db[j] * w);
            UNROLLED(i, n1) add_product(dweight, da[i], a[i]);
            learn.vector(weight, c, dweight * scale);
        });
    }

    NOINLINE void backward(const Learner& learn, const EdgeSums x, const Matrix dy) const {
        for_vectors(dy, [&](int atom, Index c) INLINED {
            Lanes dout[n3], sum[n3] = {}, dweight{};
            load(dout, dy, row<l3>(atom), c);
            if (training) contract(x, atom, c, sum);
            UNROLLED(k, n3) add_product(dweight, dout[k], sum[k]);
            learn.vector(weight, c, dweight * scale);
            const Vec w = weight[c] * scale;
            for_terms([&](int i, int j, int k, Real g) INLINED {
                x.dsums.add((l2 * l2 + j) * x.rows + row<l1>(atom) + i, c, dout[k] * w * g);
            });
        });
    }

  private:
    template <int l> static constexpr Index row(int atom) { return row_of(atom, l * l); }

    template <int n> INLINE static void load(Lanes (&out)[n], Matrix x, Index first, Index c) {
        UNROLLED(i, n) out[i] = x.get(first + i, c);
    }

    template <class Use> INLINE static void for_vectors(Matrix x, const Use& use) {
        for (Index c = 0; c < x.width; c += lanes) {
#pragma GCC unroll 1
            for (int atom = 0; atom < tile; ++atom) use(atom, c);
        }
    }

    // Calls use(i, j, k, coefficient), with each index counted within its degree.
    template <class Use> INLINE void for_terms(const Use& use) const {
        static constexpr PathTerms terms(l1, l2, l3);
#pragma GCC unroll 64
        for (int t = 0; t < terms.count; ++t) {
            const int i = terms.i[t], j = terms.j[t], k = terms.k[t];
            use(i, j, k, gaunt.table[l1 * l1 + i][l2 * l2 + j][l3 * l3 + k]);
        }
    }

    INLINE void contract(Outer x, int atom, Index c, Lanes (&sum)[n3]) const {
        Lanes a[n1], b[n2];
        load(a, x.first, row<l1>(atom), c);
        load(b, x.second, row<l2>(atom), c);
        for_terms([&](int i, int j, int k, Real g)
                      INLINED { add_product(sum[k], a[i] * g, b[j]); });
    }

    INLINE void contract(EdgeSums x, int atom, Index c, Lanes (&sum)[n3]) const {
        for_terms([&](int i, int j, int k, Real g) INLINED {
            sum[k] += x.sums.get((l2 * l2 + j) * x.rows + row<l1>(atom) + i, c) * g;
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
