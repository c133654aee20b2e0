// The harmonics and the radial basis of some of an atom's edges, with an edge in each lane.

template <int degree> class Geometry {
  public:
    static constexpr int size = components(degree);
    const Index* const ids;  // of the edges
    const Index count;

    // `slopes` asks for the harmonics' derivatives by the unit vector's x, y and z.
    Geometry(const State& s, const Worker& worker, const Index* ids, Index count, bool slopes)
        : ids(ids), count(count), blocks(worker.edges) {
        for (Index k = 0; k < count; k += lanes) measure(s, k, slopes);
    }

    INLINE EdgeLanes& block(Index k) const { return blocks[std::size_t(k) / lanes]; }
    INLINE static Index lane(Index k) { return std::size_t(k) % lanes; }
    INLINE Number y(Index k, int a) const {
        return make(block(k).y[0][a][lane(k)], block(k).y[1][a][lane(k)]);
    }
    INLINE Number basis(Index k, Index n) const {
        return make(block(k).basis[0][n][lane(k)], block(k).basis[1][n][lane(k)]);
    }

  private:
    EdgeLanes* const blocks;

    void measure(const State& s, Index k, bool slopes) const {
        const auto edge_at = [&](Index i) INLINED { return ids[std::min(k + i, count - 1)]; };
        radial_basis(s.model, block(k).template measure<degree>(s.call, edge_at, slopes), block(k));
    }

    INLINE static void radial_basis(const EquivariantSettings& m, Dual<Vec> r, EdgeLanes& out) {
        constexpr Real one = 1, two = 2;
        const Real rate = -1 / m.radial_length;
        Vec decay[1] = {r.value * Real(rate * M_LOG2E)};
        two_to(decay);
        const Dual<Vec> x = Dual{decay[0], decay[0] * rate * r.tangent} * two - one;
        const Dual<Vec> t = r * Real(1 / m.cutoff);
        const Dual<Vec> left = select(t.value < one, one - t, Dual<Vec>{});
        const Dual<Vec> rest = (((t * Real(15) + Real(10)) * t + Real(6)) * t + Real(3)) * t + one;
        // Chebyshev's recurrence, on the polynomials times the envelope.
        Dual<Vec> current = left * left * left * rest * Real(1 / sqrt(m.edge_norm));
        Dual<Vec> before = current * x;
        for (Index n = 0; n < m.radial_size; ++n) {
            vec(out.basis[0][n]) = current.value;
            vec(out.basis[1][n]) = current.tangent;
            before = std::exchange(current, x * two * current - before);
        }
    }
};

// Calls work(has), where has(a) says whether component a is in this turn. Sums for all 16 at once
// would not fit in AVX2's registers.
template <int degree, class Work> INLINE void in_turns(const Work& work) {
    if constexpr (degree < 3 || vector_bytes == 64) {
        work([](int) INLINED { return true; });
    } else {
        work([](int a) INLINED { return a < components(2); });
        work([](int a) INLINED { return a >= components(2); });
    }
}

// The last layer is the first to have a share of an edge's gradient.
INLINE void add_gradient(const State& s, Index l, Index edge, int x, Real share) {
    double& out = edge_row(s.call.gradient, edge)[x];
    out = l + 1 < s.model.layers ? out + share : share;
}
