// Matrices of features, and their products with weights.
#pragma once
#include "activation.h"

// A dual row is stored as two plain rows, values and then tangents. So a product with constant
// weights is a plain product with twice the rows.
constexpr Index planes = training ? 2 : 1;

// A view of rows of Numbers. Rows are padded to whole vectors, and the padding is zero.
struct Matrix {
    Real* data = nullptr;
    Index width = 0;

    INLINE Real* place(Index row, Index column) const {
        return data + row * planes * width + column;
    }
    INLINE Matrix from(Index row) const { return {place(row, 0), width}; }

    INLINE Lanes get(Index row, Index column) const {
        const Real* p = place(row, column);
        return make(vec(p), training ? vec(p + width) : Vec{});
    }
    INLINE void set(Index row, Index column, Lanes x) const {
        Real* p = place(row, column);
        vec(p) = value(x);
        if (training) vec(p + width) = tangent(x);
    }
    INLINE void add(Index row, Index column, Lanes x) const {
        set(row, column, get(row, column) + x);
    }

    // Starts fetching from memory. The place need not exist.
    INLINE void prefetch(Index row, Index column) const {
        for (Index plane = 0; plane < planes; ++plane)
            __builtin_prefetch(place(row, column) + plane * width, 0, 2);
    }

    INLINE Number get_one(Index row, Index column) const {
        const Real* p = place(row, column);
        return make(*p, training ? p[width] : 0);
    }
    INLINE void set_one(Index row, Index column, Number x) const {
        Real* p = place(row, column);
        *p = value(x);
        if (training) p[width] = tangent(x);
    }
    INLINE void add_one(Index row, Index column, Number x) const {
        set_one(row, column, get_one(row, column) + x);
    }

    void clear(Index rows) const { std::memset(data, 0, rows * planes * width * sizeof(Real)); }
    void copy(Matrix source, Index rows) const {
        std::memcpy(data, source.data, rows * planes * width * sizeof(Real));
    }
};

// For the smaller matrices, where one shape of tile will do.
template <class Use>
INLINE void activate(const ActivationSpec& spec, Index rows, Matrix z, const Use use) {
    const auto z_at = [=](Index row, Index c) INLINED { return z.get(row, c); };
    activate_tiles<1, 1>(spec, 0, rows, z.width, z_at, use);
}

// A block of the result is held in registers: 6 × 4 vectors of AVX-512's 32, else 6 × 2 of 16.
constexpr int block_vectors = vector_bytes == 64 ? 4 : 2;
constexpr Index panel = block_vectors * lanes;

enum class Write { replace, add };

struct Product {  // c = a b, or c += a b
    const Real* a;
    Index a_stride;
    const Real* b;
    Index b_stride;
    Real* c;
    Index c_stride;
    Index depth;
    Write write;
};

// With `outer`, a is read transposed and with values and tangents swapped. The result is then the
// tangent of aᵀ b, which is what a weight's gradient needs.
template <int rows, int vectors, bool outer> INLINE void product_block(const Product p, Index row) {
    Vec sum[rows][vectors] = {};
    const Real* a = p.a + (outer ? row : row * p.a_stride);
    for (Index k = 0; k < p.depth; ++k) {
        Vec b[vectors];
        UNROLLED(v, vectors) b[v] = vec(p.b + k * p.b_stride + v * lanes);
        UNROLLED(r, rows) {
            const Real x = outer ? a[(k ^ 1) * p.a_stride + r] : a[r * p.a_stride + k];
            UNROLLED(v, vectors) sum[r][v] += x * b[v];
        }
    }
    UNROLLED(r, rows) {
        UNROLLED(v, vectors) {
            Vec& c = vec(p.c + (row + r) * p.c_stride + v * lanes);
            c = p.write == Write::add ? c + sum[r][v] : sum[r][v];
        }
    }
}

template <int rows, int vectors, bool outer>
INLINE void product_rest(const Product& p, Index row, Index left) {
    if (left == rows)
        product_block<rows, vectors, outer>(p, row);
    else if constexpr (rows > 1)
        product_rest<rows - 1, vectors, outer>(p, row, left);
}

// One panel of at most `panel` columns.
template <bool outer, int vectors = block_vectors>
void product_panel(const Product& p, Index rows, Index columns) {
    if constexpr (vectors > 1) {
        if (columns < vectors * lanes) return product_panel<outer, vectors - 1>(p, rows, columns);
    }
    constexpr int step = vectors * 2 <= block_vectors ? 8 : 6;
    Index row = 0;
    for (; row + step <= rows; row += step) product_block<step, vectors, outer>(p, row);
    product_rest<step - 1, vectors, outer>(p, row, rows - row);
}

// A constant matrix, stored panel after panel so that products read it in order.
struct Packed {
    Real* data = nullptr;
    Index rows = 0, width = 0;

    Index panel_width(Index column) const { return std::min(panel, width - column); }

    // Where the first row has this column, and the step to the next row's.
    std::pair<const Real*, Index> column(Index c) const {
        const Index start = c / panel * panel;
        return {data + start * rows + c - start, panel_width(start)};
    }

    void pack(const Real* source, Index columns, Index row_step, Index column_step) const {
        Real* out = data;
        for (Index start = 0; start < width; start += panel) {
            const Index size = panel_width(start), real = std::min(size, columns - start);
            for (Index r = 0; r < rows; ++r, out += size) {
                const Real* in = source + r * row_step + start * column_step;
                for (Index c = 0; c < real; ++c) out[c] = in[c * column_step];
                std::fill(out + real, out + size, 0);
            }
        }
    }
};

// y = x w, on the leading columns of x and y that w has rows and columns for.
INLINE void multiply(Matrix y, Matrix x, const Packed& w, Index rows,
                     Write write = Write::replace) {
    for (Index c = 0; c < w.width; c += panel) {
        const Index size = w.panel_width(c);
        const Real* b = w.data + c * w.rows;
        product_panel<false>({x.data, x.width, b, size, y.data + c, y.width, w.rows, write},
                             rows * planes, size);
    }
}

// gradient += the tangent of xᵀ y, for the first `inputs` columns of x.
inline void add_outer(Real* gradient, Index inputs, Matrix x, Matrix y, Index rows) {
    constexpr Index chunk = 48;  // rows of y that stay in the first-level cache
    for (Index row = 0; row < rows; row += chunk) {
        const Index depth = std::min(chunk, rows - row) * planes;
        for (Index c = 0; c < y.width; c += panel) {
            product_panel<true>({x.place(row, 0), x.width, y.place(row, c), y.width, gradient + c,
                                 y.width, depth, Write::add},
                                inputs, std::min(panel, y.width - c));
        }
    }
}
