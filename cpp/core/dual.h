// Dual numbers: value + ε tangent, with ε² = 0.
#pragma once
#include <cmath>

#include "interface.h"

template <class T> struct Dual {
    T value, tangent;
    template <class B> INLINE void operator+=(Dual<B> b) {
        value += b.value;
        tangent += b.tangent;
    }
};
template <class T> Dual(T, T) -> Dual<T>;

#define BINARY template <class A, class B> INLINE auto
BINARY operator+(Dual<A> a, Dual<B> b) { return Dual{a.value + b.value, a.tangent + b.tangent}; }
BINARY operator-(Dual<A> a, Dual<B> b) { return Dual{a.value - b.value, a.tangent - b.tangent}; }
BINARY operator*(Dual<A> a, Dual<B> b) {
    return Dual{a.value * b.value, a.tangent * b.value + a.value * b.tangent};
}
BINARY operator+(Dual<A> a, B b) { return Dual{a.value + b, a.tangent}; }
BINARY operator+(A a, Dual<B> b) { return b + a; }
BINARY operator-(Dual<A> a, B b) { return Dual{a.value - b, a.tangent}; }
BINARY operator-(A a, Dual<B> b) { return Dual{a - b.value, -b.tangent}; }
BINARY operator*(Dual<A> a, B b) { return Dual{a.value * b, a.tangent * b}; }
BINARY operator*(A a, Dual<B> b) { return b * a; }
#undef BINARY

// sum += a b, in fused multiply-adds alone.
template <class S, class A, class B> INLINE void add_product(S& sum, A a, B b) { sum += a * b; }
template <class S, class A, class B> INLINE void add_product(Dual<S>& sum, Dual<A> a, Dual<B> b) {
    sum.value += a.value * b.value;
    sum.tangent += a.tangent * b.value;
    sum.tangent += a.value * b.tangent;
}

using std::cos, std::exp, std::sin, std::sqrt;
using Wide = Dual<double>;
INLINE double inverse(double x) { return 1 / x; }
INLINE Wide chain(double value, double slope, Wide x) { return {value, slope * x.tangent}; }
INLINE Wide inverse(Wide x) { return chain(1 / x.value, -1 / (x.value * x.value), x); }
INLINE Wide sqrt(Wide x) { return chain(sqrt(x.value), 0.5 / sqrt(x.value), x); }
INLINE Wide sin(Wide x) { return chain(sin(x.value), cos(x.value), x); }
INLINE Wide cos(Wide x) { return chain(cos(x.value), -sin(x.value), x); }
INLINE Wide exp(Wide x) {
    const double y = exp(x.value);
    return chain(y, y, x);
}

template <class T> INLINE T value(T x) { return x; }
template <class T> INLINE T value(Dual<T> x) { return x.value; }
template <class T> INLINE T tangent(T) { return T{}; }
template <class T> INLINE T tangent(Dual<T> x) { return x.tangent; }

template <class A, class B> INLINE auto dot(const A* a, const B* b) {
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}
