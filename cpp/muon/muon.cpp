// minidp/training/muon.py, for a stack of small square matrices, where BLAS is slow.
static constexpr bool training = false;
#include <cstring>

#include "core/dual.h"
#include "core/settings.h"
#include "core/threads.h"

namespace {
#include "core/matrix.h"

// c = a b, for n × n matrices.
void square_product(Matrix c, Matrix a, Matrix b, Index n) {
    for (Index at = 0; at < c.width; at += panel) {
        product_panel<false>(
            {a.data, a.width, b.data + at, b.width, c.data + at, c.width, n, Write::replace}, n,
            std::min(panel, c.width - at));
    }
}

// X becomes (a + b G + c G²) X, with G = X Xᵀ, again and again.
void orthogonalize(Real* matrix, Index n, const double* quintic, Index iterations, Real* scratch) {
    const Index width = padded(n), size = n * width;
    Matrix x{scratch, width}, other{scratch + size, width};
    const Matrix gram{scratch + 2 * size, width}, factor{scratch + 3 * size, width};
    double squares = 1e-24;
    for (Index i = 0; i < n * n; ++i) squares += matrix[i] * matrix[i];
    const Real scale = 1 / sqrt(squares), a = quintic[0], b = quintic[1], c = quintic[2];
    for (Index i = 0; i < n; ++i) {
        for (Index j = 0; j < n; ++j) *x.place(i, j) = scale * matrix[i * n + j];
    }
    for (Index iteration = 0; iteration < iterations; ++iteration) {
        for (Index i = 0; i < n; ++i) {
            for (Index j = 0; j < n; ++j) *other.place(i, j) = *x.place(j, i);
        }
        square_product(gram, x, other, n);
        square_product(factor, gram, gram, n);
        for (Index i = 0; i < size; ++i) factor.data[i] = b * gram.data[i] + c * factor.data[i];
        for (Index i = 0; i < n; ++i) *factor.place(i, i) += a;
        square_product(other, factor, x, n);
        std::swap(x, other);
    }
    for (Index i = 0; i < n; ++i) std::copy_n(x.place(i, 0), n, matrix + i * n);
}

}  // namespace

EXPORT void minidp_orthogonalize(Real* matrices, Index count, Index n, const double* quintic,
                                 Index iterations, Index threads) {
    struct alignas(Vec) Aligned {
        Real lane[lanes];
    };
    const Index each = 4 * n * padded(n) / lanes;
    std::vector<Aligned> scratch(threads * each);
    in_parallel(threads, [&](Index t) {
        for (Index m = count * t / threads; m < count * (t + 1) / threads; ++m)
            orthogonalize(matrices + m * n * n, n, quintic, iterations, scratch[t * each].lane);
    });
}
