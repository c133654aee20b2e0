// Edges shorter than their contact distance: minidp/models/terms/repulsion.py, with its
// derivatives.
#pragma once
#include <algorithm>
#include <cmath>

#include "core/interface.h"

namespace {

struct EdgeList {
    const Index *offsets, *neighbors;
    const double* vectors;
};

struct Contact {
    Index owner, edge;
    double d[3], r;                 // the real vector
    double energy, slope;           // half of the pair's repulsion, and its derivative by r
    double stretch, stretch_slope;  // the network is shown d × stretch

    Contact(Index owner, Index edge, const double* vector, double limit, double z1, double z2)
        : owner(owner),
          edge(edge),
          d{vector[0], vector[1], vector[2]},
          r(std::hypot(d[0], d[1], d[2])) {
        constexpr double blind_below = 0.8, full_below = 0.5, coulomb = 14.399645351950548;
        constexpr double terms[4][2] = {
            {0.18175, 3.19980}, {0.50986, 0.94229}, {0.28022, 0.40290}, {0.02817, 0.20162}};
        const double rate = (std::pow(z1, 0.23) + std::pow(z2, 0.23)) / 0.46850;
        double zbl = 0, zbl_slope = 0;
        for (const auto [weight, decay] : terms) {
            const double term = coulomb * z1 * z2 / r * weight * std::exp(-decay * rate * r);
            zbl += term, zbl_slope -= term * (1 / r + decay * rate);
        }
        const auto ramp = [&](double start) {
            return std::max(0.0, (r / limit - start) / (1 - start));
        };
        const double v = ramp(full_below), on = std::pow(1 - v, 3) * (1 + v * (3 + 6 * v));
        const double on_slope = -30 * std::pow(v * (1 - v), 2) / (limit * (1 - full_below));
        energy = zbl * on / 2, slope = (zbl_slope * on + zbl * on_slope) / 2;

        const double u = ramp(blind_below);
        const double shown = 1 - (1 - blind_below) * (0.5 - std::pow(u, 4) * (2.5 - 3 * u + u * u));
        stretch = shown * limit / r;
        stretch_slope = (std::pow(u, 3) * (10 - 15 * u + 6 * u * u) - stretch) / r;
    }

    // From the network's gradient by the shown vector, to the whole energy's by the real one.
    // Both are over `scale`.
    void correct(double* g, double scale) const {
        const double along =
            slope / scale + stretch_slope * (d[0] * g[0] + d[1] * g[1] + d[2] * g[2]);
        for (int x = 0; x < 3; ++x) g[x] = stretch * g[x] + along * d[x] / r;
    }
};

// Calls use(owner, edge, its contact distance). `limits` has an entry for each pair of types.
// `sorted` says that each atom's edges come shortest first.
template <class Use> void for_contacts(Index atoms, const Index* types, const EdgeList edges,
                                       bool sorted, Index kinds, const double* limits,
                                       const Use& use) {
    for (Index i = 0; i < atoms; ++i) {
        const double* own = limits + types[i] * kinds;
        const double longest = *std::max_element(own, own + kinds);
        for (Index e = edges.offsets[i]; e < edges.offsets[i + 1]; ++e) {
            const double* d = edges.vectors + 3 * e;
            const double square = d[0] * d[0] + d[1] * d[1] + d[2] * d[2];
            if (square >= longest * longest && sorted) break;
            if (square >= longest * longest) continue;
            const double limit = own[types[edges.neighbors[e]]];
            if (square < limit * limit) use(i, e, limit);
        }
    }
}

}  // namespace
