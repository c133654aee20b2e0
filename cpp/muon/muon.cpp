// One update of all the weights: the twin of minidp/training/optimizer.py and muon.py, which on a
// small batch take as long as the kernels.
static constexpr bool training = false;
#include <cstring>

#include "core/dual.h"
#include "core/settings.h"
#include "core/threads.h"

namespace {
#include "core/matrix.h"

struct Update {  // minidp/native/binding.py mirrors it field by field
    Real *weights, *first, *second, *gradient, *scales, *rest, *average;
    const Index (*matrices)[3];  // Muon's: the start, the rows and the columns
    Index matrix_count, adam_start, table_start, table_width, size, threads;
    double clip, rate, muon_decay, adam_decay, average_share;
    double momentum, beta1, beta2, epsilon, step, iterations, quintic[3];
};

void product(Matrix c, Matrix a, Matrix b, Index rows, Index depth) {
    for (Index at = 0; at < c.width; at += panel) {
        product_panel<false>(
            {a.data, a.width, b.data + at, b.width, c.data + at, c.width, depth, Write::replace},
            rows, std::min(panel, c.width - at));
    }
}

// X becomes about X (XᵀX)^(−1/2), where X is the matrix or its transpose, whichever is tall.
void orthogonalize(const Update& u, Real* matrix, Index rows, Index columns) {
    const Index n = std::min(rows, columns), tall = std::max(rows, columns);
    const auto at = [&](Index i, Index j) -> Real& {
        return matrix[rows >= columns ? i * columns + j : j * columns + i];
    };
    static thread_local std::vector<Real> scratch;
    scratch.assign(lanes + (2 * tall + 4 * n) * padded(n) + n * padded(tall), 0);
    Real* free =
        scratch.data() + -reinterpret_cast<std::uintptr_t>(scratch.data()) / sizeof(Real) % lanes;
    const auto take = [&](Index count, Index width) {
        return Matrix{std::exchange(free, free + count * padded(width)), padded(width)};
    };
    Matrix x = take(tall, n), turned = take(n, tall), result = take(tall, n);
    Matrix gram = take(n, n), factor = take(n, n), root = take(n, n), spare = take(n, n);
    for (Index i = 0; i < tall; ++i) {
        for (Index j = 0; j < n; ++j) *x.place(i, j) = *turned.place(j, i) = at(i, j);
    }
    product(gram, turned, x, n, tall);
    Real trace = 1e-24;
    for (Index i = 0; i < n; ++i) trace += *gram.place(i, i);
    const Real a = u.quintic[0], b = u.quintic[1], c = u.quintic[2], over = 1 / trace;
    for (Index i = 0; i < n * gram.width; ++i) gram.data[i] *= over;
    for (Index iteration = 0; iteration < u.iterations; ++iteration) {
        if (iteration) {
            product(spare, factor, gram, n, n);
            product(gram, spare, factor, n, n);
        }
        product(factor, gram, gram, n, n);
        for (Index i = 0; i < n * gram.width; ++i)
            factor.data[i] = b * gram.data[i] + c * factor.data[i];
        for (Index i = 0; i < n; ++i) *factor.place(i, i) += a;
        iteration ? product(spare, root, factor, n, n) : spare.copy(factor, n);
        std::swap(root, spare);
    }
    product(result, x, root, tall, n);
    const Real scale = sqrt(over);
    for (Index i = 0; i < tall; ++i) {
        for (Index j = 0; j < n; ++j) at(i, j) = scale * *result.place(i, j);
    }
}

void muon(const Update& u, Index start, Index rows, Index columns) {
    const Index end = start + rows * columns;
    const Real clip = u.clip, momentum = u.momentum, decay = u.muon_decay;
    for (Index i = start; i < end; ++i) {
        const Real g = clip * u.gradient[i];
        u.first[i] += (1 - momentum) * (g - u.first[i]);
        u.gradient[i] = g + momentum * (u.first[i] - g);
    }
    orthogonalize(u, u.gradient + start, rows, columns);
    const Real rate = u.rate * 0.2 * sqrt(std::max(rows, columns));
    for (Index i = start; i < end; ++i)
        u.weights[i] += decay * (u.rest[i] - u.weights[i]) - rate * u.scales[i] * u.gradient[i];
}

void adam(const Update& u, Index start, Index end) {
    const Real clip = u.clip, kept = 1 - u.adam_decay, epsilon = u.epsilon;
    const Real share1 = 1 - u.beta1, rate = u.rate / (1 - std::pow(u.beta1, u.step));
    const Real share2 = 1 - u.beta2, over = 1 / (1 - std::pow(u.beta2, u.step));
#pragma GCC ivdep
    for (Index i = start; i < end; ++i) {
        const Real g = clip * u.gradient[i];
        u.first[i] += share1 * (g - u.first[i]);
        u.second[i] += share2 * (g * g - u.second[i]);
        u.weights[i] = kept * u.weights[i] -
                       rate * u.scales[i] * u.first[i] / (sqrt(over * u.second[i]) + epsilon);
    }
}

}  // namespace

EXPORT void minidp_update(const Update* update) {
    const Update u = *update;
    const auto share = [&](Index count, Index t) { return count * t / u.threads; };
    for (Index row = u.table_start; row < u.size; row += u.table_width) {
        const Real* g = u.gradient + row;
        if (std::any_of(g, g + u.table_width, [](Real x) { return x != 0; }))
            adam(u, row, row + u.table_width);
    }
    in_parallel(u.threads, [&](Index t) {
        for (Index m = 0; m < u.matrix_count; ++m) {
            const auto [start, rows, columns] = u.matrices[m];
            if (start * u.threads / u.adam_start == t) muon(u, start, rows, columns);
        }
        const Index count = u.table_start - u.adam_start;
        adam(u, u.adam_start + share(count, t), u.adam_start + share(count, t + 1));
    });
    in_parallel(u.threads, [&](Index t) {
        const Real part = u.average_share;
        for (Index i = share(u.size, t), end = share(u.size, t + 1); i < end; ++i)
            u.average[i] += part * (u.weights[i] - u.average[i]);
    });
}
