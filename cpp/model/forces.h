// From a family's passes to a model's energies, forces and virials. minidp/potential/forces.py is
// its twin in PyTorch.
#pragma once
#include "core/settings.h"
#include "repulsion.h"

struct AddedTerms {  // minidp/native/binding.py mirrors it field by field
    // Null for a read-out that is no energy. That sees the same vectors, and has nothing added.
    const double* element_energies;
    Repulsion repulsion;
};

inline Status on_shown_vectors(Status (*pass)(Call*), Call& call,
                               const std::vector<Squeezed>& atoms) {
    for (const Squeezed& atom : atoms) atom.write_vectors(call.vectors.as<double>(), true);
    const Status status = pass(&call);
    for (const Squeezed& atom : atoms) atom.write_vectors(call.vectors.as<double>(), false);
    return status;
}

// Leaves each atom's whole energy and their gradient in `call`, and its repulsion in `repulsions`.
inline Status whole_force_pass(Call& call, const AddedTerms& terms, double* repulsions) {
    const std::vector<Squeezed> squeezed = find_squeezed(call, terms.repulsion);
    const Status status = on_shown_vectors(call.kernels->force_pass, call, squeezed);
    std::fill_n(repulsions, call.energies.rows, 0);
    if (status != done || !terms.element_energies) return status;
    double* energies = call.energies.as<double>();
    for (Index i = 0; i < call.energies.rows; ++i)
        energies[i] += terms.element_energies[call.types.as<Index>()[i]];
    for (const Squeezed& each : squeezed) {
        energies[each.atom] += each.energy;
        repulsions[each.atom] = each.energy;
        each.pull_back(call.gradient.as<double>());
    }
    return done;
}

inline Status whole_training_pass(Call& call, const AddedTerms& terms) {
    const std::vector<Squeezed> squeezed = find_squeezed(call, terms.repulsion);
    for (const Squeezed& each : squeezed) {
        if (terms.element_energies) each.push_forward(call.gradient.as<double>());
    }
    return on_shown_vectors(call.kernels->training_pass, call, squeezed);
}

// The edges of the atoms from `first` on, with the energy's gradient g by their vectors d.
struct EdgeGradients {
    Index first, atoms;
    const Index *offsets, *neighbors;  // offsets[0] is the first atom's
    const double* vectors;
    double* gradient;

    // F_i += Σ_j g_ij − Σ_j g_ji, and strain += Σ d ⊗ g
    void add_forces(double weight, double* forces, double* strain) const {
        double outer[9] = {};
        for (Index i = 0; i < atoms; ++i) {
            double own[3] = {};
            for (Index e = offsets[i]; e < offsets[i + 1]; ++e) {
                // Copies, which no store to `forces` can change.
                const double d[3] = {vectors[3 * e], vectors[3 * e + 1], vectors[3 * e + 2]};
                double g[3], *far = forces + 3 * neighbors[e];
                for (int x = 0; x < 3; ++x) g[x] = weight * gradient[3 * e + x];
                for (int x = 0; x < 3; ++x) own[x] += g[x];
                for (int x = 0; x < 3; ++x) far[x] -= g[x];
                for (int k = 0; k < 9; ++k) outer[k] += d[k / 3] * g[k % 3];
            }
            for (int x = 0; x < 3; ++x) forces[3 * (first + i) + x] += own[x];
        }
        for (int k = 0; k < 9; ++k) strain[k] += outer[k];
    }

    // Its transpose: adds a loss's gradients by the forces and the strain to that by `gradient`.
    void add_forces_backward(const double* dforces, const double* dstrain) const {
        for (Index i = 0; i < atoms; ++i) {
            for (Index e = offsets[i]; e < offsets[i + 1]; ++e) {
                for (int y = 0; y < 3; ++y) {
                    double sum = dforces[3 * (first + i) + y] - dforces[3 * neighbors[e] + y];
                    for (int x = 0; x < 3; ++x) sum += vectors[3 * e + x] * dstrain[3 * x + y];
                    gradient[3 * e + y] += sum;
                }
            }
        }
    }

    // Half of each edge's d ⊗ g goes to each of its atoms.
    void add_atom_strain(double weight, double* strain) const {
        for (Index i = 0; i < atoms; ++i) {
            for (Index e = offsets[i]; e < offsets[i + 1]; ++e) {
                for (int k = 0; k < 9; ++k) {
                    const double half =
                        weight * vectors[3 * e + k / 3] * gradient[3 * e + k % 3] / 2;
                    strain[9 * (first + i) + k] += half;
                    strain[9 * neighbors[e] + k] += half;
                }
            }
        }
    }
};
