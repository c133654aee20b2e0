// From a model's settings to its family's kernels, for Python and for libminidp.
#pragma once
#include <dlfcn.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/settings.h"

using Json = nlohmann::json;

// Its message holds the cure. Any other exception from a file means that it is damaged.
struct Refusal : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// Those that this processor runs, the fastest last.
inline std::vector<std::string> instruction_sets() {
    std::vector<std::string> sets = {"portable"};
#if defined(__x86_64__)
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back("avx2");
    if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        sets.push_back("avx512");
#endif
    return sets;
}

inline Settings read_settings(const Json& given) {
    Settings settings;
    for (const auto& [key, value] : given.items()) {
        if (value.is_string()) settings.words[key] = value;
        if (value.is_boolean()) settings.numbers[key] = value.get<bool>();
        if (value.is_number()) settings.numbers[key] = value;
        if (value.is_null()) settings.lists[key] = {};
        if (value.is_array() && (value.empty() || value[0].is_number()))
            value.get_to(settings.lists[key]);
    }
    return settings;
}

// The families' libraries lie beside this one. They stay loaded.
inline Kernels load_kernels(const Json& given, const std::string& instruction_set) {
    const Settings settings = read_settings(given);
    const std::string family = settings.word("family");
    const std::string precision =
        settings.choice("precision", {"float32", "float64"}) ? "float64" : "float32";
    Dl_info self;
    dladdr(reinterpret_cast<void*>(&read_settings), &self);
    std::filesystem::path path = self.dli_fname;
    path.replace_filename("_" + family + "_" + instruction_set + "_" + precision + ".so");
    if (family.find('/') != std::string::npos || !std::filesystem::exists(path))
        throw Refusal("its family has no native kernels here. Upgrade minidp, or use Python.");
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (!library)
        throw Refusal(std::string("its kernels do not load (") + dlerror() +
                      "). Reinstall minidp.");
    const auto pass = [&](const char* name) {
        return reinterpret_cast<Status (*)(Call*)>(dlsym(library, name));
    };
    return {settings, pass("minidp_force_pass"), pass("minidp_training_pass")};
}
