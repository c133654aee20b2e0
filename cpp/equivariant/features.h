// Equivariant features of a tile of atoms, and Mix, which multiplies their channels.

// So many atoms go through a layer together: enough to fill a matrix product's registers, and few
// enough to stay in the cache.
constexpr int tile = 8;
constexpr int most_node_degree = 2;

// Rows go by component, then atom, so that each degree is one matrix. Scalars come first.
constexpr Index tile_rows(int degree) { return tile * components(degree); }
constexpr Index degree_rows(int degree) { return tile * (2 * degree + 1); }
constexpr Index row_of(int atom, int component) { return tile * component + atom; }
INLINE Matrix of_degree(Matrix x, int degree) { return x.from(tile * degree * degree); }

// Calls use(row, column, l tile + atom) for each vector of the degrees l from `low` to `high`.
template <class Use> INLINE void for_features(int low, int high, Index width, const Use& use) {
    for (std::size_t l = low; l <= std::size_t(high); ++l) {
        for (Index c = 0; c < width; c += lanes) {
            for (std::size_t a = l * l; a < (l + 1) * (l + 1); ++a)
                UNROLLED(atom, tile) use(a * tile + atom, c, l * tile + atom);
        }
    }
}

// y = x w for whole tiles, if w is square and `width` wide. With sizes that the compiler knows, the
// rows of x need no register each.
template <Index width>
NOINLINE void multiply_square(Matrix y, Matrix x, const Packed& w, Index rows, Write write) {
    constexpr int vectors = std::min<int>(width / lanes, block_vectors);
    constexpr int step = 2 * vectors <= block_vectors ? 8 : 4;
    for (Index c = 0; c < width; c += vectors * lanes) {
        const Product p{x.data, width, w.data + c * width, vectors * lanes, y.data + c, width,
                        width,  write};
        for (Index row = 0; row < rows * planes; row += step)
            product_block<step, vectors, false>(p, row);
    }
}

INLINE void multiply_tile(Matrix y, Matrix x, const Packed& w, Index rows, Write write) {
    if (w.rows == 16 && w.width == 16) return multiply_square<16>(y, x, w, rows, write);
    if (w.rows == 32 && w.width == 32) return multiply_square<32>(y, x, w, rows, write);
    multiply(y, x, w, rows, write);
}

// One matrix for each degree.
struct Mix {
    Weight matrices[most_degree + 1];
    int degree = 0;

    NOINLINE void forward(Matrix y, Matrix x, Write write = Write::replace) const {
        for (int l = 0; l <= degree; ++l)
            multiply_tile(of_degree(y, l), of_degree(x, l), matrices[l].forward, degree_rows(l),
                          write);
    }
    NOINLINE void backward(const Learner& learn, Matrix x, Matrix dx, Matrix dy,
                           Write write = Write::add) const {
        for (int l = 0; l <= degree; ++l) {
            learn.matrix(matrices[l], of_degree(x, l), of_degree(dy, l), degree_rows(l));
            multiply_tile(of_degree(dx, l), of_degree(dy, l), matrices[l].backward, degree_rows(l),
                          write);
        }
    }

    // The same scalars through each matrix. Row l tile + atom of y has degree l's result.
    NOINLINE void from_scalars(Matrix y, Matrix x) const {
        for (int l = 0; l <= degree; ++l)
            multiply_tile(y.from(l * tile), x, matrices[l].forward, tile, Write::replace);
    }
    void from_scalars_backward(const Learner& learn, Matrix x, Matrix dx, Matrix dy) const {
        for (int l = 0; l <= degree; ++l)
            learn.through(matrices[l], x, dx, dy.from(l * tile), tile);
    }
};
