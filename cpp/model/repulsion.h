// Crowded atoms and close contacts: minidp/models/terms/repulsion.py. Dual numbers give the slopes.
#pragma once
#include <algorithm>
#include <vector>

#include "core/dual.h"

struct Repulsion {  // minidp/native/binding.py mirrors it field by field
    Index kinds;
    double cutoff;
    const double* charges;
    const double* contact_distances;  // (kinds, kinds), or null if the model has no repulsion
    const double* crowding;           // (kinds, 2): a radius, and 1 over the most density
};

template <class T> T cube(T x) { return x * x * x; }
template <class T> T positive_part(T x) { return value(x) > 0 ? x : T{}; }

inline Wide zbl(Wide r, double z1, double z2) {
    constexpr double coulomb = 14.399645351950548;
    constexpr double terms[4][2] = {
        {0.18175, 3.19980}, {0.50986, 0.94229}, {0.28022, 0.40290}, {0.02817, 0.20162}};
    const Wide x = r * ((std::pow(z1, 0.23) + std::pow(z2, 0.23)) / 0.46850);
    Wide screening{};
    for (const auto [weight, rate] : terms) screening += exp(x * -rate) * weight;
    return screening * inverse(r) * (coulomb * z1 * z2);
}

// These two take a length's sixth power.
template <class T> T fade(T sixth, double cutoff) {
    return cube(positive_part(1.0 - sixth * (1 / cube(cutoff * cutoff))));
}
template <class T> T density_share(T sixth, double bond, double cutoff) {
    return fade(sixth, cutoff) * inverse(sixth) * cube(bond * bond);
}

// Up to the size that the network sees: x at 1, then levelling off.
inline Wide stretch(Wide x, double blind_below) {
    const Wide u = positive_part((x - blind_below) * (1 / (1 - blind_below)));
    return (1.0 - (0.5 - cube(u) * u * (2.5 - u * 3.0 + u * u)) * (1 - blind_below)) * inverse(x);
}

// An atom that feels the repulsion. The network is shown each of its vectors d times a factor,
// which depends on that edge's length r and on `crowd`, the stretch that they all share.
class Squeezed {
  public:
    const Index atom, first;  // the second is its first edge
    double energy = 0;

    Squeezed(const Call& call, const Repulsion& m, Index atom, double excess)
        : atom(atom), first(call.edge_offsets.as<Index>()[atom]) {
        const Index *types = call.types.as<Index>(), own = types[atom];
        const double spacing = std::pow(std::max(excess, 1.0), -1.0 / 6);
        const Wide crowd =
            excess > 1 ? stretch({spacing, -spacing / (6 * excess)}, 0.94) : Wide{1, 0};
        for (Index e = first; e < call.edge_offsets.as<Index>()[atom + 1]; ++e) {
            const Index other = types[call.neighbors.as<Index>()[e]];
            const double* d = call.vectors.as<double>() + 3 * e;
            const double r = sqrt(dot(d, d)), contact = m.contact_distances[own * m.kinds + other];
            Edge& edge = edges.emplace_back(Edge{{d[0], d[1], d[2]}, r});
            if (excess <= 1 && r >= contact) continue;

            const auto factor_and_energy = [&](Wide r, Wide crowd) {
                const Wide seen = crowd * r;
                const Wide x = seen.value < contact ? seen * (1 / contact) : Wide{1, 0};
                const Wide v = positive_part(x * 2.0 - 1.0);
                const Wide on = cube(1.0 - v) * (1.0 + v * (3.0 + v * 6.0));
                const auto pair = [&](Wide r) { return zbl(r, m.charges[own], m.charges[other]); };
                const Wide both = pair(r) * fade(cube(r * r), m.cutoff) +
                                  pair(seen) * (on - fade(cube(seen * seen), m.cutoff));
                return std::pair(crowd * stretch(x, 0.8), both * 0.5);
            };
            const Wide moving{r, 1};
            const auto [factor, share] = factor_and_energy(moving, {crowd.value, 0});
            const auto [crowded_factor, crowded_share] =
                factor_and_energy({r, 0}, {crowd.value, 1});
            const double bond = m.crowding[2 * own] + m.crowding[2 * other];
            const Wide density = density_share(cube(moving * moving), bond, m.cutoff);
            edge.factor = factor;
            edge.factor_by_crowd = crowded_factor.tangent;
            edge.energy_by_r = share.tangent;
            edge.crowd_by_r = crowd.tangent * m.crowding[2 * own + 1] * density.tangent;
            energy += share.value;
            energy_by_crowd += crowded_share.tangent;
        }
    }

    // Each of these changes its own rows of an (edges, 3) array.

    void write_vectors(double* all, bool shown) const {
        for_rows(all, [&](const Edge& e, double* d) {
            for (int x = 0; x < 3; ++x) d[x] = shown ? e.d[x] * e.factor.value : e.d[x];
        });
    }

    // From the network's gradient by the shown vectors, to the whole energy's by the real ones.
    void pull_back(double* all) const {
        double by_crowd = energy_by_crowd;
        for_rows(all,
                 [&](const Edge& e, double* g) { by_crowd += e.factor_by_crowd * dot(g, e.d); });
        for_rows(all, [&](const Edge& e, double* g) {
            const double by_r =
                e.factor.tangent * dot(g, e.d) + e.energy_by_r + by_crowd * e.crowd_by_r;
            for (int x = 0; x < 3; ++x) g[x] = e.factor.value * g[x] + by_r * e.d[x] / e.r;
        });
    }

    // Its transpose, for training: from a move of the real vectors to that of the shown ones.
    void push_forward(double* all) const {
        double crowd = 0;
        for_rows(all, [&](const Edge& e, double* v) { crowd += e.crowd_by_r * dot(v, e.d) / e.r; });
        for_rows(all, [&](const Edge& e, double* v) {
            const double factor = e.factor.tangent * dot(v, e.d) / e.r + e.factor_by_crowd * crowd;
            for (int x = 0; x < 3; ++x) v[x] = e.factor.value * v[x] + factor * e.d[x];
        });
    }

  private:
    struct Edge {
        double d[3], r;
        Wide factor{1, 0};  // with its slope by r
        double factor_by_crowd = 0, energy_by_r = 0, crowd_by_r = 0;
    };
    std::vector<Edge> edges;
    double energy_by_crowd = 0;

    template <class Use> void for_rows(double* all, const Use& use) const {
        for (std::size_t k = 0; k < edges.size(); ++k) use(edges[k], all + 3 * (first + k));
    }
};

// In ordinary geometries there are none, and the repulsion costs only this check.
inline std::vector<Squeezed> find_squeezed(const Call& call, const Repulsion m) {
    std::vector<Squeezed> found;
    const Index *types = call.types.as<Index>(), *offsets = call.edge_offsets.as<Index>();
    for (Index i = 0; m.contact_distances && i < call.edge_offsets.rows - 1; ++i) {
        const double *own = m.crowding + 2 * types[i],
                     *contacts = m.contact_distances + types[i] * m.kinds;
        double density = 0;
        bool touching = false;
        for (Index e = offsets[i]; e < offsets[i + 1]; ++e) {
            const Index other = types[call.neighbors.as<Index>()[e]];
            const double *d = call.vectors.as<double>() + 3 * e, square = dot(d, d);
            density += density_share(cube(square), own[0] + m.crowding[2 * other], m.cutoff);
            touching |= square < contacts[other] * contacts[other];
        }
        if (touching || density * own[1] > 1) found.emplace_back(call, m, i, density * own[1]);
    }
    return found;
}
