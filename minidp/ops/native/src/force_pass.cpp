// Energies and their gradient: the network with plain numbers.
static constexpr bool training = false;
#include "network.h"

EXPORT int minidp_force_pass(Call* call) { return run(*call); }

// So that the binding can refuse a library built from other sources.
EXPORT Index minidp_interface_bytes() { return sizeof(Call) + sizeof(Model); }

// 2 with AVX-512, 1 with AVX2, else 0. Ask the portable build: it is the one sure to run.
EXPORT int minidp_processor_level() {
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                   __builtin_cpu_supports("avx512vl")
               ? 2
               : 1;
#else
    return 0;
#endif
}
