// One sweep forward through the network and one back. Start reading here.
//
// With plain numbers that gives the energies E_i and g = dE/d(edge vector): the force pass.
//
// A loss depends on both, so its gradient by a weight θ is Σ_i c_i ∂E_i/∂θ + v·∂g/∂θ, where
// c = dLoss/dE and v = dLoss/dg. That is the ε part of ∂/∂θ Σ_i (1 + ε c_i) E_i(vectors + ε v).
// So the training pass is the same two sweeps with dual numbers, keeping the weights' tangents.

// clang-format off: each part builds on those before it
#include "weights.h"
#include "state.h"
#include "geometry.h"
#include "embedding.h"
#include "angles.h"
#include "edges.h"
#include "nodes.h"
// clang-format on

template <class Work> void for_atoms(const State& s, const Worker& worker, const Work& work) {
    for (Index i = 0; i < worker.count; ++i) work(s.graph.atoms[worker.begin + i]);
}

// Each call of `step` ends when all threads have finished it.
inline void sweep(const State& s, const std::vector<Worker>& workers) {
    const Call& call = s.call;
    const auto step = [&](const auto& work) {
        in_parallel(call.threads, [&](Index thread) { work(workers[thread]); });
    };
    const auto ghost_step = [&](const auto& work) {
        if (!call.ghosts) return;
        in_parallel(call.threads, [&](Index t) {
            const Index first = call.ghosts * t / call.threads,
                        end = call.ghosts * (t + 1) / call.threads;
            work(workers[t], s.graph.atom_count + first, end - first);
        });
    };
    if (!call.weights_packed) s.weights.fold();
    s.weights.prepare();

    step([&](const Worker& worker) {
        read_nodes(call, worker.begin, worker.count, worker.own(s.layers[0].nodes));
        NodeBlock(s, worker, 0).project();
    });
    for (Index l = 0; l < s.model.layers; ++l) {
        if (l) s.ghosts.fill(s.layers[l].nodes);
        ghost_step([&](const Worker& worker, Index first, Index count) {
            if (l == 0) read_nodes(call, first, count, s.layers[0].nodes.from(first));
            NodeBlock(s, worker, l).project_neighbors(first, count);
        });
        step([&](const Worker& worker) {
            for_atoms(s, worker, [&](const Atom& atom) {
                if (l == 0) embed_edges(s, worker, atom);
                EdgeBlock(s, worker, atom, l).forward();
            });
            NodeBlock(s, worker, l).update();
            if (l + 1 < s.model.layers)
                NodeBlock(s, worker, l + 1).project();
            else
                worker.fitting.run(worker.begin, worker.count, worker.learn, worker.own(s.dnodes));
        });
    }

    for (Index l = s.model.layers - 1; l >= 0; --l) {
        step([&](const Worker& worker) {
            for (Matrix x : {worker.dneighbor, worker.dmessage_neighbor, worker.dedge_neighbor}) {
                x.clear(worker.far_ends.count);
            }
            if (training && s.weights.layers[l].with_pair)
                worker.dpair_neighbor.clear(worker.far_ends.count);
            NodeBlock(s, worker, l).update_backward();
            for_atoms(s, worker, [&](const Atom& atom) {
                EdgeBlock(s, worker, atom, l).backward();
                if (l == 0) embed_edges_backward(s, worker, atom);
            });
        });
        if (l == 0 && !training) return;  // the first node features do not move with the atoms
        step([&](const Worker& worker) { NodeBlock(s, worker, l).project_backward(workers); });
        ghost_step([&](const Worker& worker, Index first, Index count) {
            s.dnodes.from(first).clear(count);
            NodeBlock(s, worker, l).project_neighbors_backward(workers, first, count);
        });
        s.ghosts.fold(s.dnodes);
    }

    s.weights.write_gradients();
    s.weights.fold_backward();
    write_node_gradient(call, 0, s.graph.atom_count, s.dnodes);
}

inline Status run(Call& call) {
    State state(call);
    const std::vector<Index> bounds = state.graph.split(call.threads, state.model);
    const std::vector<FarEnds> ends = FarEnds::of(state.graph, bounds);
    std::vector<Worker> workers;
    for (Index t = 0; t < call.threads; ++t)
        workers.emplace_back(state, bounds[t], bounds[t + 1], ends[t]);
    call.workspace_needed = state.arena.needed();
    if (!state.arena.fits()) return workspace_too_small;
    sweep(state, workers);
    return done;
}
