// What minidp/native/edges.py calls: edges from a list with a skin.
#include <utility>

#include "core/dual.h"
#include "graph/edges.h"

namespace {

struct Candidate {
    std::int32_t atom, shift[3];  // its image is at positions[atom] + shift · cell
};

struct SkinList {  // minidp/native/binding.py mirrors it field by field
    Index atoms;
    const double *positions, *cell;
    Index* starts;
    Candidate* candidates;

    Index edge(Index owner, int number, double* d) const {
        const Candidate c = candidates[starts[owner] + number];
        for (int x = 0; x < 3; ++x) {
            d[x] = positions[3 * c.atom + x] - positions[3 * owner + x] +
                   (c.shift[0] * cell[x] + c.shift[1] * cell[3 + x] + c.shift[2] * cell[6 + x]);
        }
        return c.atom;
    }

    template <class Use> void for_candidates(Index owner, const Use& use) const {
        for (int number = 0; number < starts[owner + 1] - starts[owner]; ++number) {
            double d[3];
            edge(owner, number, d);
            use(number, dot(d, d));
        }
    }

    // The near ones go to the front, in order, so that the next step's sort has little to do.
    void remember(Index owner, const Near* near, Index count) const {
        Candidate ordered[most_neighbors], *own = candidates + starts[owner];
        for (Index k = 0; k < count; ++k) ordered[k] = std::exchange(own[near[k].number], {-1});
        const auto taken = [](const Candidate& c) { return c.atom < 0; };
        const std::reverse_iterator last(candidates + starts[owner + 1]), first(own);
        std::copy_n(ordered, count, std::remove_if(last, first, taken).base() - count);
    }
};

}  // namespace

// Each pair becomes a candidate of both its atoms. `inverse` turns a lattice vector into a shift.
EXPORT void minidp_list_candidates(const SkinList* list, const double* inverse, Index count,
                                   const Index* pairs, const double* vectors) {
    const auto [atoms, positions, cell, starts, candidates] = *list;
    std::fill_n(starts, atoms + 1, 0);
    for (Index k = 0; k < 2 * count; ++k) ++starts[pairs[k]];
    for (Index i = 0; i < atoms; ++i) starts[i + 1] += starts[i];
    for (Index k = 0; k < count; ++k) {
        const std::int32_t i = pairs[2 * k], j = pairs[2 * k + 1];
        double image[3];
        for (int x = 0; x < 3; ++x)
            image[x] = vectors[3 * k + x] - positions[3 * j + x] + positions[3 * i + x];
        std::int32_t s[3];
        for (int x = 0; x < 3; ++x) {
            s[x] = std::lrint(image[0] * inverse[x] + image[1] * inverse[3 + x] +
                              image[2] * inverse[6 + x]);
        }
        candidates[--starts[i]] = {j, {s[0], s[1], s[2]}};
        candidates[--starts[j]] = {i, {-s[0], -s[1], -s[2]}};
    }
}

// False if an atom breaks the rules.
EXPORT int minidp_count_edges(const SkinList* list, const EdgeRules* rules, Index* offsets) {
    try {
        rules->count(*list, 0, list->atoms, offsets);
        return true;
    } catch (const AtomError&) {
        return false;
    }
}

EXPORT void minidp_write_edges(const SkinList* list, const EdgeRules* rules, const Index* offsets,
                               Index* neighbors, double* vectors) {
    rules->write(*list, 0, list->atoms, offsets, neighbors, vectors);
}
