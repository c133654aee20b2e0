// libminidp through its C interface, on each model file named on the command line.
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "include/minidp.h"

#define CHECK(condition) \
    if (!(condition))    \
    std::printf("line %d: %s (%s)\n", __LINE__, #condition, minidp_error()), std::exit(1)

using Numbers = std::vector<double>;

struct Result {
    int status, failed_atom;
    double energy, virial_trace;
    Numbers forces;
};

// A chain, periodic along x, with two images on each side as ghosts.
struct Chain {
    static constexpr int atoms = 6, all = 5 * atoms;
    Numbers x = {0,   0,   0,   1.4, 1.3,  0.2, 2.9, 0.1,  -0.3,
                 3.6, 1.2, 1.4, 0.8, -0.4, 1.9, 0.9, -0.3, 2.5};
    double period = 5;

    static void exchange(void*, double* rows, int width, int reverse) {
        for (int k = atoms * width; k < all * width; ++k) {
            double& owner = rows[k % (atoms * width)];
            reverse ? owner += rows[k] : rows[k] = owner;
        }
    }

    Result compute(minidp_model* model, int threads = 1) const {
        Numbers positions, forces(3 * all);
        for (const int image : {0, -2, -1, 1, 2}) {
            for (int k = 0; k < 3 * atoms; ++k)
                positions.push_back(x[k] + (k % 3 ? 0 : image * period));
        }
        std::vector<int> types(all), counts(atoms, all - 1), others(2 * all);
        std::vector<const int*> neighbors;
        for (int k = 0; k < 2 * all; ++k) {
            others[k] = k % all;
            types[k % all] = k % 2;
        }
        for (int i = 0; i < atoms; ++i) neighbors.push_back(&others[i + 1]);
        const minidp_system system{atoms,        all - atoms,   positions.data(),
                                   types.data(), counts.data(), neighbors.data(),
                                   exchange,     nullptr,       threads};
        minidp_results r{};
        r.weight = 1;
        r.forces = forces.data();
        const int status = minidp_compute(model, &system, &r);
        exchange(nullptr, forces.data(), 3, true);
        forces.resize(3 * atoms);
        return {status, r.failed_atom, r.energy, r.virial[0] + r.virial[4] + r.virial[8], forces};
    }
};

bool near(double a, double b, double tolerance) {
    return std::abs(a - b) < tolerance * (1 + std::abs(b));
}

void test_derivatives(minidp_model* model) {
    constexpr double h = 1e-3, tolerance = 5e-3;  // some files are float32
    const Result result = Chain().compute(model), threaded = Chain().compute(model, 5);
    CHECK(result.status == 0 && threaded.status == 0);
    CHECK(*std::max_element(result.forces.begin(), result.forces.end()) > 10 * tolerance);
    for (int k = 0; k < 3 * Chain::atoms; ++k) {
        Chain up, down;
        up.x[k] += h;
        down.x[k] -= h;
        CHECK(near((down.compute(model).energy - up.compute(model).energy) / (2 * h),
                   result.forces[k], tolerance));
        CHECK(near(threaded.forces[k], result.forces[k], 1e-5));
    }
    const auto energy_at = [&](double scale) {
        Chain chain;
        for (double& x : chain.x) x *= scale;
        chain.period *= scale;
        return chain.compute(model).energy;
    };
    CHECK(near((energy_at(1 - h) - energy_at(1 + h)) / (2 * h), result.virial_trace, tolerance));
}

void test_bad_geometry(minidp_model* model) {
    Chain lost, doubled;
    lost.x[10] = NAN;
    std::copy_n(&doubled.x[6], 3, &doubled.x[12]);
    CHECK(lost.compute(model).status == -1 && lost.compute(model).failed_atom == 3);
    CHECK(doubled.compute(model).status == -1 && doubled.compute(model).failed_atom == 2);
    CHECK(minidp_type(model, "Xe") == -1 && Chain().compute(model).status == 0);
}

minidp_model* open_any_head(const std::string& path) {
    const minidp_inputs inputs{nullptr, nullptr, nullptr, 0, "hybrid"};
    minidp_model* model = minidp_open(path.c_str(), nullptr);
    return model ? model : minidp_open(path.c_str(), &inputs);
}

// A damaged file is refused by name. If it opens, as format 1 may with no checksum, it is safe to
// run; with a checksum it must then be the same model.
void test_damage(const std::string& path, double energy) {
    std::string whole(std::filesystem::file_size(path), 0);
    std::ifstream(path, std::ios::binary).read(whole.data(), whole.size());
    const std::size_t header = whole.rfind("]}}", whole.find(std::string(1, 0), 8));
    const std::string copy =
        std::filesystem::temp_directory_path() / ("minidp-" + std::to_string(getpid()));
    std::mt19937 random(1);
    int refused = 0;
    for (int trial = 0; trial < 200; ++trial) {
        std::string bytes = whole;
        const std::size_t anywhere = random() % bytes.size(), early = random() % header;
        if (trial % 4 == 0) bytes.resize(trial % 8 ? anywhere : early % 20);
        if (trial % 4 == 1) bytes[anywhere] ^= 1 << random() % 8;
        if (trial % 4 == 2) bytes[early] ^= 1 << random() % 8;
        if (trial % 4 == 3)
            bytes[bytes.find_first_of("0123456789", early / 2)] = '0' + random() % 10;
        std::ofstream(copy, std::ios::binary) << bytes;
        minidp_model* model = open_any_head(copy);
        refused += !model;
        CHECK(model || std::string(minidp_error()).find(copy) == 0);
        if (!model) continue;
        const Result result = Chain().compute(model);
        CHECK(whole.find("crc32") == std::string::npos || result.energy == energy);
        minidp_close(model);
    }
    std::filesystem::remove(copy);
    CHECK(refused > 75);
}

int main(int count, char** paths) {
    CHECK(count > 1 && !minidp_open("no such file", nullptr));
    for (int i = 1; i < count; ++i) {
        std::puts(paths[i]);
        minidp_model* model = open_any_head(paths[i]);
        CHECK(model);
        test_derivatives(model);
        test_bad_geometry(model);
        test_damage(paths[i], Chain().compute(model).energy);
        minidp_close(model);
    }
}
