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

extern "C" void lammpsplugin_init(void* lammps, void* handle, void* register_plugin) {
    // Classes differ between releases, so any later step could fail in a misleading way.
    if (RELEASE_NUMBER && lammps_version(lammps) != RELEASE_NUMBER) {
        static_cast<LAMMPS*>(lammps)->error->all(
            FLERR, "minidpplugin.so was built for LAMMPS release " +
                       std::to_string(RELEASE_NUMBER) + ", and this is " +
                       std::to_string(lammps_version(lammps)) +
                       ". Run `minidp plugin` with this release's headers.");
    }
    const auto create = [](LAMMPS* lmp) -> void* { return new LAMMPS_NS::PairMinidp(lmp); };
    Registration pair{RELEASE_NAME, "pair", "minidp", "minidp potentials",
                      "minidp",     create, handle};
    reinterpret_cast<void (*)(Registration*, void*)>(register_plugin)(&pair, lammps);
}
