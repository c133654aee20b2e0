// The harmonics and the radial basis of an atom's edges, with an edge in each lane.

template <int degree> class Geometry {
  public:
    const Index count;
    // The last layer's backward pass follows at once, and finds what its forward pass has left.
    const bool kept;
    const Index place;  // of this atom's share of the worker's memory
    Index* const ids;   // the edges in their order here, and room for as many more numbers

    Geometry(const State& s, const Worker& worker, Index l, Index atom)
        : count(s.graph.edges_of(atom)),
          kept(l + 1 == s.model.layers),
          place(kept ? atom % tile : 0),
          ids(worker.ids + place * 2 * worker.most),
          s(s),
          blocks(worker.edges + place * worker.most / lanes) {}

    NOINLINE void measure(bool backward) const {
        for (Index k = 0; k < count; k += lanes) {
            const auto edge_at = [&](Index i) INLINED { return ids[std::min(k + i, count - 1)]; };
            block(k).r = block(k).template measure<degree>(s.call, edge_at, kept || backward);
        }
        // These are long chains of steps. In a loop of their own, several run at once.
        for (Index k = 0; k < count; k += lanes) radial_basis(s.model, block(k).r, block(k));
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
    const State& s;
    EdgeLanes* const blocks;

    INLINE static void radial_basis(const EquivariantSettings& m, Dual<Vec> r, EdgeLanes& out) {
        constexpr Real one = 1, two = 2;
        const Real rate = -1 / m.radial_length;
        Vec decay[1] = {r.value * Real(rate * M_LOG2E)};
        two_to(decay);
        const Real skew = m.radial_skew;
        const Vec over = 1 / (skew + (1 - skew) * decay[0]), share = decay[0] * over;
        const Dual<Vec> x = Dual{share, skew * over * share * rate * r.tangent} * two - one;
        const Dual<Vec> t = r * Real(1 / m.cutoff);
        const Dual<Vec> left = select(t.value < one, one - t, Dual<Vec>{});
        const Dual<Vec> rest = (((t * Real(15) + Real(10)) * t + Real(6)) * t + Real(3)) * t + one;
        // Chebyshev's recurrence, on the polynomials times the envelope.
        Dual<Vec> current = left * left * left * rest * Real(1 / sqrt(m.edge_norm));
        Dual<Vec> before = current * x;
        for (Index n = 0, size = m.radial_size; n < size; ++n) {
            vec(out.basis[0][n]) = current.value;
            vec(out.basis[1][n]) = current.tangent;
            Dual<Vec> next{-before.value, -before.tangent};
            add_product(next, x * two, current);
            before = std::exchange(current, next);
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
INLINE void add_gradient(const State& s, bool last, Index edge, int x, Real share) {
    double& out = edge_row(s.call.gradient, edge)[x];
    out = last ? share : out + share;
}
