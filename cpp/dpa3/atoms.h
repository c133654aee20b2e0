// Where each atom's edges and angles lie.
#pragma once
#include "weights.h"

struct Atom {
    Index index;
    Index edge, edges;   // its first edge, and how many it has
    Index close, width;  // its first close edge among all close edges, and how many it has
    Index angle;         // its first angle; the angles are a width × width tile
};

// An atom's edges come shortest first, so those that form angles are its first ones.
struct AngleGraph : Graph {
    std::vector<Atom> atoms;
    Index close_count = 0, angle_count = 0, most_close = 0;

    AngleGraph(Call& call, const DPA3Settings& m) : Graph(call, m.node_dim) {
        call.needs_order = true;
        atoms.reserve(atom_count);
        for (Index i = 0; i < atom_count; ++i) {
            Index width = 0;
            for (Index k = 0; k < std::min(edges_of(i), m.max_angle_edges); ++k) {
                const double* d = edge_row(call.vectors, offsets[i] + k);
                width += sqrt(dot(d, d)) < m.angle_cutoff;
            }
            atoms.push_back({i, offsets[i], edges_of(i), close_count, width, angle_count});
            close_count += width;
            angle_count += width * width;
            most_close = std::max(most_close, width);
        }
    }

    std::vector<Index> split(Index parts, const DPA3Settings& m) const {
        const double n = m.node_dim, e = m.edge_dim, a = m.angle_dim;
        return Graph::split(parts, [&](Index i) {
            return n * (n + e) * (m.axis_dim + 2) + atoms[i].edges * (e + 16) * (n + e) +
                   atoms[i].width * atoms[i].width * (a + 16) * (e + a) * 0.6;
        });
    }
};
