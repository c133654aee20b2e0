// One evaluation: edges, the network, and the sums. It keeps its memory from call to call.
#pragma once
#include "edges.h"

namespace {

class Engine {
  public:
    Model model;

    Engine(ModelFile& file, const minidp_inputs& inputs) : model(file, inputs) {
        minidp_system nothing{};
        minidp_results results{};
        nothing.threads = 1;
        compute(nothing, results);  // the kernels check the weights' shapes
    }

    void compute(const minidp_system& s, minidp_results& results) {
        expect(s.atoms >= 0 && s.ghosts >= 0 && Index(s.atoms) + s.ghosts < 1 << 29 &&
                   s.threads >= 1 && s.threads <= 4096,
               "a count of atoms or threads is out of range. Correct it.");
        expect(
            !results.novelties || !model.novelty.values.empty(),
            "the model has no statistics for novelty. Add them with `minidp train` on its "
            "training data, and training.init_from=MODEL training.steps=0 training.refit=false.");
        for (Index i = 0; i < s.atoms + s.ghosts; ++i) {
            const double* x = s.positions + 3 * i;
            if (s.types[i] < -1 || s.types[i] >= model.kinds)
                throw AtomError(i, "its type is out of range. Use minidp_type.");
            if (!std::isfinite(x[0] + x[1] + x[2]))
                throw AtomError(
                    i, "its position is not finite. Check the time step and the geometry.");
        }
        // One layer needs nothing of a neighbour but its element. So atoms can go a few at a time,
        // and their edges stay in the cache.
        const Index step = model.layers == 1 ? run_atoms * s.threads : std::max(s.atoms, 1);
        for (Index first = 0; first < std::max(s.atoms, 1); first += step) {
            const Index atoms = std::min(step, s.atoms - first);
            edges.find(model, s, first, atoms);
            run_network(s, first, atoms, results.novelties);
            add_results(s, first, atoms, results);
            if (results.novelties) raise_novelties(s.types + first, results.novelties + first);
        }
    }

  private:
    static constexpr Index run_atoms = 256, spare_bytes = 128 << 20;
    Edges edges;
    std::vector<Index> types, stand_ins;
    std::vector<char> nodes, conditions, descriptors;
    std::vector<double> energies, gradient, repulsions, scratch;
    std::unique_ptr<char[]> workspace;  // not a vector, which would touch every page

    // Sets `types`, and returns the far ends of the edges as rows of it.
    Index* number_atoms(const minidp_system& s, Index first, Index atoms) {
        const bool whole = model.layers > 1;
        Edges::fit(types, whole ? atoms + s.ghosts : atoms + model.kinds);
        for (Index i = 0; i < Index(types.size()); ++i)
            types[i] = whole || i < atoms ? std::max(s.types[first + i], 0) : i - atoms;
        if (whole) return edges.neighbors.data();
        // One ghost of each element stands in for all the neighbours.
        Edges::fit(stand_ins, edges.neighbors.size());
        for (std::size_t e = 0; e < stand_ins.size(); ++e)
            stand_ins[e] = atoms + s.types[edges.neighbors[e]];
        return stand_ins.data();
    }

    void run_network(const minidp_system& s, Index first, Index atoms, bool novelty) {
        Call& call = model.call;
        Index* const neighbors = number_atoms(s, first, atoms);
        const Index all = types.size(), count = edges.neighbors.size();
        const Index row = model.features.size() / model.kinds, extra = model.condition.size();
        Edges::fit(nodes, all * row), Edges::fit(conditions, atoms * extra);
        Edges::fit(energies, atoms), Edges::fit(gradient, 3 * count);
        for (Index i = 0; i < all; ++i)
            std::copy_n(&model.features[types[i] * row], row, nodes.data() + i * row);
        for (Index i = 0; i < atoms; ++i)
            std::copy_n(model.condition.data(), extra, conditions.data() + i * extra);

        call.types = {types.data(), all, 1}, call.ghosts = all - atoms;
        call.edge_offsets = {edges.offsets.data(), atoms + 1, 1};
        call.neighbors = {neighbors, count, 1}, call.vectors = {edges.vectors.data(), count, 3};
        call.nodes = {nodes.data(), all, call.fitting.node_dim};
        call.conditions = {conditions.data(), atoms, call.fitting.condition_dim};
        call.energies = {energies.data(), atoms, 1}, call.gradient = {gradient.data(), count, 3};
        Edges::fit(descriptors, novelty * atoms * row), repulsions.assign(novelty * atoms, 0);
        call.descriptors = novelty ? Array{descriptors.data(), atoms, call.nodes.columns} : Array{};
        double* const repelled = novelty ? repulsions.data() : nullptr;
        call.exchange = s.exchange, call.context = s.context;
        call.threads = s.threads, call.spare_bytes = spare_bytes;
        int status;
        while ((status = whole_pass(call, model.terms, model.body.sorted_edges, repelled)) ==
               workspace_too_small) {
            const Index size = call.workspace_needed + call.workspace_needed / 16;
            call.workspace = {}, call.weights_packed = false;
            workspace.reset(), workspace.reset(new char[size]);
            call.workspace = {workspace.get(), size, 1};
        }
        if (status != done) throw std::runtime_error(call.error);
        call.weights_packed = true;
    }

    void raise_novelties(const int* own_types, double* novelties) {
        const Index row = model.features.size() / model.kinds;
        for (std::size_t i = 0; i < repulsions.size(); ++i) {
            if (own_types[i] < 0) continue;
            double score = model.novelty_of(own_types[i], &descriptors[i * row], scratch);
            if (repulsions[i] > 0) score = std::max(score, 1.0) + repulsions[i];
            novelties[i] = std::max(novelties[i], score);
        }
    }

    void add_results(const minidp_system& s, Index first, Index atoms,
                     minidp_results& results) const {
        for (Index i = 0; i < atoms; ++i) {
            if (s.types[first + i] < 0) continue;
            const auto finite = [](double x) { return std::isfinite(x); };
            if (!finite(energies[i]) ||
                !std::all_of(gradient.data() + 3 * edges.offsets[i],
                             gradient.data() + 3 * edges.offsets[i + 1], finite))
                throw AtomError(first + i,
                                "the model gives NaN or overflows. The geometry is far from its "
                                "training data.");
            results.energy += results.weight * energies[i];
            if (results.energies) results.energies[first + i] += results.weight * energies[i];
        }
        const double scale = results.weight * model.terms.energy_scale;
        double strain[9] = {};
        add_forces(first, atoms, edges.list(), gradient.data(), scale, results.forces, strain);
        for (int k = 0; k < 9; ++k) results.virial[k] -= strain[k];
        if (results.virials)
            add_atom_strain(first, atoms, edges.list(), gradient.data(), -scale, results.virials);
    }
};

}  // namespace
