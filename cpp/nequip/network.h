// One sweep forward through the network and one back. Start reading here.
//
// With plain numbers that is the force pass, and with dual numbers the training pass, as
// dpa3/network.h explains.

// clang-format off: each part builds on those before it
#include "model/harmonics.h"
#include "spline.h"
#include "weights.h"
#include "radial.h"
#include "state.h"
#include "edges.h"
#include "layer.h"
// clang-format on

// Calls work(first, count) for tiles of about equal size.
template <class Work> void for_tiles(Index begin, Index end, const Work& work) {
    for (Index left = (end - begin + tile - 1) / tile; left; --left) {
        const Index count = (end - begin) / left;
        work(std::exchange(begin, begin + count), count);
    }
}

// Returns the first row of the tables that an edge reads, or the even one before it.
inline Index place_edges(const State& s, const std::vector<Worker>& workers) {
    std::vector<Index> lowest(workers.size());
    in_parallel(workers.size(), [&](Index t) {
        std::int32_t row = Spline::size;
        for (Index e = s.graph.offsets[workers[t].begin]; e < s.graph.offsets[workers[t].end];
             ++e) {
            const double* d = edge_row(s.call.vectors, e);
            double* gradient = edge_row(s.call.gradient, e);
            const double r = sqrt(dot(d, d));
            s.places[e] = s.spline.place({r, training ? dot(d, gradient) / r : 1});
            row = std::min(row, s.places[e].first);
            if (!training) std::fill_n(gradient, 3, 0);
        }
        lowest[t] = row / 2 * 2;
    });
    return *std::min_element(lowest.begin(), lowest.end());
}

// From the last h to the energies, and back to dh.
inline void read_out(const State& s, Worker& worker, Index first, Index atoms) {
    const Matrix h = worker.h[0], dh = worker.dh[0], input = worker.fitting.input();
    const Index width = padded(s.model.node_dim), columns = s.call.nodes.columns;
    const auto scale = [&](Index i) {
        return s.model.element_scales ? s.call.nodes.as<Real>()[(first + i + 1) * columns - 1] : 1;
    };
    for (Index i = 0; i < atoms; ++i) {
        for (Index c = 0; c < width; c += lanes) input.set(i, c, h.get(i, c) * scale(i));
    }
    worker.fitting.run(first, atoms, worker.learn, dh);
    for (Index i = 0; i < atoms; ++i) {
        Lanes dscale{};
        for (Index c = 0; c < width; c += lanes) {
            add_product(dscale, dh.get(i, c), h.get(i, c));
            dh.set(i, c, dh.get(i, c) * scale(i));
        }
        s.dscales[first + i] = tangent(sum_lanes(dscale));
    }
}

inline void sweep(const State& s, std::vector<Worker>& workers) {
    const Call& call = s.call;
    const Index last = s.model.layers - 1, threads = call.threads;
    const Index lowest = place_edges(s, workers);
    // Where a thread's share of the tables' rows starts.
    const auto row = [&](Index t, Index end) {
        return (lowest + (end - lowest) * t / threads) / 2 * 2;
    };
    // It ends when all threads have finished. `back` is a layer whose edges go backward in it.
    const auto step = [&](const LayerWeights* back, const auto& work) {
        in_parallel(threads, [&](Index t) {
            Worker& worker = workers[t];
            if (back) Matrix{worker.dsent.data, back->sent_width}.clear(worker.far_ends.count);
            if (back && training)
                std::fill(worker.dtable + lowest * back->table_width,
                          worker.dtable + Spline::size * back->table_width, 0);
            for_tiles(worker.begin, worker.end,
                      [&](Index first, Index atoms) { work(worker, first, atoms); });
        });
    };
    const auto collect = [&](Index l) {
        s.ghosts.collect(s.sent[l], 1, s.graph.all_count, workers);
        if (!training) return;
        const auto total = [&](Index i) {
            Vec sum{};
            for (const Worker& each : workers) sum += vec(each.dtable + i);
            return sum;
        };
        in_parallel(threads, [&](Index t) {
            workers[t].radial.backward(s.weights.layers[l], row(t, Spline::size),
                                       row(t + 1, Spline::size), workers[t].learn, total);
        });
    };

    s.weights.prepare();
    const Index tabulated = call.weights_packed ? *s.tabulated : Spline::size;
    *s.tabulated = std::min(tabulated, lowest);
    in_parallel(threads, [&](Index t) {
        Worker& worker = workers[t];
        for (const LayerWeights& w : s.weights.layers) {
            if (lowest < tabulated)
                worker.radial.tabulate(w, row(t, tabulated), row(t + 1, tabulated));
        }
        const auto start = [&](Index first, Index atoms) {
            const Layer layer(s, worker, 0, first, atoms);
            read_nodes(call, first, atoms, worker.h[0]);
            layer.send();
            if (first < s.graph.atom_count) layer.skip();
        };
        const auto ghost = [&](Index t) { return s.graph.atom_count + call.ghosts * t / threads; };
        for_tiles(worker.begin, worker.end, start);
        for_tiles(ghost(t), ghost(t + 1), start);
    });
    for (Index l = 0; l < last; ++l) {
        step(nullptr, [&](Worker& worker, Index first, Index atoms) {
            Layer layer(s, worker, l, first, atoms), next(s, worker, l + 1, first, atoms);
            layer.convolve();
            layer.gate();
            next.send();
            next.skip();
        });
        s.ghosts.fill(s.sent[l + 1]);
    }
    for (Index l = last; l >= 0; --l) {
        if (l < last) collect(l + 1);
        step(&s.weights.layers[l], [&](Worker& worker, Index first, Index atoms) {
            Layer layer(s, worker, l, first, atoms);
            if (l == last) layer.convolve();
            layer.gate();
            if (l == last)
                read_out(s, worker, first, atoms);
            else
                Layer(s, worker, l + 1, first, atoms).send_and_skip_backward();
            layer.gate_backward();
            layer.convolve_backward();
        });
    }
    if (!training) return;

    collect(0);
    step(nullptr, [&](Worker& worker, Index first, Index atoms) {
        read_nodes(call, first, atoms, worker.h[0]);
        Layer(s, worker, 0, first, atoms).send_and_skip_backward();
        for (Index i = 0; s.model.element_scales && i < atoms; ++i)
            worker.dh[0].set_one(i, s.model.first_dim, make<Real>(0, s.dscales[first + i]));
        write_node_gradient(call, first, atoms, worker.dh[0]);
    });
    s.weights.write_gradients();
}

inline Status run(Call& call) {
    State state(call);
    // An atom's own work costs about as much as this many edges.
    const auto cost = [&](Index atom) { return state.graph.edges_of(atom) + 12; };
    const std::vector<Index> bounds = state.graph.split(call.threads, cost);
    const std::vector<FarEnds> ends = FarEnds::of(state.graph, bounds);
    std::vector<Worker> workers;
    for (Index t = 0; t < call.threads; ++t)
        workers.emplace_back(state, bounds[t], bounds[t + 1], ends[t]);
    call.workspace_needed = state.arena.needed();
    if (!state.arena.fits()) return workspace_too_small;
    sweep(state, workers);
    return done;
}
