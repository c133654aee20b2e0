// What LAMMPS calls on `plugin load`. `minidp plugin` defines the release of the headers:
// RELEASE_NAME, such as "22 Jul 2025", and RELEASE_NUMBER, 20250722, or 0 if it is unknown.
#include "library.h"
#include "pair_minidp.h"

using LAMMPS_NS::LAMMPS;

struct Registration {  // as LAMMPS's manual gives it; no build ships the header
    const char *version, *style, *name, *info, *author;
    void* (*create)(LAMMPS*);
    void* handle;
};

// Classes differ between releases and between MPIs, so a later step would fail in a misleading way.
static std::string mismatch(void* lammps) {
    const int release = lammps_version(lammps);
    if (RELEASE_NUMBER && release != RELEASE_NUMBER)
        return "LAMMPS release " + std::to_string(RELEASE_NUMBER) + ", and this is " +
               std::to_string(release);
    char name[1 << 14] = {};  // more than any MPI writes
    int length;
    MPI_Get_library_version(name, &length);
    const bool open_mpi = std::string(name).find("Open MPI") != std::string::npos;
#ifdef OPEN_MPI
    return open_mpi ? "" : "Open MPI, and this LAMMPS has another MPI";
#else
    return open_mpi ? "another MPI, and this LAMMPS has Open MPI" : "";
#endif
}

extern "C" void lammpsplugin_init(void* lammps, void* handle, void* register_plugin) {
    if (const std::string other = mismatch(lammps); !other.empty()) {
        const std::string text = "minidpplugin.so was built for " + other +
                                 ". Run `minidp plugin` with this build's headers.";
        // Through the C interface, the only one that every build shares.
        return lammps_error(lammps, LMP_ERROR_ALL | LMP_ERROR_WORLD, text.c_str());
    }
    const auto create = [](LAMMPS* lmp) -> void* { return new LAMMPS_NS::PairMinidp(lmp); };
    Registration pair{RELEASE_NAME, "pair", "minidp", "minidp potentials",
                      "minidp",     create, handle};
    reinterpret_cast<void (*)(Registration*, void*)>(register_plugin)(&pair, lammps);
}
