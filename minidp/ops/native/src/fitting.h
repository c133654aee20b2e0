// The fitting net on one thread's atoms: nn/fitting.py.
#pragma once
#include "state.h"

namespace {

// Calls link(input, output) for the columns that a layer's skip connection joins.
template <class Link> INLINE void for_skips(const Weight& matrix, const Link& link) {
    if (matrix.columns != matrix.rows && matrix.columns != 2 * matrix.rows) return;
    for (Index start = 0; start < matrix.columns; start += matrix.rows) {
        for (Index c = 0; c < matrix.rows; ++c) link(c, start + c);
    }
}

// The last node features are there already. This puts the conditions beside them.
inline void complete_fitting_input(const State& s, const Worker& worker) {
    const Index n = s.model.node_dim, extra = s.model.condition_dim;
    const Matrix x = s.fitting_x[0];
    const Real* conditions = static_cast<const Real*>(s.call.conditions.data);
    Real* descriptors = static_cast<Real*>(s.call.descriptors.data);
    for (Index i = worker.begin; i < worker.begin + worker.count; ++i) {
        for (Index c = 0; n + c < x.width; ++c)
            x.set_one(i, n + c, make<Real>(c < extra ? conditions[i * extra + c] : 0, 0));
        if (descriptors) std::copy_n(x.place(i, 0), n, descriptors + i * n);
    }
}

inline void fit(const State& s, const Worker& worker) {
    complete_fitting_input(s, worker);
    for (std::size_t l = 0; l < s.weights.fitting.size(); ++l) {
        const FittingWeights& w = s.weights.fitting[l];
        const Matrix x = worker.own(s.fitting_x[l]), y = worker.own(s.fitting_x[l + 1]);
        const Matrix z = worker.own(s.fitting_z[l]);
        affine(z, x, w.linear.matrix, w.linear.bias, worker.count);
        activate(s.model.fitting_activation, worker.count, z, [&](Index i, Index c, Activated phi) {
            y.set(i, c, phi.y * (w.gated ? w.gate[c] : splat(1)));
        });
        for (Index i = 0; i < worker.count; ++i) {
            for_skips(w.linear.matrix,
                      [&](Index in, Index out) { y.add_one(i, out, x.get_one(i, in)); });
        }
    }
    if (training) return;
    const Matrix energy = narrowed(worker.node_a, 1);
    const Linear& output = s.weights.output;
    affine(energy, worker.own(s.fitting_x.back()), output.matrix, output.bias, worker.count);
    double* energies = static_cast<double*>(s.call.energies.data) + worker.begin;
    for (Index i = 0; i < worker.count; ++i) energies[i] = value(energy.get_one(i, 0));
}

// Each layer's input is replaced by its derivative, and the first one's goes to `dnodes`.
inline void fit_backward(const State& s, const Worker& worker) {
    const Index rows = worker.count;
    const auto through = [&](const Linear& w, Matrix x, Matrix dz) {
        worker.learn.bias(w.bias, dz, rows);
        worker.learn.through(w.matrix, x, x, dz, rows, Write::replace);
    };
    // The training pass weights each atom's energy by 1 + ε dLoss/dE.
    const double* dloss = static_cast<const double*>(s.call.energies.data) + worker.begin;
    const Matrix denergy = narrowed(worker.node_a, 1);
    denergy.clear(rows);
    for (Index i = 0; i < rows; ++i) denergy.set_one(i, 0, make<Real>(1, dloss[i]));
    through(s.weights.output, worker.own(s.fitting_x.back()), denergy);

    for (Index l = Index(s.weights.fitting.size()) - 1; l >= 0; --l) {
        const FittingWeights& w = s.weights.fitting[l];
        const Matrix x = worker.own(s.fitting_x[l]), dy = worker.own(s.fitting_x[l + 1]);
        const Matrix z = worker.own(s.fitting_z[l]);
        activate(s.model.fitting_activation, rows, z, [&](Index i, Index c, Activated phi) {
            z.set(i, c, dy.get(i, c) * phi.slope * (w.gated ? w.gate[c] : splat(1)));
            if (w.gated) worker.learn.vector(w.gate, c, dy.get(i, c) * phi.y);
        });
        through(w.linear, x, z);
        for (Index i = 0; i < rows; ++i) {
            for_skips(w.linear.matrix,
                      [&](Index in, Index out) { x.add_one(i, in, dy.get_one(i, out)); });
        }
    }
    const Matrix dx = worker.own(s.fitting_x[0]), dn = worker.own(s.dnodes);
    dn.clear(rows);
    for (Index i = 0; i < rows; ++i) {
        for (Index c = 0; c < s.model.node_dim; ++c) dn.set_one(i, c, dx.get_one(i, c));
    }
}

}  // namespace
