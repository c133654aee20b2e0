// Prints the float32 GFLOP/s of independent fused multiply-adds on all cores: the machine's limit.
#include <omp.h>

#include <cstdio>

#if defined(__AVX512F__)
typedef float Vec __attribute__((vector_size(64)));
#elif defined(__AVX__)
typedef float Vec __attribute__((vector_size(32)));
#else
typedef float Vec __attribute__((vector_size(16)));
#endif

int main(int argc, char**) {
    constexpr long rounds = 100'000'000, chains = 12;
    float total = 0;
    const double start = omp_get_wtime();
#pragma omp parallel reduction(+ : total)
    {
        const Vec factor = Vec{} + 0.5f * argc, term = Vec{} + 1.0f * argc;
        Vec x[chains];
        for (int i = 0; i < chains; ++i) x[i] = term * float(i);
        for (long round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
            for (int i = 0; i < chains; ++i) x[i] = x[i] * factor + term;
        }
        for (int i = 0; i < chains; ++i) {
            for (unsigned lane = 0; lane < sizeof(Vec) / 4; ++lane) total += x[i][lane];
        }
    }
    const double operations = 2.0 * sizeof(Vec) / 4 * chains * rounds * omp_get_max_threads();
    std::printf("%f\n", operations / (omp_get_wtime() - start) / 1e9);
    return total == 0;
}
