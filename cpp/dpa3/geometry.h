// From edge vectors to switches, directions and bases, and back: geometry.py.

constexpr double sigma = 0.3, softening = 1e-6;

// The functions of r are templates. Called with r + ε, they give their own derivatives.

template <class T> T fade(T r, double start, double end, bool exponential) {
    if (exponential) return exp(exp((r - start) * (20 / start)) * -1.0);
    if (value(r) <= start) return T{} + 1.0;
    if (value(r) >= end) return T{};
    const T u = (r - start) * (1 / (end - start)), v = 1.0 - u;
    return v * v * v * (u * (u * 6.0 + 3.0) + 1.0);
}

template <class T> struct Radial {
    T s, t, w, u;  // as in EdgeShape, but w and u still have to be multiplied by the edge vector

    Radial(T r, const DPA3Settings& m, bool close) {
        const T over_r = inverse(r);
        s = fade(r, m.switch_start, m.cutoff, m.exponential_switch);
        t = close ? fade(r, m.angle_switch_start, m.angle_cutoff, m.exponential_switch) : T{};
        w = s * s * over_r * (1 / sqrt(m.edge_norm));
        if (m.inverse_direction) w = w * over_r * (1 / sigma);
        u = close ? inverse(r + softening) : T{};
    }
};

// Calls use(index, value) for each radial basis function.
template <class T, class Use>
INLINE void radial_basis(T r, T s, const DPA3Settings& m, const Use& use) {
    if (m.radial_basis == m.distance) return use(0, r);
    if (m.radial_basis == m.inverse) return use(0, s * inverse(r) * (1 / sigma));
    const T angle = r * (M_PI / m.cutoff), twice_cosine = cos(angle) * 2.0;
    T before{}, current = sin(angle) * inverse(r) * m.cutoff;
    for (Index n = 0; n < m.radial_functions; ++n) {
        use(n, current);
        before = std::exchange(current, twice_cosine * current - before);
    }
}

// Calls use(index, value) for the Chebyshev polynomials T_1 to T_count.
template <class T, class Use> INLINE void chebyshev(T cosine, Index count, const Use& use) {
    T before = T{} + Real(1), current = cosine;
    for (Index n = 0; n < count; ++n) {
        use(n, current);
        before = std::exchange(current, (cosine + cosine) * current - before);
    }
}

// Fills an atom's edge shapes, and `worker.radial` with its radial basis.
inline void measure_edges(const State& s, const Worker& worker, const Atom& atom) {
    const Matrix radial = worker.radial;
    radial.clear(atom.edges);
    for (Index k = 0; k < atom.edges; ++k) {
        // The training pass moves each vector along the loss's gradient by that vector's force.
        const double* given = edge_row(s.call.vectors, atom.edge + k);
        const double* along = edge_row(s.call.gradient, atom.edge + k);
        Pass<double> d[3];
        for (int x = 0; x < 3; ++x) d[x] = make(given[x], training ? along[x] : 0.0);
        const Pass<double> r = sqrt(dot(d, d));
        const Radial f(r, s.model, k < atom.width);
        EdgeShape& shape = s.shapes[atom.edge + k];
        shape.s = narrow(f.s);
        shape.t = narrow(f.t);
        for (int x = 0; x < 3; ++x) {
            shape.w[x] = narrow(f.w * d[x]);
            shape.u[x] = narrow(f.u * d[x]);
        }
        radial_basis(r, f.s, s.model, [&](Index n, auto b) { radial.set_one(k, n, narrow(b)); });
    }
}

// dE/d(edge vector), from the derivatives by the edge's shape and by its radial basis.
inline void write_gradient(const State& s, const Atom& atom, Matrix dradial) {
    for (Index k = 0; k < atom.edges; ++k) {
        const double* d = edge_row(s.call.vectors, atom.edge + k);
        const EdgeShape& shape = s.dshapes[atom.edge + k];
        const Wide r{sqrt(dot(d, d)), 1};
        const Radial f(r, s.model, k < atom.width);
        double dr = f.s.tangent * value(shape.s) + f.t.tangent * value(shape.t);
        for (int x = 0; x < 3; ++x) {
            dr += (f.w.tangent * value(shape.w[x]) + f.u.tangent * value(shape.u[x])) * d[x];
        }
        radial_basis(r, f.s, s.model,
                     [&](Index n, Wide b) { dr += b.tangent * value(dradial.get_one(k, n)); });
        double* out = edge_row(s.call.gradient, atom.edge + k);
        for (int x = 0; x < 3; ++x) {
            out[x] =
                dr / r.value * d[x] + f.w.value * value(shape.w[x]) + f.u.value * value(shape.u[x]);
        }
    }
}
