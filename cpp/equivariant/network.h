// One sweep forward through the network and one back. Start reading here.
//
// With plain numbers that is the force pass, and with dual numbers the training pass, as
// dpa3/network.h explains.

// clang-format off: each part builds on those before it
#include "model/harmonics.h"
#include "features.h"
#include "couple.h"
#include "weights.h"
#include "state.h"
#include "geometry.h"
#include "edges.h"
#include "first_edges.h"
#include "layer.h"
// clang-format on

// Calls use(row in a tile's features, row in `sent`, column).
template <class Use> void for_sent(int degree, Index index, Index width, const Use& use) {
    for (int atom = 0; atom < tile; ++atom) {
        for (int b = 0; b < components(degree); ++b) {
            for (Index c = 0; c < width; c += lanes)
                use(row_of(atom, b), (index * tile + atom) * components(degree) + b, c);
        }
    }
}

inline void send(const State& s, Worker& worker, Index l, Index index) {
    const LayerWeights& w = s.weights.layers[l];
    const Matrix x = worker.x, sent = s.sent[l].rows;
    w.message.forward(x, s.h[l][index]);
    for_sent(w.before, index, x.width,
             [&](Index i, Index row, Index c) { sent.set(row, c, x.get(i, c)); });
}

inline void send_backward(const State& s, Worker& worker, Index l, Index index) {
    const LayerWeights& w = s.weights.layers[l];
    const Matrix dx = worker.x, dsent = s.sent[l].rows;
    for_sent(w.before, index, dx.width,
             [&](Index i, Index row, Index c) { dx.set(i, c, dsent.get(row, c)); });
    w.message.backward(worker.learn, s.h[l][index], s.dh[index], dx);
}

// Each call of `step` ends when all threads have finished it.
inline void sweep(const State& s, std::vector<Worker>& workers) {
    const Call& call = s.call;
    const Index last = s.model.layers - 1;
    // A thread that is done helps the others, unless it sums over its tiles: then the rounding
    // would depend on the timing.
    const auto step = [&](bool sums, const auto& work) {
        struct alignas(64) Queue {
            std::atomic<Index> next;
        };
        std::vector<Queue> queues(call.threads);
        for (Index t = 0; t < call.threads; ++t) queues[t].next = workers[t].begin;
        in_parallel(call.threads, [&](Index thread) {
            Worker& worker = workers[thread];
            if (sums) worker.dsent.clear(worker.far_ends.count * worker.sent);
            for (Index turn = 0; turn < (sums ? 1 : call.threads); ++turn) {
                const Index t = (thread + turn) % call.threads;
                for (Index index; (index = queues[t].next++) < workers[t].end;) work(worker, index);
            }
        });
    };
    const auto collect = [&](Index l) {
        const Index rows = components(s.weights.layers[l].before);
        s.ghosts.collect(s.sent[l].rows, rows, s.all_tiles * tile, workers);
    };
    s.weights.prepare();

    in_parallel(call.threads, [&](Index t) {
        for (Index i = s.all_tiles * t / call.threads; i < s.all_tiles * (t + 1) / call.threads;
             ++i) {
            s.h[0][i].clear(tile);
            read_nodes(call, i * tile, std::min<Index>(tile, s.graph.all_count - i * tile),
                       s.h[0][i]);
            send(s, workers[t], 0, i);
        }
    });
    for (Index l = 0; l < last; ++l) {
        step(false, [&](Worker& worker, Index index) {
            const Layer layer(s, worker, l, index);
            layer.forward();
            layer.write(s.h[l + 1][index]);
            send(s, worker, l + 1, index);
        });
        s.ghosts.fill(s.sent[l + 1].rows);
    }
    step(training || last, [&](Worker& worker, Index index) {
        const Layer layer(s, worker, last, index);
        layer.forward();
        layer.write(worker.fitting.input());
        s.dh[index].clear(s.dh.each);
        worker.fitting.run(index * tile, s.atoms_in(index), worker.learn, s.dh[index]);
        layer.backward();
    });
    for (Index l = last - 1; l >= 0; --l) {
        collect(l + 1);
        step(training || l, [&](Worker& worker, Index index) {
            send_backward(s, worker, l + 1, index);
            const Layer layer(s, worker, l, index);
            if (!s.kept(l)) layer.forward();
            layer.backward();
        });
    }
    if (!training) return;

    collect(0);
    step(true, [&](Worker& worker, Index index) {
        send_backward(s, worker, 0, index);
        write_node_gradient(call, index * tile, s.atoms_in(index), s.dh[index]);
    });
    s.weights.write_gradients();
}

inline Status run(Call& call) {
    State state(call);
    // An atom's own work costs about as much as this many edges.
    std::vector<Index> bounds = state.graph.split(call.threads, [&](Index atom) {
        return state.graph.edges_of(atom) + state.model.node_dim;
    });
    const Index atoms = state.graph.atom_count;
    for (Index& bound : bounds)  // to whole tiles
        if (bound < atoms) bound = std::min(atoms, (bound + tile / 2) / tile * tile);
    const auto ends = training || state.model.layers > 1 ? FarEnds::of(state.graph, bounds)
                                                         : std::vector<FarEnds>(call.threads);
    const auto tile_at = [&](Index t) { return (bounds[t] + tile - 1) / tile; };
    std::vector<Worker> workers;
    for (Index t = 0; t < call.threads; ++t)
        workers.emplace_back(state, tile_at(t), tile_at(t + 1), ends[t]);
    call.workspace_needed = state.arena.needed();
    if (!state.arena.fits()) return workspace_too_small;
    sweep(state, workers);
    return done;
}
