// Real spherical harmonics, and the coefficients that couple them: minidp/nn/harmonics.py.
#pragma once
#include "graph/graph.h"

constexpr int most_degree = 3;
constexpr int components(int degree) { return (degree + 1) * (degree + 1); }
constexpr int degree_of(int component) {
    return (component > 0) + (component > 3) + (component > 8);
}

// Calls use(component, Y) for a unit vector, from component 1 on: Y_0 is 1.
template <int degree, class Scalar, class X, class Y, class Z, class Use>
INLINE void harmonics(X x, Y y, Z z, const Use& use) {
    const auto put = [&](int component, double square, auto polynomial) INLINED {
        if (component < components(degree)) use(component, polynomial * Scalar(sqrt(square)));
    };
    const auto cos2 = x * x - y * y, sin2 = x * y * Scalar(2);
    const auto ring = z * z * Scalar(5) - Scalar(1);
    put(1, 3, y);
    put(2, 3, z);
    put(3, 3, x);
    put(4, 3.75, sin2);
    put(5, 15, y * z);
    put(6, 1.25, z * z * Scalar(3) - Scalar(1));
    put(7, 15, x * z);
    put(8, 3.75, cos2);
    put(9, 4.375, x * sin2 + y * cos2);
    put(10, 26.25, sin2 * z);
    put(11, 2.625, y * ring);
    put(12, 1.75, z * (ring - Scalar(2)));
    put(13, 2.625, x * ring);
    put(14, 26.25, cos2 * z);
    put(15, 4.375, x * cos2 - y * sin2);
}

// The directions of `lanes` edges, one in each lane. Index 0 of y holds values, and the others
// tangents: by the unit vector's x, y and z in the force pass; along the loss's gradient in
// training.
struct Directions {
    Real y[4][components(most_degree)][lanes], unit[3][lanes], over_r[lanes];

    // Lane i gets the edge edge_at(i). Returns the lengths, whose tangents are 1 in the force pass.
    // `slopes` asks for that pass's tangents of y.
    template <int degree, class At>
    INLINE Dual<Vec> measure(const Call& call, const At& edge_at, bool slopes) {
        const auto load = [&](Vec(&out)[3], const Array& rows) INLINED {
            alignas(Vec) Real turned[3][lanes];
            for (Index i = 0; i < lanes; ++i) {
                const double* row = edge_row(rows, edge_at(i));
                UNROLLED(x, 3) turned[x][i] = row[x];
            }
            UNROLLED(x, 3) out[x] = vec(turned[x]);
        };
        Vec d[3], along[3] = {}, r;
        load(d, call.vectors);
        if (training) load(along, call.gradient);
        const Vec square = dot(d, d);
        for (Index i = 0; i < lanes; ++i) r[i] = sqrt(square[i]);
        const Vec over = 1 / r, u[3] = {d[0] * over, d[1] * over, d[2] * over};
        UNROLLED(x, 3) vec(unit[x]) = u[x];
        vec(over_r) = over;
        const auto keep = [&](int x) INLINED {
            return [&, x](int a, auto found) INLINED {
                if (!x) vec(y[0][a]) = value(found);
                if (training || slopes) vec(y[1 + x][a]) = tangent(found);
            };
        };
        const auto moved = [&](int i) INLINED {
            return Dual{u[i], training ? (along[i] - u[i] * dot(u, along)) * over : splat(1)};
        };
        if (training) {
            harmonics<degree, Real>(moved(0), moved(1), moved(2), keep(0));
            return {r, dot(u, along)};
        }
        harmonics<degree, Real>(moved(0), u[1], u[2], keep(0));
        if (slopes) {
            harmonics<degree, Real>(u[0], moved(1), u[2], keep(1));
            harmonics<degree, Real>(u[0], u[1], moved(2), keep(2));
        }
        return {r, splat(1)};
    }
};

// From the derivatives by an edge's unit vector u and its length, to those by its vector.
template <class T> INLINE void by_vector(Vec (&du)[3], Vec dlength, const T (&u)[3], T over_r) {
    const Vec along = dlength - dot(du, u) * over_r;
    UNROLLED(x, 3) du[x] = du[x] * over_r + along * u[x];
}

constexpr bool degrees_couple(int l1, int l2, int l3, bool parity = true) {
    return l1 - l2 <= l3 && l2 - l1 <= l3 && l3 <= l1 + l2 && !(parity && (l1 + l2 + l3) % 2);
}

// The terms x_i y_j → z_k of one path whose coefficient can differ from zero, each index counted
// within its degree. Those of one pair (i, j) are together.
struct PathTerms {
    int count = 0, i[64] = {}, j[64] = {}, k[64] = {};
    int pairs = 0, starts[65] = {};  // of each pair's terms

    constexpr PathTerms(int l1, int l2, int l3) {
        for (int a = 0; a <= 2 * l1; ++a) {
            for (int b = 0; b <= 2 * l2; ++b) {
                for (int c = 0; c <= 2 * l3; ++c) {
                    if (!orders_couple(a - l1, b - l2, c - l3, (l1 + l2 + l3) % 2)) continue;
                    i[count] = a;
                    j[count] = b;
                    k[count++] = c;
                }
                if (count > starts[pairs]) starts[++pairs] = count;
            }
        }
    }

    // Y_lm goes as cos(mφ), or as sin(|m|φ) if m < 0.
    static constexpr bool orders_couple(int m1, int m2, int m3, int odd) {
        const int a = m1 < 0 ? -m1 : m1, b = m2 < 0 ? -m2 : m2, c = m3 < 0 ? -m3 : m3;
        const int sines = (m1 < 0) + (m2 < 0) + (m3 < 0);
        return (a + b == c || b + c == a || a + c == b) && sines % 2 == odd;
    }
};

// The mean over the sphere of Y_a Y_b Y_c or, if their degrees have an odd sum, of
// û·(∇Y_a × ∇Y_b) Y_c. It is scaled so that each path keeps a unit variance.
struct Gaunt {
    Real table[16][16][16];

    Gaunt() {
        constexpr int n = 10;  // Fejér's quadrature on n × n points is exact for them
        double mean[16 * 16 * 16] = {}, squares[4][4][16] = {};
        for (int point = 0; point < n * n; ++point) {
            const double polar = M_PI * (point / n + 0.5) / n, angle = 2 * M_PI * (point % n) / n;
            double weight = 1;
            for (int j = 1; j <= n / 2; ++j) weight -= 2 * cos(2 * j * polar) / (4 * j * j - 1);
            Wide y[16] = {{1, 0}},
                 turned[16] = {};  // with slopes by the polar angle, and the other
            fill(y, {polar, 1}, {angle, 0});
            fill(turned, {polar, 0}, {angle, 1 / sin(polar)});
            for_all([&](int i, int a, int b, int c) {
                const bool odd = (degree_of(a) + degree_of(b) + degree_of(c)) % 2;
                const double cross =
                    y[a].tangent * turned[b].tangent - turned[a].tangent * y[b].tangent;
                mean[i] += weight * (odd ? cross : y[a].value * y[b].value) * y[c].value;
            });
        }
        const auto path = [&](int a, int b) { return squares[degree_of(a)][degree_of(b)]; };
        for_all([&](int i, int a, int b, int c) { path(a, b)[c] += mean[i] * mean[i]; });
        for_all(
            [&](int i, int a, int b, int c) { table[a][b][c] = mean[i] / sqrt(path(a, b)[c]); });
    }

    static void fill(Wide (&y)[16], Wide polar, Wide angle) {
        harmonics<most_degree, double>(sin(polar) * cos(angle), sin(polar) * sin(angle), cos(polar),
                                       [&](int a, Wide found) { y[a] = found; });
    }
    template <class Use> static void for_all(const Use& use) {
        for (int i = 0; i < 16 * 16 * 16; ++i) use(i, i / 256, i / 16 % 16, i % 16);
    }
};

inline const Gaunt& gaunt() {
    static const Gaunt made;
    return made;
}
