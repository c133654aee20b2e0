// The harmonics and the radial basis of some of an atom's edges, with an edge in each lane.
#pragma once
#include "state.h"

namespace {

template <int degree> class Geometry {
  public:
    static constexpr int size = components(degree);
    const Index* const ids;  // of the edges
    const Index count;

    // `slopes` asks for the harmonics' derivatives along x, y and z.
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
        Vec d[3], along[3] = {}, r;
        load(d, s.call.vectors, k);
        if (training) load(along, s.call.gradient, k);
        const Vec square = dot(d, d);
        for (Index i = 0; i < lanes; ++i) r[i] = sqrt(square[i]);
        const Vec over_r = 1 / r, u[3] = {d[0] * over_r, d[1] * over_r, d[2] * over_r};
        EdgeLanes& out = block(k);
        radial_basis(s.model, {r, training ? dot(u, along) : splat(1)}, out);
        UNROLLED(x, 3) vec(out.unit[x]) = u[x];
        if (!training && !slopes) {
            return harmonics<degree, Real>(u[0], u[1], u[2],
                                           [&](int a, Vec y) INLINED { vec(out.y[0][a]) = y; });
        }
        for (int x = 0; x < (training ? 1 : 3); ++x) {
            if (!training) UNROLLED(i, 3) along[i] = splat(i == x);
            const auto turned = [&](int i) INLINED {
                return Dual{u[i], (along[i] - u[i] * dot(u, along)) * over_r};
            };
            harmonics<degree, Real>(
                turned(0), turned(1), turned(2), [&](int a, Dual<Vec> y) INLINED {
                    vec(out.y[0][a]) = y.value, vec(out.y[1 + x][a]) = y.tangent;
                });
        }
    }

    // Lanes past the last edge repeat it.
    INLINE void load(Vec (&out)[3], const Array& rows, Index k) const {
        alignas(Vec) Real turned[3][lanes];
        for (Index i = 0; i < lanes; ++i) {
            const double* row = edge_row(rows, ids[std::min(k + i, count - 1)]);
            UNROLLED(x, 3) turned[x][i] = row[x];
        }
        UNROLLED(x, 3) out[x] = vec(turned[x]);
    }

    INLINE static void radial_basis(const Model& m, Dual<Vec> r, EdgeLanes& out) {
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
            vec(out.basis[0][n]) = current.value, vec(out.basis[1][n]) = current.tangent;
            before = std::exchange(current, x * two * current - before);
        }
    }
};

// The last layer is the first to have a share of an edge's gradient.
INLINE void add_gradient(const State& s, Index l, Index edge, int x, Real share) {
    double& out = edge_row(s.call.gradient, edge)[x];
    out = l + 1 < s.model.layers ? out + share : share;
}

}  // namespace
