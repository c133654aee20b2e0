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

    // F_i += Σ_j g_ij − Σ_j g_ji, and strain += Σ d ⊗ g, which no rotation can tell from its
    // transpose.
    void add_forces(double weight, double* forces, double* strain) const {
        double xx = 0, yy = 0, zz = 0, xy = 0, xz = 0, yz = 0;
        for (Index i = 0; i < atoms; ++i) {
            double own[3] = {};
            for (Index e = offsets[i]; e < offsets[i + 1]; ++e) {
                const double *d = vectors + 3 * e, *g = gradient + 3 * e;
                const double x = weight * g[0], y = weight * g[1], z = weight * g[2];
                xx += d[0] * x;
                yy += d[1] * y;
                zz += d[2] * z;
                xy += d[0] * y;
                xz += d[0] * z;
                yz += d[1] * z;
                const double pull[3] = {x, y, z};
                for (int k = 0; k < 3; ++k) own[k] += pull[k];
                for (int k = 0; k < 3; ++k) forces[3 * neighbors[e] + k] -= pull[k];
            }
            for (int k = 0; k < 3; ++k) forces[3 * (first + i) + k] += own[k];
        }
        for (const double sum : {xx, xy, xz, xy, yy, yz, xz, yz, zz}) *strain++ += sum;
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

    // Each edge's d ⊗ g goes to its owner and to its far end, with these weights.
    void add_atom_strain(double own, double far, double* strain) const {
        for (Index i = 0; i < atoms; ++i) {
            for (Index e = offsets[i]; e < offsets[i + 1]; ++e) {
                for (int k = 0; k < 9; ++k) {
                    const double outer = vectors[3 * e + k / 3] * gradient[3 * e + k % 3];
                    strain[9 * (first + i) + k] += own * outer;
                    strain[9 * neighbors[e] + k] += far * outer;
                }
            }
        }
    }
};
