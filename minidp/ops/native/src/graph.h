// The caller's graph, checked before anything is read through it, and shared out among threads.
#pragma once
#include "runtime.h"

namespace {

struct Atom {
    Index index;
    Index edge, edges;   // its first edge, and how many it has
    Index close, width;  // its first close edge among all close edges, and how many it has
    Index angle;         // its first angle; the angles are a width × width tile
};

inline void require_shape(const Array& array, Index rows, Index columns, const char* problem) {
    require(array.rows == rows && array.columns == columns && (array.data || !rows), problem);
}

inline void check_model(const Model& m) {
    for (Index size : {m.layers, m.node_dim, m.edge_dim, m.angle_dim, m.axis_dim, m.angle_node_dim,
                       m.angle_edge_dim, m.radial_functions, m.angle_functions}) {
        require(size >= 1 && size <= 1 << 16, "a size of the model is out of range");
    }
    require(std::max(m.axis_dim, m.angle_node_dim) <= m.node_dim &&
                std::max(m.axis_dim, m.angle_edge_dim) <= m.edge_dim,
            "the model reads more features than it has");
    require(m.radial_basis == bessel_basis || m.radial_functions == 1,
            "only the Bessel basis has several functions");
}

struct Graph {
    std::vector<Atom> atoms;
    const Index* neighbors;
    Index atom_count, edge_count, close_count = 0, angle_count = 0, most_edges = 0, most_close = 0;

    explicit Graph(const Call& call)
        : neighbors(static_cast<const Index*>(call.neighbors.data)),
          atom_count(call.nodes.rows),
          edge_count(call.neighbors.rows) {
        check_model(*call.model);
        require(atom_count >= 0 && edge_count >= 0, "a size is negative");
        require(call.threads >= 1 && call.angle_stride >= 1, "threads and stride must be positive");
        require_shape(call.nodes, atom_count, call.model->node_dim, "nodes have the wrong shape");
        const Index conditions = call.model->condition_dim;
        require(conditions >= 0 && conditions <= 1 << 16, "condition_dim is out of range");
        if (conditions)
            require_shape(call.conditions, atom_count, conditions,
                          "conditions have the wrong shape");
        if (call.descriptors.data) {
            require_shape(call.descriptors, atom_count, call.model->node_dim,
                          "descriptors have the wrong shape");
        }
        require_shape(call.edge_offsets, atom_count + 1, 1, "edge_offsets have the wrong shape");
        require_shape(call.close_counts, atom_count, 1, "close_counts have the wrong shape");
        require_shape(call.neighbors, edge_count, 1, "neighbors have the wrong shape");
        require_shape(call.vectors, edge_count, 3, "vectors have the wrong shape");
        require_shape(call.energies, atom_count, 1, "energies have the wrong shape");
        require_shape(call.gradient, edge_count, 3, "the gradient has the wrong shape");
        if (training) {
            require_shape(call.node_gradient, atom_count, call.model->node_dim,
                          "the nodes' gradient has the wrong shape");
        }

        const Index* offsets = static_cast<const Index*>(call.edge_offsets.data);
        const Index* widths = static_cast<const Index*>(call.close_counts.data);
        require(offsets[0] == 0 && offsets[atom_count] == edge_count,
                "edge_offsets must run from 0 to the number of edges");
        atoms.reserve(atom_count);
        for (Index i = 0; i < atom_count; ++i) {
            require(offsets[i] <= offsets[i + 1], "edge_offsets must not decrease");
            const Index edges = offsets[i + 1] - offsets[i], width = widths[i];
            require(width >= 0 && width <= edges, "close_counts must be within the atoms' edges");
            atoms.push_back({i, offsets[i], edges, close_count, width, angle_count});
            close_count += width, angle_count += width * width;
            most_edges = std::max(most_edges, edges), most_close = std::max(most_close, width);
        }
        bool inside = true;
        for (Index e = 0; e < edge_count; ++e)
            inside &= neighbors[e] >= 0 && neighbors[e] < atom_count;
        require(inside, "neighbors must be atoms of the graph");
    }

    // Cuts the atoms into `parts` runs of about equal arithmetic; returns their boundaries.
    std::vector<Index> split(Index parts, const Model& m) const {
        const double n = m.node_dim, e = m.edge_dim, a = m.angle_dim;
        std::vector<double> before{0};
        for (const Atom& atom : atoms) {
            before.push_back(before.back() + n * (n + e) * (m.axis_dim + 2) +
                             atom.edges * (e + 16) * (n + e) +
                             atom.width * atom.width * (a + 16) * (e + a) * 0.6);
        }
        std::vector<Index> bounds{0};
        for (Index part = 1, i = 0; part < parts; ++part) {
            const double target = before.back() * part / parts;
            while (i < atom_count && before[i] + before[i + 1] < 2 * target) ++i;
            bounds.push_back(i);
        }
        bounds.push_back(atom_count);
        return bounds;
    }
};

}  // namespace
