// What a model adds around its family's force pass: the repulsion, the element energies, and the
// sums that give forces and virials. `Potential.evaluate` is its twin in PyTorch.
#pragma once
#include <vector>

#include "repulsion.h"

struct Terms {  // minidp/native/binding.py mirrors it field by field
    int (*force_pass)(Call*);
    double energy_scale;
    const double* element_energies;
    Repulsion repulsion;
};

namespace {

inline EdgeList edges_in(const Call& call) {
    return {static_cast<const Index*>(call.edge_offsets.data),
            static_cast<const Index*>(call.neighbors.data),
            static_cast<const double*>(call.vectors.data)};
}

// Leaves each atom's whole energy in `energies`, and the gradient over `energy_scale` in
// `gradient`. It changes the repelled atoms' vectors for the network, and then puts them back.
// Each atom's repulsion is added to `repulsions`, if that is given.
inline int whole_pass(Call& call, const Terms& terms, bool sorted, double* repulsions = nullptr) {
    const auto doubles = [](const Array& array) { return static_cast<double*>(array.data); };
    double *vectors = doubles(call.vectors), *energies = doubles(call.energies);
    const Index atoms = call.energies.rows, *types = static_cast<const Index*>(call.types.data);
    const EdgeList edges = edges_in(call);

    const Repulsion& model = terms.repulsion;
    std::vector<Crowd> crowds;
    std::vector<Contact> contacts;
    if (model.contact_distances) {
        for_crowds(atoms, types, edges, model, [&](Index i, double excess) {
            const Crowd& c = crowds.emplace_back(i, excess, types, edges, model);
            for (std::size_t k = 0; k < c.d.size(); ++k) vectors[3 * c.first + k] *= c.stretch;
        });
        for_contacts(atoms, types, edges, sorted, model, [&](Index i, Index e, double limit) {
            const Contact& c =
                contacts.emplace_back(i, e, vectors + 3 * e, limit, model.charges[types[i]],
                                      model.charges[types[edges.neighbors[e]]]);
            for (int x = 0; x < 3; ++x) vectors[3 * e + x] *= c.stretch;
        });
    }
    const int status = terms.force_pass(&call);
    for (const Contact& c : contacts) std::copy_n(c.d, 3, vectors + 3 * c.edge);
    for (const Crowd& c : crowds) std::copy(c.d.begin(), c.d.end(), vectors + 3 * c.first);
    if (status != done) return status;

    for (Index i = 0; i < atoms; ++i)
        energies[i] = terms.energy_scale * energies[i] + terms.element_energies[types[i]];
    const auto add = [&](const auto& term, Index edge) {
        energies[term.owner] += term.energy;
        if (repulsions) repulsions[term.owner] += term.energy;
        term.correct(doubles(call.gradient) + 3 * edge, terms.energy_scale);
    };
    for (const Contact& c : contacts) add(c, c.edge);
    for (const Crowd& c : crowds) add(c, c.first);
    return done;
}

// With g = scale × gradient, these add up the edges of `atoms` atoms from `first` on. That atom's
// edges start at edges.offsets[0].

// F_i += Σ_j g_ij − Σ_j g_ji, and strain += Σ d ⊗ g
inline void add_forces(Index first, Index atoms, const EdgeList edges, const double* gradient,
                       double scale, double* forces, double* strain) {
    double outer[9] = {};
    for (Index i = 0; i < atoms; ++i) {
        double own[3] = {};
        for (Index e = edges.offsets[i]; e < edges.offsets[i + 1]; ++e) {
            double d[3], g[3];  // copies, which no store to `forces` can change
            for (int x = 0; x < 3; ++x)
                d[x] = edges.vectors[3 * e + x], g[x] = scale * gradient[3 * e + x];
            double* far = forces + 3 * edges.neighbors[e];
            for (int y = 0; y < 3; ++y) own[y] += g[y], far[y] -= g[y];
            for (int k = 0; k < 9; ++k) outer[k] += d[k / 3] * g[k % 3];
        }
        for (int y = 0; y < 3; ++y) forces[3 * (first + i) + y] += own[y];
    }
    for (int k = 0; k < 9; ++k) strain[k] += outer[k];
}

// Half of each edge's d ⊗ g goes to each of its atoms.
inline void add_atom_strain(Index first, Index atoms, const EdgeList edges, const double* gradient,
                            double scale, double* strain) {
    for (Index i = 0; i < atoms; ++i) {
        for (Index e = edges.offsets[i]; e < edges.offsets[i + 1]; ++e) {
            for (int k = 0; k < 9; ++k) {
                const double half =
                    scale * edges.vectors[3 * e + k / 3] * gradient[3 * e + k % 3] / 2;
                strain[9 * (first + i) + k] += half, strain[9 * edges.neighbors[e] + k] += half;
            }
        }
    }
}

}  // namespace
