// The caller's graph, and how threads and ranks share it: the far end of an edge may be another
// thread's atom, or a ghost of another rank's.
#pragma once
#include "core/arena.h"

inline double* edge_row(const Array& array, Index edge) { return array.as<double>() + 3 * edge; }

// The first features of `count` atoms from `first` on, from the caller; and their derivatives,
// back.
inline void read_nodes(const Call& call, Index first, Index count, Matrix nodes) {
    const Index n = call.nodes.columns;
    nodes.clear(count);
    for (Index i = 0; i < count; ++i)
        std::copy_n(call.nodes.as<Real>() + (first + i) * n, n, nodes.place(i, 0));
}
inline void write_node_gradient(const Call& call, Index first, Index count, Matrix dnodes) {
    const Index n = call.nodes.columns;
    Real* out = call.node_gradient.as<Real>() + first * n;
    for (Index i = 0; i < count; ++i)
        std::copy_n(dnodes.place(i, dnodes.width), n, out + i * n);  // the tangents
}

struct Graph {
    const Call& call;
    const Index *offsets = call.edge_offsets.as<Index>(), *neighbors = call.neighbors.as<Index>();
    Index all_count = call.nodes.rows,
          atom_count = all_count - call.ghosts;  // with ghosts, and not
    Index edge_count = call.neighbors.rows, most_edges = 0;

    // `width` is that of the first features which the family reads.
    Graph(const Call& call, Index width) : call(call) {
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

// The far ends of one thread's edges, numbered in order. The thread sums what it sends back to them
// in rows of its own: so it needs no lock, its sums repeat exactly, and it holds no rows for other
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
        : call(call), rows(rows), columns(columns), owned(graph.atom_count), all(graph.all_count) {
        buffer = arena.take<double>(call.exchange && layers > 1 ? all * rows * columns : 0);
        require(call.exchange || !call.ghosts || layers == 1, "ghosts need an exchange");
        call.exchange_width = layers > 1 ? rows * columns : 0;
    }

    // Gives each ghost its owner's features.
    void fill(Matrix x) const { exchange(x, 0, owned, false, owned, all); }
    // Adds each ghost's derivatives to its owner's.
    void fold(Matrix dx) const { exchange(dx, 0, all, true, 0, owned); }

    // Once every thread has finished a layer's edges: what they sent back, with `each` rows for an
    // atom, replaces `total`, which is then folded.
    template <class Workers>
    void collect(Matrix total, Index each, Index atoms, const Workers& workers) const {
        in_parallel(call.threads, [&](Index t) {
            const Index begin = atoms * t / call.threads, end = atoms * (t + 1) / call.threads;
            total.from(begin * each).clear((end - begin) * each);
            for (const auto& other : workers)
                other.far_ends.add(total, {other.dsent.data, total.width}, each, begin, end);
        });
        fold(total);
    }

  private:
    const Call& call;
    const Index rows, columns, owned, all;
    double* buffer;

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
