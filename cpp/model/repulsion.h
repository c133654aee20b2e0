// Crowded atoms and close contacts: minidp/models/terms/repulsion.py, with its derivatives.
#pragma once
#include <algorithm>
#include <cmath>
#include <vector>

#include "core/interface.h"

struct Repulsion {  // minidp/native/binding.py mirrors it field by field
    Index kinds;
    double cutoff;
    const double* charges;
    const double* contact_distances;  // (kinds, kinds), or null if the model has no repulsion
    const double* crowding;           // (kinds, 2): a radius, and 1 over the most density
};

namespace {

struct EdgeList {
    const Index *offsets, *neighbors;
    const double* vectors;
};

struct Sloped {
    double value, slope;
};

inline double inner(const double* a, const double* b) {
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}
inline double cube(double x) { return x * x * x; }

inline Sloped zbl(double r, double z1, double z2) {
    constexpr double coulomb = 14.399645351950548;
    constexpr double terms[4][2] = {
        {0.18175, 3.19980}, {0.50986, 0.94229}, {0.28022, 0.40290}, {0.02817, 0.20162}};
    const double rate = (std::pow(z1, 0.23) + std::pow(z2, 0.23)) / 0.46850;
    Sloped sum{};
    for (const auto [weight, decay] : terms) {
        const double term = coulomb * z1 * z2 / r * weight * std::exp(-decay * rate * r);
        sum.value += term, sum.slope -= term * (1 / r + decay * rate);
    }
    return sum;
}

// The size that the network sees: x at 1, then levelling off.
inline Sloped shown(double x, double blind_below) {
    const double u = std::max(0.0, (x - blind_below) / (1 - blind_below));
    return {1 - (1 - blind_below) * (0.5 - cube(u) * u * (2.5 - 3 * u + u * u)),
            cube(u) * (10 - 15 * u + 6 * u * u)};
}

struct Contact {
    Index owner, edge;
    double d[3], r;                 // the vector before this stretch
    double energy, slope;           // half of the pair's repulsion, and its derivative by r
    double stretch, stretch_slope;  // the network is shown d × stretch

    Contact(Index owner, Index edge, const double* vector, double limit, double z1, double z2)
        : owner(owner), edge(edge), d{vector[0], vector[1], vector[2]}, r(std::sqrt(inner(d, d))) {
        constexpr double blind_below = 0.8, full_below = 0.5;
        const double v = std::max(0.0, (r / limit - full_below) / (1 - full_below));
        const double on = cube(1 - v) * (1 + v * (3 + 6 * v));
        const double on_slope = -30 * std::pow(v * (1 - v), 2) / (limit * (1 - full_below));
        const Sloped pair = zbl(r, z1, z2), size = shown(r / limit, blind_below);
        energy = pair.value * on / 2, slope = (pair.slope * on + pair.value * on_slope) / 2;
        stretch = size.value * limit / r, stretch_slope = (size.slope - stretch) / r;
    }

    // From the network's gradient by the shown vector, to the whole energy's by `d`.
    // Both are over `scale`.
    void correct(double* g, double scale) const {
        const double along = slope / scale + stretch_slope * inner(d, g);
        for (int x = 0; x < 3; ++x) g[x] = stretch * g[x] + along * d[x] / r;
    }
};

// Calls use(owner, edge, its contact distance). `sorted` says that each atom's edges come shortest
// first.
template <class Use> void for_contacts(Index atoms, const Index* types, const EdgeList edges,
                                       bool sorted, const Repulsion& model, const Use& use) {
    for (Index i = 0; i < atoms; ++i) {
        const double* own = model.contact_distances + types[i] * model.kinds;
        const double longest = *std::max_element(own, own + model.kinds);
        for (Index e = edges.offsets[i]; e < edges.offsets[i + 1]; ++e) {
            const double square = inner(edges.vectors + 3 * e, edges.vectors + 3 * e);
            if (square >= longest * longest && sorted) break;
            if (square >= longest * longest) continue;
            const double limit = own[types[edges.neighbors[e]]];
            if (square < limit * limit) use(i, e, limit);
        }
    }
}

// Calls use(atom, its density over the most) for each atom where that is above 1.
template <class Use> void for_crowds(Index atoms, const Index* types, const EdgeList edges,
                                     const Repulsion& model, const Use& use) {
    const double over_cutoff = 1 / cube(model.cutoff * model.cutoff);
    for (Index i = 0; i < atoms; ++i) {
        const double* own = model.crowding + 2 * types[i];
        double density = 0;
        for (Index e = edges.offsets[i]; own[1] && e < edges.offsets[i + 1]; ++e) {
            const double sixth = cube(inner(edges.vectors + 3 * e, edges.vectors + 3 * e));
            const double bond = own[0] + model.crowding[2 * types[edges.neighbors[e]]];
            density += cube(bond * bond * std::max(0.0, 1 - sixth * over_cutoff)) / sixth;
        }
        if (density * own[1] > 1) use(i, density * own[1]);
    }
}

// An atom whose edges are all stretched alike, and the work of the squeeze that is thus hidden.
struct Crowd {
    Index owner, first;     // its first edge
    std::vector<double> d;  // the real vectors
    double stretch, energy = 0;

    Crowd(Index atom, double excess, const Index* types, const EdgeList edges, const Repulsion& m)
        : owner(atom),
          first(edges.offsets[atom]),
          d(edges.vectors + 3 * first, edges.vectors + 3 * edges.offsets[atom + 1]) {
        constexpr double blind_below = 0.94;
        const double x = std::pow(excess, -1.0 / 6), *own = m.crowding + 2 * types[atom];
        const Sloped size = shown(x, blind_below);
        stretch = size.value / x;
        const double by_density = (stretch - size.slope) / (6 * excess) * own[1];
        for (std::size_t k = 0; k < d.size() / 3; ++k) {
            const Index other = types[edges.neighbors[first + k]];
            const auto faded = [&](Sloped f, double r) {
                const double t = std::pow(r / m.cutoff, 6), left = std::max(0.0, 1 - t);
                return Sloped{f.value * cube(left),
                              (f.slope * left - 18 * f.value * t / r) * left * left};
            };
            const auto pair = [&](double r) {
                return faded(zbl(r, m.charges[types[atom]], m.charges[other]), r);
            };
            const double r = std::sqrt(inner(&d[3 * k], &d[3 * k]));
            const double share = std::pow((own[0] + m.crowding[2 * other]) / r, 6);
            const Sloped real = pair(r), seen = pair(stretch * r);
            energy += (real.value - seen.value) / 2, by_stretch -= seen.slope * r / 2;
            slopes.push_back({(real.slope - stretch * seen.slope) / (2 * r),
                              by_density * faded({share, -6 * share / r}, r).slope / r});
        }
    }

    // As Contact's, for all its edges.
    void correct(double* g, double scale) const {
        double total = by_stretch / scale;
        for (std::size_t k = 0; k < d.size(); ++k) total += g[k] * d[k];
        for (std::size_t k = 0; k < d.size(); ++k) {
            const Slopes by = slopes[k / 3];
            g[k] = stretch * g[k] + (by.energy / scale + total * by.stretch) * d[k];
        }
    }

  private:
    struct Slopes {  // by an edge's length, over that length
        double energy, stretch;
    };
    std::vector<Slopes> slopes;
    double by_stretch = 0;  // of `energy`
};

}  // namespace
