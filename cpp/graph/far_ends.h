// The atoms at the far ends of edges, which may be another thread's, or ghosts of another rank's.
#pragma once
#include "graph.h"

// Those of one thread's edges, numbered in order. The thread sums what it sends back to them in
// rows of its own: so it needs no lock, its sums repeat exactly, and it holds no rows for other
// atoms.
class FarEnds {
  public:
    Index count = 0;

    // One for each run of atoms between `bounds`.
    static std::vector<FarEnds> of(const Graph& graph, const std::vector<Index>& bounds) {
        std::vector<FarEnds> all(bounds.size() - 1);
        for (FarEnds& ends : all) ends.words.resize(graph.all_count / 64 + 1);
        in_parallel(all.size(), [&](Index t) { all[t].mark(graph, bounds[t], bounds[t + 1]); });
        return all;
    }

    INLINE Index number(std::size_t atom) const {
        const Word& word = words[atom / 64];
        return word.before + __builtin_popcountll(word.bits & (bit(atom) - 1));
    }

    // Adds `part`, which has `rows` rows for each far end, to those of the atoms in [begin, end).
    void add(Matrix total, Matrix part, Index rows, Index begin, Index end) const {
        for (Index atom = begin, k = number(begin); atom < end; ++atom) {
            const std::uint64_t ahead = words[atom / 64].bits >> atom % 64;
            if (!ahead) atom |= 63;
            if (!(ahead & 1)) continue;
            for (Index r = 0; r < rows; ++r) {
                for (Index c = 0; c < total.width; c += lanes)
                    total.add(atom * rows + r, c, part.get(k * rows + r, c));
            }
            ++k;
        }
    }

  private:
    struct Word {
        std::uint64_t bits;  // one for each of 64 atoms
        Index before;        // how many earlier atoms are far ends
    };
    std::vector<Word> words;

    static std::uint64_t bit(std::size_t atom) { return std::uint64_t(1) << atom % 64; }

    void mark(const Graph& graph, Index begin, Index end) {
        for (Index e = graph.offsets[begin]; e < graph.offsets[end]; ++e)
            words[std::size_t(graph.neighbors[e]) / 64].bits |= bit(graph.neighbors[e]);
        for (Word& word : words) {
            word.before = count;
            count += __builtin_popcountll(word.bits);
        }
    }
};

// Passes `rows` × `columns` features of each atom through the caller's `exchange`, if it has one.
// They go without padding, so that ranks on different processors agree.
class Ghosts {
  public:
    Ghosts(Call& call, const Graph& graph, Arena& arena, Index layers, Index rows, Index columns)
        : call(call),
          owned(graph.atom_count),
          all(graph.all_count),
          rows(rows),
          columns(columns),
          buffer(arena.take<double>(call.exchange && layers > 1 ? all * rows * columns : 0)) {
        require(call.exchange || !call.ghosts || layers == 1, "ghosts need an exchange");
        call.exchange_width = layers > 1 ? rows * columns : 0;
    }

    // Gives each ghost its owner's features.
    void fill(Matrix x) const { exchange(x, 0, owned, false, owned, all); }
    // Adds each ghost's derivatives to its owner's.
    void fold(Matrix dx) const { exchange(dx, 0, all, true, 0, owned); }

  private:
    const Call& call;
    const Index owned, all, rows, columns;
    double* const buffer;

    void exchange(Matrix x, Index out, Index out_end, bool reverse, Index in, Index in_end) const {
        if (!call.exchange) return;
        for (Index r = out * rows; r < out_end * rows; ++r)
            std::copy_n(x.place(r, 0), columns, buffer + r * columns);
        call.exchange(call.context, buffer, rows * columns, reverse);
        for (Index r = in * rows; r < in_end * rows; ++r) {
            std::copy_n(buffer + r * columns, columns, x.place(r, 0));
            std::fill(x.place(r, columns), x.place(r, x.width), 0);
        }
    }
};
