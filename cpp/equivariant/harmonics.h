// Real spherical harmonics, and the coefficients that couple them: harmonics.py.
constexpr int most_degree = 3, most_node_degree = 2;
constexpr int components(int degree) { return (degree + 1) * (degree + 1); }
constexpr int degree_of(int component) {
    return (component > 0) + (component > 3) + (component > 8);
}

#define UNROLLED(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); ++i)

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

constexpr bool degrees_couple(int l1, int l2, int l3) {
    return l1 - l2 <= l3 && l2 - l1 <= l3 && l3 <= l1 + l2 && (l1 + l2 + l3) % 2 == 0;
}

// Y_lm goes as cos(mφ), or as sin(|m|φ) if m < 0. Only these three have a mean that is not zero.
constexpr bool orders_couple(int m1, int m2, int m3) {
    const int a = m1 < 0 ? -m1 : m1, b = m2 < 0 ? -m2 : m2, c = m3 < 0 ? -m3 : m3;
    return (a + b == c || b + c == a || a + c == b) && ((m1 < 0) + (m2 < 0) + (m3 < 0)) % 2 == 0;
}

// The mean of Y_a Y_b Y_c over the sphere, scaled so that each path keeps a unit variance.
struct Gaunt {
    Real table[16][16][16];

    Gaunt() {
        constexpr int n = 10;  // Fejér's quadrature on n × n points is exact for them
        double mean[16 * 16 * 16] = {}, squares[4][4][16] = {};
        for (int point = 0; point < n * n; ++point) {
            const double polar = M_PI * (point / n + 0.5) / n, angle = 2 * M_PI * (point % n) / n;
            double weight = 1, y[16] = {1};
            for (int j = 1; j <= n / 2; ++j) weight -= 2 * cos(2 * j * polar) / (4 * j * j - 1);
            harmonics<most_degree, double>(sin(polar) * cos(angle), sin(polar) * sin(angle),
                                           cos(polar), [&](int a, double value) { y[a] = value; });
            for_all([&](int i, int a, int b, int c) { mean[i] += weight * y[a] * y[b] * y[c]; });
        }
        const auto path = [&](int a, int b) { return squares[degree_of(a)][degree_of(b)]; };
        for_all([&](int i, int a, int b, int c) { path(a, b)[c] += mean[i] * mean[i]; });
        for_all(
            [&](int i, int a, int b, int c) { table[a][b][c] = mean[i] / sqrt(path(a, b)[c]); });
    }

    template <class Use> static void for_all(const Use& use) {
        for (int i = 0; i < 16 * 16 * 16; ++i) use(i, i / 256, i / 16 % 16, i % 16);
    }
};

inline const Gaunt& gaunt() {
    static const Gaunt made;
    return made;
}
