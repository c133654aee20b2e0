// The activation φ and its slope, over a matrix.
//
// A sigmoid is a long chain of steps that each wait for the last. So a small tile of vectors goes
// through it side by side, which keeps the processor busy.
#pragma once
#include "numbers.h"

// Keeps the compiler from sorting the chains back into one after the other.
INLINE void in_step([[maybe_unused]] Vec& x) {
#if defined(__AVX2__)
    asm volatile("" : "+v"(x));
#endif
}

// 2^f for |f| <= 1/2, to rounding: a minimax fit in single precision, Taylor's series in double.
template <int n> INLINE void two_to_fraction(const Vec (&f)[n], Vec (&sum)[n]) {
    constexpr Real fit[] = {
        1, 0.693146978f, 0.240222421f, 0.0555073375f, 0.00967151297f, 0.00132647274f};
    UNROLLED(i, n) sum[i] = splat(single ? fit[5] : 1);
#pragma GCC unroll 13
    for (int power = single ? 5 : 13; power > 0; --power) {
        UNROLLED(i, n) {
            sum[i] =
                single ? fit[power - 1] + sum[i] * f[i] : 1 + sum[i] * (f[i] * Real(M_LN2 / power));
            in_step(sum[i]);
        }
    }
}

// x becomes 2^x.
template <int n> INLINE void two_to(Vec (&x)[n]) {
    Vec f[n], power[n];
#if defined(__AVX512F__)
    if constexpr (single) {
        UNROLLED(i, n) {
            f[i] = Vec(_mm512_reduce_ps(__m512(x[i]), 0));
            in_step(f[i]);
        }
        two_to_fraction(f, power);
        // With a full mask, because the plain form draws a false warning from GCC 12.
        UNROLLED(i, n)
        x[i] = Vec(_mm512_maskz_scalef_ps(-1, __m512(power[i]), __m512(x[i] - f[i])));
        return;
    }
#endif
    constexpr int mantissa = single ? 23 : 52;
    constexpr Real limit = single ? 120 : 1000, rounder = Real(3ull << (mantissa - 1));
    UNROLLED(i, n) {
        f[i] = select(x[i] < limit, x[i], splat(limit));
        f[i] = select(f[i] > -limit, f[i], splat(-limit));
        x[i] = f[i] + rounder;  // its low bits are now the nearest whole number
        f[i] -= x[i] - rounder;
    }
    two_to_fraction(f, power);
    typedef std::conditional_t<single, std::uint32_t, std::uint64_t> Word;
    typedef Word Bits __attribute__((vector_size(vector_bytes)));
    UNROLLED(i, n) x[i] = Vec(Bits(power[i]) + (Bits(x[i]) << mantissa));
}

template <int n> INLINE void sigmoid(const Lanes (&x)[n], Lanes (&out)[n]) {
    Vec s[n];
    UNROLLED(i, n) s[i] = value(x[i]) * Real(-M_LOG2E);
    two_to(s);
    UNROLLED(i, n) {
        s[i] = 1 / (1 + s[i]);
        in_step(s[i]);
    }
    UNROLLED(i, n) out[i] = make(s[i], (s[i] - s[i] * s[i]) * tangent(x[i]));
}

struct Activated {
    Lanes y, slope;  // φ and φ′. With dual numbers, φ″ is in the slope's tangent.
};

INLINE Activated silu(Lanes z, Lanes sigmoid) {
    const Lanes y = z * sigmoid;
    return {y, sigmoid + y * (Real(1) - sigmoid)};
}

// For a tile that reaches the tanh. As tanh(x) = 2 sigmoid(2x) − 1, one sigmoid serves both parts.
template <int n>
NOINLINE void with_tail(const ActivationSpec& spec, const Lanes (&z)[n], Activated (&out)[n]) {
    constexpr Real one = 1, two = 2;
    const Real threshold = spec.threshold, slope = spec.slope, shift = spec.shift;
    Lanes s[n];
    UNROLLED(i, n) s[i] = select(value(z[i]) >= threshold, (z[i] - shift) * (two * slope), z[i]);
    sigmoid(s, s);
    UNROLLED(i, n) {
        const Mask tail = value(z[i]) >= threshold;
        const Lanes tanh = s[i] * two - one;
        const Activated below = silu(z[i], s[i]);
        out[i] = {select(tail, tanh + Real(spec.offset), below.y),
                  select(tail, (one - tanh * tanh) * slope, below.slope)};
    }
}

// Whole tiles of `down` rows by `across` vectors, from `row` on. Returns the first row left over.
template <int down, int across, class At, class Use>
INLINE Index activate_tiles(const ActivationSpec& spec, Index row, Index rows, Index width,
                            const At& z_at, const Use& use) {
    constexpr int n = down * across;
    const Real threshold = spec.threshold;
    for (; row + down <= rows; row += down) {
        for (Index c = 0; c < width; c += across * lanes) {
            Lanes z[n], s[n];
            Activated phi[n];
            UNROLLED(i, n) z[i] = z_at(row + i / across, c + i % across * lanes);
            Vec largest = value(z[0]);
            UNROLLED(i, n) largest = largest > value(z[i]) ? largest : value(z[i]);
            if (__builtin_expect(any_at_least(largest, threshold), false)) {
                Activated in_memory[n];  // copies, so that the usual case stays in registers
                UNROLLED(i, n) s[i] = z[i];
                with_tail(spec, s, in_memory);
                UNROLLED(i, n) phi[i] = in_memory[i];
            } else {
                Lanes sigmoids[n];
                sigmoid(z, sigmoids);
                UNROLLED(i, n) phi[i] = silu(z[i], sigmoids[i]);
            }
            UNROLLED(i, n) use(row + i / across, c + i % across * lanes, phi[i]);
        }
    }
    return row;
}

// Calls use(row, column, φ(z_at(row, column))) all over a matrix.
template <class At, class Use> INLINE void activate(const ActivationSpec& spec, Index rows,
                                                    Index width, const At z_at, const Use use) {
    Index row = 0;
    if (width % (4 * lanes) == 0)
        row = activate_tiles<1, 4>(spec, row, rows, width, z_at, use);
    else if (width % (3 * lanes) == 0)
        row = activate_tiles<1, 3>(spec, row, rows, width, z_at, use);
    else if (width % (2 * lanes) == 0)
        row = activate_tiles<2, 2>(spec, row, rows, width, z_at, use);
    activate_tiles<1, 1>(spec, row, rows, width, z_at, use);
}
