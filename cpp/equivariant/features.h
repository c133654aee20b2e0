// Equivariant features of a tile of atoms, and Mix, which multiplies their channels.

// So many atoms go through a layer together: enough to fill a matrix product's registers, and few
// enough to stay in the cache.
constexpr int tile = 4;
constexpr int most_node_degree = 2;

// Rows go by degree, then atom, then component, so that each degree is one matrix. Scalars come
// first.
constexpr Index tile_rows(int degree) { return tile * components(degree); }
constexpr Index degree_rows(int degree) { return tile * (2 * degree + 1); }
INLINE Matrix of_degree(Matrix x, int degree) { return x.from(tile * degree * degree); }

constexpr Index row_of(int atom, int component) {
    const int l = degree_of(component);
    return (tile - 1) * l * l + component + atom * (2 * l + 1);
}

// Calls use(row, column, l tile + atom) for each vector of the degrees l from `low` to `high`.
template <class Use> INLINE void for_features(int low, int high, Index width, const Use& use) {
    for (Index l = low, row = tile * low * low; l <= high; ++l) {
        for (int atom = 0; atom < tile; ++atom) {
            for (int m = 0; m <= 2 * l; ++m, ++row) {
                for (Index c = 0; c < width; c += lanes) use(row, c, l * tile + atom);
            }
        }
    }
}

// One matrix for each degree.
struct Mix {
    Weight matrices[most_degree + 1];
    int degree = 0;

    void forward(Matrix y, Matrix x, Write write = Write::replace) const {
        for (int l = 0; l <= degree; ++l)
            multiply(of_degree(y, l), of_degree(x, l), matrices[l].forward, degree_rows(l), write);
    }
    void backward(const Learner& learn, Matrix x, Matrix dx, Matrix dy,
                  Write write = Write::add) const {
        for (int l = 0; l <= degree; ++l) {
            learn.through(matrices[l], of_degree(x, l), of_degree(dx, l), of_degree(dy, l),
                          degree_rows(l), write);
        }
    }

    // The same scalars through each matrix. Row l tile + atom of y has degree l's result.
    void from_scalars(Matrix y, Matrix x) const {
        for (int l = 0; l <= degree; ++l) multiply(y.from(l * tile), x, matrices[l].forward, tile);
    }
    void from_scalars_backward(const Learner& learn, Matrix x, Matrix dx, Matrix dy) const {
        for (int l = 0; l <= degree; ++l)
            learn.through(matrices[l], x, dx, dy.from(l * tile), tile);
    }
};
