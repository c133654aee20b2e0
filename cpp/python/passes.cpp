// What minidp/native/kernels.py calls: a batch's whole prediction, and its backward pass.
#include <numeric>

#include "model/forces.h"
#include "model/loader.h"

namespace {

// The results of some frames or, in training, a loss's gradients by them.
struct Batch {  // minidp/native/binding.py mirrors it field by field
    Index frames;
    const Index* atom_offsets;
    double *energy, *energies, *forces, *strain, *gradient, *repulsions;
    double* atom_strain;  // may be null

    EdgeGradients edges(const Call& call, Index frame) const {
        const Index first = atom_offsets[frame];
        return {first,
                atom_offsets[frame + 1] - first,
                call.edge_offsets.as<Index>() + first,
                call.neighbors.as<Index>(),
                call.vectors.as<double>(),
                call.gradient.as<double>()};
    }
};

// Before anything is read through the graph. The results' arrays are made to fit it.
void check_graph(const Call& call) {
    const Index atoms = call.types.rows, edges = call.neighbors.rows;
    const Index *offsets = call.edge_offsets.as<Index>(), *neighbors = call.neighbors.as<Index>();
    require(call.nodes.rows == atoms && call.vectors.rows == edges && call.vectors.columns == 3,
            "nodes or vectors have the wrong shape");
    require(call.edge_offsets.rows == atoms + 1 && offsets[0] == 0 && offsets[atoms] == edges &&
                std::is_sorted(offsets, offsets + atoms + 1),
            "edge_offsets must rise from 0 to the number of edges");
    bool inside = true;
    for (Index e = 0; e < edges; ++e) inside &= neighbors[e] >= 0 && neighbors[e] < atoms;
    require(inside, "neighbors must be atoms of the graph");
}

}  // namespace

EXPORT int minidp_instruction_sets() { return instruction_sets().size(); }

// Sets call->kernels, for minidp_unload to free.
EXPORT Status minidp_load(Call* call, const char* settings, const char* instruction_set) {
    return guarded(*call, [&](Call&) {
        call->kernels = new Kernels(load_kernels(Json::parse(settings), instruction_set));
        return done;
    });
}

EXPORT void minidp_unload(const Kernels* kernels) { delete kernels; }

EXPORT int minidp_any_squeezed(const Call* call, const Repulsion* tables) {
    return !find_squeezed(*call, *tables).empty();
}

// The sums are added to zeros.
EXPORT Status minidp_predict(Call* call, const AddedTerms* terms, const Batch* out) {
    return guarded(*call, [&](Call&) {
        check_graph(*call);
        const Status status = whole_force_pass(*call, *terms, out->repulsions);
        for (Index frame = 0; status == done && frame < out->frames; ++frame) {
            const EdgeGradients edges = out->edges(*call, frame);
            const double* energies = out->energies + edges.first;
            // In more digits, since element energies can be large.
            out->energy[frame] = std::accumulate(energies, energies + edges.atoms, 0.0L);
            edges.add_forces(1, out->forces, out->strain + 9 * frame);
            if (out->atom_strain) edges.add_atom_strain(0.5, 0.5, out->atom_strain);
        }
        return status;
    });
}

// On a graph that minidp_predict has checked.
EXPORT Status minidp_learn(Call* call, const AddedTerms* terms, const Batch* by) {
    return guarded(*call, [&](Call&) {
        std::copy_n(by->gradient, 3 * call->gradient.rows, call->gradient.as<double>());
        for (Index frame = 0; frame < by->frames; ++frame) {
            const EdgeGradients edges = by->edges(*call, frame);
            for (Index i = edges.first; i < edges.first + edges.atoms; ++i)
                call->energies.as<double>()[i] = by->energy[frame] + by->energies[i];
            edges.add_forces_backward(by->forces, by->strain + 9 * frame);
        }
        return whole_training_pass(*call, *terms);
    });
}
