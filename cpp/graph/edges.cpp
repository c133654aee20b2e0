// The work on edges around a network: choosing them from a list with a skin, and turning their
// gradient into forces. minidp/native/edges.py calls these with arrays that it has made or checked.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/threads.h"
#include "model/terms.h"

namespace {

struct Candidate {
    std::int32_t atom, shift[3];  // its image is at positions[atom] + shift · cell
};

struct Geometry {
    const double *positions, *cell;

    double vector(Index owner, const Candidate& c, double* d) const {
        for (int x = 0; x < 3; ++x) {
            d[x] = positions[3 * c.atom + x] - positions[3 * owner + x] +
                   (c.shift[0] * cell[x] + c.shift[1] * cell[3 + x] + c.shift[2] * cell[6 + x]);
        }
        return d[0] * d[0] + d[1] * d[1] + d[2] * d[2];
    }
};

template <class Work> void for_runs(Index atoms, Index threads, const Work& work) {
    threads = std::min(threads, 1 + atoms / 64);
    in_parallel(threads, [&](Index t) { work(atoms * t / threads, atoms * (t + 1) / threads); });
}

}  // namespace

// Each pair becomes a candidate of both its atoms. `inverse` turns a lattice vector into a shift.
EXPORT void minidp_list_candidates(Index atoms, const double* positions, const double* inverse,
                                   Index count, const Index* pairs, const double* vectors,
                                   Index* starts, Candidate* candidates) {
    std::fill_n(starts, atoms + 1, 0);
    for (Index k = 0; k < 2 * count; ++k) ++starts[pairs[k]];
    for (Index i = 0; i < atoms; ++i) starts[i + 1] += starts[i];
    for (Index k = 0; k < count; ++k) {
        const std::int32_t i = pairs[2 * k], j = pairs[2 * k + 1];
        double image[3];
        for (int x = 0; x < 3; ++x)
            image[x] = vectors[3 * k + x] - positions[3 * j + x] + positions[3 * i + x];
        std::int32_t s[3];
        for (int x = 0; x < 3; ++x) {
            s[x] = std::lrint(image[0] * inverse[x] + image[1] * inverse[3 + x] +
                              image[2] * inverse[6 + x]);
        }
        candidates[--starts[i]] = {j, {s[0], s[1], s[2]}};
        candidates[--starts[j]] = {i, {-s[0], -s[1], -s[2]}};
    }
}

// Sorts each atom's candidates by length, in place, and counts those within the cutoff.
// After a small move they are nearly `sorted` already.
EXPORT void minidp_count_edges(Index atoms, const double* positions, const double* cell,
                               const Index* starts, Candidate* candidates, double cutoff,
                               Index sorted, Index threads, Index* counts, double* nearest) {
    struct Entry {
        double square;
        Candidate candidate;
    };
    const Geometry geometry{positions, cell};
    for_runs(atoms, threads, [&](Index begin, Index end) {
        std::vector<Entry> entries;
        for (Index i = begin; i < end; ++i) {
            Candidate* const own = candidates + starts[i];
            const Index size = starts[i + 1] - starts[i];
            entries.resize(size), counts[i] = 0;
            for (Index k = 0; k < size; ++k) {
                double d[3];
                // Those beyond the cutoff count as equal, since their order does not matter.
                const Entry entry{std::min(geometry.vector(i, own[k], d), cutoff * cutoff), own[k]};
                Index at = k;
                for (; sorted && at > 0 && entry.square < entries[at - 1].square; --at)
                    entries[at] = entries[at - 1];
                entries[at] = entry, counts[i] += entry.square < cutoff * cutoff;
            }
            if (!sorted) {
                std::sort(entries.begin(), entries.end(),
                          [](const Entry& a, const Entry& b) { return a.square < b.square; });
            }
            for (Index k = 0; k < size; ++k) own[k] = entries[k].candidate;
            nearest[i] = size ? std::sqrt(entries[0].square) : cutoff;
        }
    });
}

EXPORT void minidp_write_edges(Index atoms, const double* positions, const double* cell,
                               const Index* starts, const Candidate* candidates, const Index* ends,
                               Index threads, Index* neighbors, double* vectors) {
    const Geometry geometry{positions, cell};
    for_runs(atoms, threads, [&](Index begin, Index end) {
        for (Index i = begin; i < end; ++i) {
            const Candidate* c = candidates + starts[i];
            for (Index e = i ? ends[i - 1] : 0; e < ends[i]; ++e, ++c)
                neighbors[e] = c->atom, geometry.vector(i, *c, vectors + 3 * e);
        }
    });
}

// F_i = Σ_j g_ij − Σ_j g_ji, and each frame's Σ d ⊗ g, where g = scale × gradient.
EXPORT void minidp_forces(Index frames, const Index* atom_offsets, const Index* offsets,
                          const Index* neighbors, const double* vectors, const double* gradient,
                          double scale, double* forces, double* strain) {
    std::fill_n(forces, 3 * atom_offsets[frames], 0), std::fill_n(strain, 9 * frames, 0);
    for (Index frame = 0; frame < frames; ++frame) {
        const Index first = atom_offsets[frame];
        add_forces(first, atom_offsets[frame + 1] - first, {offsets + first, neighbors, vectors},
                   gradient, scale, forces, strain + 9 * frame);
    }
}

// A batch's whole prediction. `atom_strain` may be null.
EXPORT int minidp_predict(Call* call, const Terms* terms, Index frames, const Index* atom_offsets,
                          double* energy, double* forces, double* strain, double* atom_strain) {
    if (const int status = whole_pass(*call, *terms, true); status != done) return status;
    const double* energies = static_cast<const double*>(call->energies.data);
    const double* gradient = static_cast<const double*>(call->gradient.data);
    const EdgeList edges = edges_in(*call);
    for (Index frame = 0; frame < frames; ++frame) {  // wider, since element energies can be large
        energy[frame] = std::accumulate(energies + atom_offsets[frame],
                                        energies + atom_offsets[frame + 1], 0.0L);
    }
    minidp_forces(frames, atom_offsets, edges.offsets, edges.neighbors, edges.vectors, gradient,
                  terms->energy_scale, forces, strain);
    if (atom_strain) {
        std::fill_n(atom_strain, 9 * atom_offsets[frames], 0);
        add_atom_strain(0, atom_offsets[frames], edges, gradient, terms->energy_scale, atom_strain);
    }
    return done;
}

// The rest serves training.

EXPORT Index minidp_count_repelled(Index atoms, const Index* types, const Index* offsets,
                                   const Index* neighbors, const double* vectors,
                                   const Repulsion* model) {
    Index count = 0;
    const auto add = [&](auto...) { ++count; };
    for_crowds(atoms, types, {offsets, neighbors, vectors}, *model, add);
    for_contacts(atoms, types, {offsets, neighbors, vectors}, true, *model, add);
    return count;
}

// The transpose of minidp_forces: from a loss's gradients by the forces and the strain, to that by
// `gradient`.
EXPORT void minidp_forces_backward(Index frames, const Index* atom_offsets, const Index* offsets,
                                   const Index* neighbors, const double* vectors, double* dgradient,
                                   double scale, const double* dforces, const double* dstrain) {
    for (Index frame = 0; frame < frames; ++frame, dstrain += 9) {
        for (Index i = atom_offsets[frame]; i < atom_offsets[frame + 1]; ++i) {
            for (Index e = offsets[i]; e < offsets[i + 1]; ++e) {
                for (int y = 0; y < 3; ++y) {
                    double sum = dforces[3 * i + y] - dforces[3 * neighbors[e] + y];
                    for (int x = 0; x < 3; ++x) sum += vectors[3 * e + x] * dstrain[3 * x + y];
                    dgradient[3 * e + y] = scale * sum;
                }
            }
        }
    }
}
