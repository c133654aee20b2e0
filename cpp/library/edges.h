// The edges of a run of atoms, chosen from the caller's neighbour list.
#pragma once
#include "core/threads.h"
#include "model.h"

namespace {

struct AtomError : std::runtime_error {
    int atom;
    AtomError(Index atom, const char* problem) : std::runtime_error(problem), atom(atom) {}
};

class Edges {
  public:
    std::vector<Index> offsets, neighbors;
    std::vector<double> vectors;

    EdgeList list() const { return {offsets.data(), neighbors.data(), vectors.data()}; }

    void find(const Model& model, const minidp_system& s, Index first, Index atoms) {
        const double reach = model.cutoff * model.cutoff;
        const auto for_runs = [&](const auto& work) {
            in_parallel(s.threads,
                        [&](Index t) { work(atoms * t / s.threads, atoms * (t + 1) / s.threads); });
        };
        offsets.assign(atoms + 1, 0);
        for_runs([&](Index begin, Index end) {
            for (Index i = begin; i < end; ++i) {
                Index count = 0;
                bool overlap = false;
                const bool listed = for_candidates(s, first + i, [&](int, double square) {
                    count += square < reach, overlap |= square < 1e-12;
                });
                offsets[i + 1] = !listed ? unlisted : overlap ? overlapping : count;
            }
        });
        for (Index i = 0; i < atoms; ++i) {
            check(first + i, offsets[i + 1]);
            offsets[i + 1] = offsets[i] + std::min(offsets[i + 1], model.body.max_edges);
        }

        fit(neighbors, offsets[atoms]), fit(vectors, 3 * offsets[atoms]);
        for_runs([&](Index begin, Index end) {
            std::pair<double, int> near[most + 1];
            for (Index i = begin; i < end; ++i) {
                Index count = 0;
                for_candidates(s, first + i, [&](int j, double square) {  // with no branch to guess
                    near[count] = {square, j}, count += square < reach;
                });
                if (model.body.sorted_edges) std::sort(near, near + count);
                for (Index e = offsets[i]; e < offsets[i + 1]; ++e) {
                    const Index j = neighbors[e] = near[e - offsets[i]].second;
                    for (int x = 0; x < 3; ++x)
                        vectors[3 * e + x] =
                            s.positions[3 * j + x] - s.positions[3 * (first + i) + x];
                }
            }
        });
    }

    // Growing by a little, and with no copy: doubling would be most of a large system's memory.
    template <class T> static void fit(std::vector<T>& buffer, std::size_t size) {
        if (size > buffer.capacity()) buffer = std::vector<T>(), buffer.reserve(size + size / 16);
        buffer.resize(size);
    }

  private:
    static constexpr Index most = 2000, unlisted = -1, overlapping = -2;

    // Calls use(j, squared distance). False if the list names an atom that does not exist.
    template <class Use>
    static bool for_candidates(const minidp_system& s, Index i, const Use& use) {
        if (s.types[i] < 0) return true;
        const double* own = s.positions + 3 * i;
        for (int k = 0, count = s.counts[i]; k < count; ++k) {
            const int j = s.neighbors[i][k] & 0x1FFFFFFF;
            if (j >= s.atoms + s.ghosts) return false;
            const double* far = s.positions + 3 * Index(j);
            const double x = far[0] - own[0], y = far[1] - own[1], z = far[2] - own[2];
            if (s.types[j] >= 0) use(j, x * x + y * y + z * z);
        }
        return true;
    }

    static void check(Index atom, Index count) {
        if (count == unlisted)
            throw AtomError(atom, "a neighbour's index is out of range. Correct the list.");
        if (count == overlapping)
            throw AtomError(atom, "another atom is at the same place. Remove or move one.");
        if (count > most)
            throw AtomError(
                atom, "it has over 2000 neighbours. Check the box, and that lengths are in Å.");
    }
};

}  // namespace
