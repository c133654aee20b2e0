// The edges of a run of atoms, chosen from a list of candidates. select_edges in
// minidp/graph/neighbors.py has the same rules.
//
// A list's for_candidates(atom, use) calls use(a number for it, squared distance). It is then told
// to `remember` the near ones. Its edge(atom, k, d) writes the vector of the kth of those to d, and
// returns the far end.
#pragma once
#include <algorithm>

#include "core/threads.h"

constexpr Index most_neighbors = 2000;

struct AtomError : std::runtime_error {
    int atom;
    AtomError(Index atom, const std::string& problem) : runtime_error(problem), atom(atom) {}
};

struct Near {
    double square;
    int number;
};

struct EdgeRules {  // minidp/native/binding.py mirrors it field by field
    double cutoff;
    Index max_edges;
    Index ordered;  // shortest first
    Index threads;
    double least_distance = 0.01;

    template <class Work> void for_runs(Index atoms, const Work& work) const {
        const Index parts = std::min(threads, 1 + atoms / 64);
        in_parallel(parts, [&](Index t) { work(atoms * t / parts, atoms * (t + 1) / parts); });
    }

    // Where each atom's edges start.
    template <class List>
    void count(const List& list, Index first, Index atoms, Index* offsets) const {
        const double reach = cutoff * cutoff, least = least_distance * least_distance;
        for_runs(atoms, [&](Index begin, Index end) {
            Near near[most_neighbors + 1];
            for (Index i = begin; i < end; ++i) {
                Index count = 0;
                double shortest = reach;
                list.for_candidates(first + i, [&](int number, double square) {
                    near[std::min(count, most_neighbors)] = {square, number};
                    count += square < reach;  // with no branch to guess
                    shortest = std::min(shortest, square);
                });
                offsets[i + 1] = shortest < least ? -1 : count;
                if (count > most_neighbors) continue;
                // An insertion sort, since the last step has left them nearly in order.
                for (Index k = 1; ordered && k < count; ++k) {
                    for (Index at = k; at > 0 && near[at].square < near[at - 1].square; --at)
                        std::swap(near[at], near[at - 1]);
                }
                list.remember(first + i, near, count);
            }
        });
        offsets[0] = 0;
        for (Index i = 0; i < atoms; ++i) {
            if (offsets[i + 1] < 0)
                throw AtomError(first + i,
                                "another atom is at the same place. Remove or move one.");
            if (offsets[i + 1] > most_neighbors)
                throw AtomError(first + i, "it has over 2000 neighbours. Check the box and units.");
            offsets[i + 1] = offsets[i] + std::min(offsets[i + 1], max_edges);
        }
    }

    template <class List> void write(const List& list, Index first, Index atoms,
                                     const Index* offsets, Index* neighbors,
                                     double* vectors) const {
        for_runs(atoms, [&](Index begin, Index end) {
            for (Index i = begin; i < end; ++i) {
                for (Index e = offsets[i], k = 0, stop = offsets[i + 1]; e < stop; ++e, ++k)
                    neighbors[e] = list.edge(first + i, k, vectors + 3 * e);
            }
        });
    }
};
