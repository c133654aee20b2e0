// Numbers: vectors of lanes, plain or dual.
//
// The build defines MINIDP_REAL, and its flags set the vector width. The including file defines
// `training`. The force pass computes with plain numbers; the training pass runs the very same code
// with dual numbers, which carry a tangent beside each value.
#pragma once

#define UNROLLED(i, count) _Pragma("GCC unroll 64") for (int i = 0; i < (count); ++i)

#if defined(__AVX512F__)
constexpr int vector_bytes = 64;
#elif defined(__AVX2__)
constexpr int vector_bytes = 32;
#else
constexpr int vector_bytes = 16;
#endif

using Real = MINIDP_REAL;
typedef Real Vec __attribute__((vector_size(vector_bytes)));
using Mask = decltype(Vec{} < Vec{});
constexpr Index lanes = vector_bytes / sizeof(Real);
constexpr bool single = sizeof(Real) == 4;

constexpr Index padded(Index width) { return (width + lanes - 1) / lanes * lanes; }
INLINE Vec& vec(Real* aligned) { return *reinterpret_cast<Vec*>(aligned); }
INLINE Vec vec(const Real* aligned) { return *reinterpret_cast<const Vec*>(aligned); }
INLINE Vec splat(Real x) { return x - Vec{}; }

// This pass's kind of T.
template <class T> using Pass = std::conditional_t<training, Dual<T>, T>;
using Number = Pass<Real>;
using Lanes = Pass<Vec>;

template <class T> INLINE Pass<T> make(T value, [[maybe_unused]] T tangent) {
    if constexpr (training)
        return {value, tangent};
    else
        return value;
}
INLINE Number narrow(Pass<double> x) { return make<Real>(Real(value(x)), Real(tangent(x))); }

// ---- Across lanes

template <class T, int bytes> struct Part {
    typedef T Type __attribute__((vector_size(bytes)));
};
template <int bytes> INLINE Real sum_halves(const void* data) {
    using Half =
        std::conditional_t<bytes == 2 * sizeof(Real), Real, typename Part<Real, bytes / 2>::Type>;
    Half halves[2];
    __builtin_memcpy(halves, data, bytes);
    const Half sum = halves[0] + halves[1];
    if constexpr (bytes == 2 * sizeof(Real))
        return sum;
    else
        return sum_halves<bytes / 2>(&sum);
}
INLINE Number sum_lanes(Lanes x) {
    const Vec v = value(x), t = tangent(x);
    return make(sum_halves<vector_bytes>(&v), sum_halves<vector_bytes>(&t));
}

// The lanes of a and b in turn, from `first` on.
template <int first, std::size_t... i> INLINE Vec zip(Vec a, Vec b, std::index_sequence<i...>) {
    return Vec{(i % 2 ? b : a)[first + i / 2]...};
}
INLINE void transpose(Vec (&x)[lanes]) {
    constexpr auto all = std::make_index_sequence<lanes>();
    UNROLLED(round, __builtin_ctz(lanes)) {
        Vec zipped[lanes];
        UNROLLED(i, lanes / 2) {
            zipped[2 * i] = zip<0>(x[i], x[i + lanes / 2], all);
            zipped[2 * i + 1] = zip<lanes / 2>(x[i], x[i + lanes / 2], all);
        }
        UNROLLED(i, lanes) x[i] = zipped[i];
    }
}

INLINE bool any_at_least(Vec x, Real limit) {
#if defined(__AVX512F__)
    if constexpr (single)
        return _mm512_cmp_ps_mask(__m512(x), __m512(splat(limit)), _CMP_GE_OQ);
    else
        return _mm512_cmp_pd_mask(__m512d(x), __m512d(splat(limit)), _CMP_GE_OQ);
#elif defined(__AVX2__)
    return _mm256_movemask_ps(__m256(x >= limit));
#else
    typedef std::int64_t Pair __attribute__((vector_size(16)));
    const Pair bits = Pair(x >= limit);
    return bits[0] | bits[1];
#endif
}

INLINE Vec select(Mask mask, Vec yes, Vec no) {
    return Vec((mask & Mask(yes)) | (~mask & Mask(no)));
}
INLINE Dual<Vec> select(Mask mask, Dual<Vec> yes, Dual<Vec> no) {
    return {select(mask, yes.value, no.value), select(mask, yes.tangent, no.tangent)};
}
