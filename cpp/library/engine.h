// One evaluation: edges, the network, and the sums. It keeps its memory from call to call.
#pragma once
#include <atomic>

#include "graph/edges.h"
#include "model.h"

// The caller's neighbour list, as graph/edges.h reads one.
struct CallersList {
    const minidp_system& s;
    int* const* near;  // room for the near ones of each atom from `first` on
    Index first;
    mutable std::atomic<Index> faulty = -1;  // an atom with a neighbour that does not exist

    template <class Use> void for_candidates(Index i, const Use& use) const {
        if (s.types[i] < 0) return;
        const int *const listed = s.neighbors[i], *const types = s.types, all = s.atoms + s.ghosts;
        const double *const x = s.positions, own[3] = {x[3 * i], x[3 * i + 1], x[3 * i + 2]};
        for (int k = 0, count = s.counts[i]; k < count; ++k) {
            const Index j = listed[k] & 0x1FFFFFFF;
            if (j >= all) return faulty.store(i);
            const double d[3] = {x[3 * j] - own[0], x[3 * j + 1] - own[1], x[3 * j + 2] - own[2]};
            if (types[j] >= 0) use(j, dot(d, d));
        }
    }

    void remember(Index i, const Near* found, Index count) const {
        for (Index k = 0; k < count; ++k) near[i - first][k] = found[k].number;
    }

    Index edge(Index i, Index k, double* d) const {
        const Index j = near[i - first][k];
        for (int x = 0; x < 3; ++x) d[x] = s.positions[3 * j + x] - s.positions[3 * i + x];
        return j;
    }
};

// `buffer` as an array of this shape, of `each` items for a number. It grows by a little, and with
// no copy: doubling would be most of a large system's memory.
template <class T> Array sized(std::vector<T>& buffer, Index rows, Index columns, Index each = 1) {
    const std::size_t size = rows * columns * each;
    if (size > buffer.capacity()) {
        buffer = std::vector<T>();
        buffer.reserve(size + size / 16);
    }
    buffer.resize(size);
    return {buffer.data(), rows, columns};
}

class Engine {
  public:
    OpenModel model;

    Engine(ModelFile& file, const minidp_inputs& inputs) : model(file, inputs) {
        minidp_system nothing{};
        minidp_results results{};
        nothing.threads = 1;
        compute(nothing, results);  // the kernels check the weights, and say what they need
    }

    void set_precision(int bits) {
        require(bits == 0 || bits == 32 || bits == 64, "the precision must be 0, 32 or 64.");
        const bool single = bits ? bits == 32 : model.stored_single;
        if (single != model.single) model.use_precision(single);
    }

    void compute(const minidp_system& s, minidp_results& results, double* centroids = nullptr) {
        require(!centroids || model.layers == 1,
                "heat also flows along the messages between layers. Use a model of one layer.");
        require(s.atoms >= 0 && s.ghosts >= 0 && Index(s.atoms) + s.ghosts < 1 << 29 &&
                    s.threads >= 1 && s.threads <= 4096,
                "a count of atoms or threads is out of range. Correct it.");
        require(
            !results.novelties || !model.novelty.values.empty(),
            "the model has no statistics for novelty. Add them with `minidp train` on its "
            "training data, and training.init_from=MODEL training.steps=0 training.refit=false.");
        for (Index i = 0; i < s.atoms + s.ghosts; ++i) {
            const double* x = s.positions + 3 * i;
            if (s.types[i] < -1 || s.types[i] >= model.kinds)
                throw AtomError(i, "its type is out of range. Use minidp_type.");
            if (!std::isfinite(x[0] + x[1] + x[2]))
                throw AtomError(i, "its position is not finite. Check the time step and geometry.");
        }
        // One layer needs nothing of a neighbour but its element. So atoms can go a few at a time,
        // and their edges stay in the cache.
        const Index step = model.layers == 1 ? run_atoms * s.threads : std::max(s.atoms, 1);
        for (Index first = 0; first < std::max(s.atoms, 1); first += step) {
            const Index atoms = std::min(step, s.atoms - first);
            find_edges(s, first, atoms);
            number_atoms(s, first, atoms);
            run_network(s, atoms, results.novelties);
            add_results(s, first, atoms, results, centroids);
        }
    }

  private:
    static constexpr Index run_atoms = 256, spare_bytes = 128 << 20;
    Call& call = model.call;
    std::vector<Index> offsets, neighbors, types, stand_ins;
    std::vector<int> near;
    std::vector<int*> near_rows;
    std::vector<char> nodes, conditions, descriptors;
    std::vector<double> vectors, energies, gradient, repulsions, scratch;
    std::unique_ptr<char[]> workspace;  // not a vector, which would touch every page

    void find_edges(const minidp_system& s, Index first, Index atoms) {
        const EdgeRules rules{model.cutoff, model.max_edges, call.needs_order, s.threads};
        const auto room = [&](Index i) { return s.types[i] < 0 ? 0 : std::max(s.counts[i], 0); };
        Index candidates = 0;
        for (Index i = 0; i < atoms; ++i) candidates += room(first + i);
        near_rows.assign(1, sized(near, candidates, 1).as<int>());
        for (Index i = 0; i < atoms; ++i) near_rows.push_back(near_rows[i] + room(first + i));
        const CallersList list{s, near_rows.data(), first};
        call.edge_offsets = sized(offsets, atoms + 1, 1);
        rules.count(list, first, atoms, offsets.data());
        if (list.faulty >= 0)
            throw AtomError(list.faulty, "a neighbour's index is out of range. Correct the list.");
        call.neighbors = sized(neighbors, offsets[atoms], 1);
        call.vectors = sized(vectors, offsets[atoms], 3);
        rules.write(list, first, atoms, offsets.data(), neighbors.data(), vectors.data());
        for (Index i = 0; i < atoms; ++i) {
            const int type = s.types[first + i];
            if (type < 0 || model.trained[type]) continue;
            // A lone atom is right if it was given an energy.
            if (offsets[i + 1] > offsets[i] || !model.terms.element_energies[type])
                throw AtomError(first + i,
                                "the model was never trained on " + model.elements[type] +
                                    " with a neighbour. Train or fine-tune it on such frames.");
        }
    }

    // With one layer, one ghost of each element stands in for all the neighbours.
    void number_atoms(const minidp_system& s, Index first, Index atoms) {
        const bool whole = model.layers > 1;
        call.ghosts = whole ? s.ghosts : model.kinds;
        call.types = sized(types, atoms + call.ghosts, 1);
        for (Index i = 0; i < call.types.rows; ++i)
            types[i] = whole || i < atoms ? std::max(s.types[first + i], 0) : i - atoms;
        if (whole) return;
        call.neighbors = sized(stand_ins, neighbors.size(), 1);
        for (std::size_t e = 0; e < neighbors.size(); ++e)
            stand_ins[e] = atoms + s.types[neighbors[e]];
    }

    void run_network(const minidp_system& s, Index atoms, bool novelty) {
        const Index bytes = model.single ? 4 : 8;
        const Index row = bytes * call.nodes.columns, extra = model.condition.size();
        call.nodes = sized(nodes, types.size(), call.nodes.columns, bytes);
        call.conditions = sized(conditions, atoms, call.conditions.columns, bytes);
        for (Index i = 0; i < call.nodes.rows; ++i)
            std::copy_n(&model.features[types[i] * row], row, nodes.data() + i * row);
        for (Index i = 0; i < atoms; ++i)
            std::copy_n(model.condition.data(), extra, conditions.data() + i * extra);
        call.energies = sized(energies, atoms, 1);
        call.gradient = sized(gradient, neighbors.size(), 3);
        call.descriptors = novelty ? sized(descriptors, atoms, model.node_dim, bytes) : Array{};
        call.exchange = s.exchange;
        call.context = s.context;
        call.threads = s.threads;
        call.spare_bytes = spare_bytes;
        repulsions.resize(atoms);
        while (const Status status = whole_force_pass(call, model.terms, repulsions.data())) {
            require(status == workspace_too_small, call.error);
            const Index size = call.workspace_needed + call.workspace_needed / 16;
            call.workspace = {};
            call.weights_packed = false;
            workspace.reset();  // first, so that the two never exist together
            workspace.reset(new char[size]);
            call.workspace = {workspace.get(), size, 1};
        }
        call.weights_packed = true;
    }

    void add_results(const minidp_system& s, Index first, Index atoms, minidp_results& results,
                     double* centroids) {
        const EdgeGradients edges{first,          atoms,          offsets.data(), neighbors.data(),
                                  vectors.data(), gradient.data()};
        double strain[9] = {};
        edges.add_forces(results.weight, results.forces, strain);
        for (int k = 0; k < 9; ++k) results.virial[k] -= strain[k];
        const double half = results.weight / 2;
        if (results.virials) edges.add_atom_strain(-half, -half, results.virials);
        if (centroids) edges.add_atom_strain(0, -results.weight, centroids);

        const auto finite = [](double x) { return std::isfinite(x); };
        const bool sound = std::all_of(strain, strain + 9, finite);  // it holds every gradient
        for (Index i = 0, atom = first; i < atoms; ++i, ++atom) {
            if (s.types[atom] < 0) continue;
            const double* g = gradient.data();
            if (!finite(energies[i]) ||
                !(sound || std::all_of(g + 3 * offsets[i], g + 3 * offsets[i + 1], finite)))
                throw AtomError(atom,
                                "the model gives NaN or overflows, far from its training data.");
            results.energy += results.weight * energies[i];
            if (results.energies) results.energies[atom] += results.weight * energies[i];
            if (!results.novelties) continue;
            double score = model.novelty_of(types[i], call.descriptors, i, scratch);
            if (repulsions[i] > 0) score = std::max(score, 1.0) + repulsions[i];
            results.novelties[atom] = std::max(results.novelties[atom], score);
        }
    }
};
