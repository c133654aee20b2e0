// The caller's graph, and how its atoms are shared out among threads.
#pragma once
#include "core/arena.h"

inline double* edge_row(const Array& array, Index edge) { return array.as<double>() + 3 * edge; }

struct Graph {
    const Index *offsets, *neighbors;
    Index atom_count, all_count;  // the second with the ghosts
    Index edge_count, most_edges = 0;

    // `width` is that of the first features which the family reads.
    Graph(const Call& call, Index width)
        : offsets(call.edge_offsets.as<Index>()),
          neighbors(call.neighbors.as<Index>()),
          atom_count(call.nodes.rows - call.ghosts),
          all_count(call.nodes.rows),
          edge_count(call.neighbors.rows) {
        require(call.nodes.columns == width, "nodes have the wrong width");
        for (Index i = 0; i < atom_count; ++i) most_edges = std::max(most_edges, edges_of(i));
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
};
