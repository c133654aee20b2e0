// The caller's graph, checked before anything is read through it, and shared out among threads.
#pragma once
#include "core/runtime.h"

namespace {

template <class A, class B> INLINE auto dot(const A* a, const B* b) {
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}

inline double* edge_row(const Array& array, Index edge) {
    return static_cast<double*>(array.data) + 3 * edge;
}

struct Graph {
    const Index *offsets, *neighbors;
    Index atom_count, all_count;  // the second with the ghosts
    Index edge_count, most_edges = 0;

    explicit Graph(const Call& call)
        : offsets(static_cast<const Index*>(call.edge_offsets.data)),
          neighbors(static_cast<const Index*>(call.neighbors.data)),
          atom_count(call.nodes.rows - call.ghosts),
          all_count(call.nodes.rows),
          edge_count(call.neighbors.rows) {
        check_shapes(call);
        require(offsets[0] == 0 && offsets[atom_count] == edge_count,
                "edge_offsets must run from 0 to the number of edges");
        for (Index i = 0; i < atom_count; ++i) {
            require(offsets[i] <= offsets[i + 1], "edge_offsets must not decrease");
            most_edges = std::max(most_edges, edges_of(i));
        }
        bool inside = true;
        for (Index e = 0; e < edge_count; ++e)
            inside &= neighbors[e] >= 0 && neighbors[e] < all_count;
        require(inside, "neighbors must be atoms of the graph");
    }

    Index edges_of(Index atom) const { return offsets[atom + 1] - offsets[atom]; }

    // Cuts the atoms into `parts` runs of about equal cost(atom); returns their boundaries.
    template <class Cost> std::vector<Index> split(Index parts, const Cost& cost) const {
        std::vector<double> before{0};
        for (Index i = 0; i < atom_count; ++i) before.push_back(before.back() + cost(i));
        std::vector<Index> bounds{0};
        for (Index part = 1, i = 0; part < parts; ++part) {
            const double target = before.back() * part / parts;
            while (i < atom_count && before[i] + before[i + 1] < 2 * target) ++i;
            bounds.push_back(i);
        }
        bounds.push_back(atom_count);
        return bounds;
    }

  private:
    void check_shapes(const Call& call) const {
        const Index width = call.fitting.node_dim, conditions = call.fitting.condition_dim;
        require(atom_count >= 0 && call.ghosts >= 0 && edge_count >= 0, "a size is negative");
        require(!training || !call.ghosts, "the training pass takes no ghosts");
        require_sizes({call.threads, width, conditions + 1});
        require_shape(call.nodes, all_count, width, "nodes have the wrong shape");
        if (conditions)
            require_shape(call.conditions, atom_count, conditions, "conditions are misshapen");
        if (call.descriptors.data)
            require_shape(call.descriptors, atom_count, width, "descriptors are misshapen");
        require_shape(call.edge_offsets, atom_count + 1, 1, "edge_offsets have the wrong shape");
        require_shape(call.neighbors, edge_count, 1, "neighbors have the wrong shape");
        require_shape(call.vectors, edge_count, 3, "vectors have the wrong shape");
        require_shape(call.energies, atom_count, 1, "energies have the wrong shape");
        require_shape(call.gradient, edge_count, 3, "the gradient has the wrong shape");
        if (training)
            require_shape(call.node_gradient, atom_count, width, "node_gradient is misshapen");
    }
};

}  // namespace
