// pair_style minidp. LAMMPS gives the domains, the ghosts and the neighbour list.
#pragma once
#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <set>
#include <sstream>
#include <thread>
#include <utility>
#include <vector>

#include "atom.h"
#include "comm.h"
#include "error.h"
#include "fix.h"
#include "force.h"
#include "memory.h"
#include "minidp.h"
#include "modify.h"
#include "neigh_list.h"
#include "neighbor.h"
#include "pair.h"
#include "update.h"

namespace LAMMPS_NS {

class PairMinidp : public Pair {
  public:
    explicit PairMinidp(LAMMPS* lmp) : Pair(lmp) {
        single_enable = restartinfo = 0;
        one_coeff = manybody_flag = no_virial_fdotr_compute = 1;
    }
    ~PairMinidp() override {
        memory->destroy(setflag);
        memory->destroy(cutsq);
        memory->destroy(scale);
    }

    void settings(int count, char** words) override {
        std::vector<std::string> paths;
        std::map<std::string, std::vector<double>> given;
        std::vector<double>* values = nullptr;
        const char* head = nullptr;
        std::string precision = "auto";
        for (int k = 0; k < count; ++k) {
            const std::string word = words[k];
            if (word == "head")
                head = ++k < count ? words[k] : "";
            else if (word == "precision")
                precision = ++k < count ? words[k] : "";
            else if (word == "charge" || word == "spin" || word == "fparam")
                values = &given[word];
            else if (values)
                values->push_back(utils::numeric(FLERR, word, false, lmp));
            else
                paths.push_back(word);
        }
        bits = precision == "single" ? 32 : precision == "double" ? 64 : 0;
        bool sound = !paths.empty() && (bits || precision == "auto");
        for (const auto& [key, numbers] : given)
            sound &= key == "fparam" ? !numbers.empty() : numbers.size() == 1;
        if (!sound)
            refuse(
                "write: pair_style minidp MODEL [MODEL ...] [head NAME] [charge Q] [spin S] "
                "[fparam X ...] [precision single|double]");

        const auto input = [&](const char* key) {
            return given.count(key) ? given[key].data() : nullptr;
        };
        minidp_inputs inputs{input("charge"), input("spin"), input("fparam"), 0, head};
        inputs.fparam_count = given["fparam"].size();
        members.clear();
        comm_forward = 0;
        warned = false;
        for (const std::string& path : paths) {
            Member member{{minidp_open(path.c_str(), &inputs), minidp_close}, path, {}};
            agree(member.model ? "" : minidp_error());
            comm_forward = std::max(comm_forward, minidp_exchange_width(member.model.get()));
            members.push_back(std::move(member));
        }
        comm_reverse = std::max(comm_forward, 3);
        centroidstressflag = comm_forward ? CENTROID_NOTAVAIL : CENTROID_AVAIL;
    }

    // * * and an element for each atom type. In a hybrid style, NULL leaves a type out.
    void coeff(int count, char** words) override {
        const int size = atom->ntypes + 1;
        if (count != size + 1)
            refuse(text("pair_coeff * * must name an element for each of the ", size - 1,
                        " atom types. The model belongs in pair_style."));
        if (!allocated) {
            memory->create(setflag, size, size, "pair:setflag");
            memory->create(cutsq, size, size, "pair:cutsq");
            memory->create(scale, size, size, "pair:scale");
            map = new int[size];
            allocated = 1;
        }
        std::fill_n(scale[0], size * size, 1);
        map_element2type(count - 2, words + 2);
        map_types();
        warned = false;
    }

    void init_style() override {
        const std::string units = update->unit_style;
        if (units != "metal" && units != "real")
            refuse("units " + units + " are not supported. Use units metal or real.");
        energy_unit = units == "real" ? 23.060547830619026 : 1;
        if (!force->newton_pair)
            refuse("forces on ghost atoms must reach their owners. Use newton on.");
        check_heat_flux();
        const auto& fixes = modify->get_fix_list();
        moving =
            std::any_of(fixes.begin(), fixes.end(), [](Fix* f) { return f->time_integrate; }) &&
            modify->get_fix_by_style("^numdiff").empty() && !has_compute("^born/matrix");
        map_types();
        check_masses();
        neighbor->add_request(this, NeighConst::REQ_FULL);
    }

    double init_one(int i, int j) override {
        if (!setflag[i][j])
            refuse("an atom type has no element. Name one in pair_coeff, or use a hybrid style.");
        double cutoff = 0;
        for (const Member& member : members)
            cutoff = std::max(cutoff, minidp_cutoff(member.model.get()));
        return cutoff;
    }

    void compute(int eflag, int vflag) override {
        ev_init(eflag, vflag);
        list_bonded_neighbors();
        exchanged = 0;
        const std::size_t all = atom->nlocal + atom->nghost;
        virials.assign(vflag_atom ? 9 * all : 0, 0);
        centroids.assign(cvflag_atom ? 9 * all : 0, 0);
        minidp_results results{};
        results.failed_atom = -1;
        results.weight = common_scale() * energy_unit / members.size();
        results.energies = eflag_atom ? eatom : nullptr;
        results.virials = vflag_atom ? virials.data() : nullptr;
        results.forces = all ? atom->f[0] : nullptr;
        novelties.assign(wants_novelty ? atom->nlocal + 1 : 0, 0);  // as for the deviations
        results.novelties = wants_novelty ? novelties.data() : nullptr;
        members.size() == 1 ? run(members[0], results) : run_committee(results);
        if (eflag_global) eng_vdwl += results.energy;
        if (vflag_global) add_symmetric(virial, results.virial);
        for (std::size_t i = 0; vflag_atom && i < all; ++i)
            add_symmetric(vatom[i], &virials[9 * i]);
        for (std::size_t i = 0; cvflag_atom && i < all; ++i) {
            for (int k = 0; k < 9; ++k)
                cvatom[i][k] += centroids[9 * i + 3 * axes[k][0] + axes[k][1]];
        }
    }

    void finish() override {
        if (comm->me == 0)
            utils::logmesg(lmp, text("minidp exchanged ", exchanged,
                                     " bytes for each ghost in the last step\n"));
    }

    // For fix adapt; and for fix pair, which sets the flag on the steps where it wants the novelty.
    void* extract(const char* name, int& dimensions) override {
        dimensions = name == std::string("scale") ? 2 : 0;
        if (dimensions) return scale;
        return name == std::string("novelty_flag") ? &wants_novelty : nullptr;
    }
    void* extract_peratom(const char* name, int& columns) override {
        columns = 0;
        if (name == std::string("novelty"))  // also asked before the first step, for the columns
            return novelties.empty() ? nullptr : novelties.data();
        if (name != std::string("deviation") || members.size() < 2)
            refuse(
                "its per-atom fields are `novelty 1`, and `deviation 0`, which needs several "
                "models.");
        return deviations.data();
    }

    int pack_forward_comm(int count, int* atoms, double* buffer, int, int*) override {
        for (int k = 0; k < count; ++k)
            std::copy_n(rows + width * atoms[k], width, buffer + width * k);
        return count * width;
    }
    void unpack_forward_comm(int count, int first, double* buffer) override {
        std::copy_n(buffer, width * count, rows + width * first);
    }
    int pack_reverse_comm(int count, int first, double* buffer) override {
        std::copy_n(rows + width * first, width * count, buffer);
        return count * width;
    }
    void unpack_reverse_comm(int count, int* atoms, double* buffer) override {
        for (int k = 0; k < count; ++k) {
            for (std::size_t c = 0; c < width; ++c) rows[width * atoms[k] + c] += *buffer++;
        }
    }

  private:
    struct Member {
        std::unique_ptr<minidp_model, void (*)(minidp_model*)> model;
        std::string path;
        std::vector<int> type_of;  // LAMMPS's atom types
    };
    static constexpr int axes[9][2] = {{0, 0}, {1, 1}, {2, 2}, {0, 1}, {0, 2},
                                       {1, 2}, {1, 0}, {2, 0}, {2, 1}};
    std::vector<Member> members;
    int bits = 0;         // of the precision that was asked for
    bool moving = false;  // whether a run is MD, with no finite differences
    double** scale = nullptr;
    double energy_unit = 1;  // 1 eV in LAMMPS's units
    bool warned = false;
    std::vector<int> types;
    std::vector<double> virials, centroids, deviations, novelties;
    int wants_novelty = 0;
    double* rows = nullptr;  // being exchanged
    std::size_t width = 0, exchanged = 0;

    // Not by LAMMPS's fmt, whose symbols differ between releases.
    template <class... Parts> static std::string text(const Parts&... parts) {
        std::ostringstream out;
        (out << ... << parts);
        return out.str();
    }

    // On every rank.
    [[noreturn]] void refuse(const std::string& problem) const {
        error->all(FLERR, "pair_style minidp: " + problem);
    }

    // A file may be missing on some nodes only. Every rank then gives the first one's problem.
    void agree(std::string problem) const {
        int first = problem.empty() ? comm->nprocs : comm->me, length = problem.size();
        MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, world);
        if (first == comm->nprocs) return;
        MPI_Bcast(&length, 1, MPI_INT, first, world);
        problem.resize(length);
        MPI_Bcast(problem.data(), length, MPI_CHAR, first, world);
        refuse(first ? text("on rank ", first, ", ", problem) : problem);
    }

    bool has_compute(const char* style) const {
        return !modify->get_compute_by_style(style).empty();
    }

    void check_heat_flux() const {
        const bool flux = has_compute("^heat/flux");
        if (comm_forward && (flux || has_compute("^centroid/stress/atom")))
            refuse(
                "heat flux needs a model of one layer. Distil this one: minidp learn STRUCTURE "
                "teacher=MODEL model.preset=small");
        if (has_compute("^heat/flux/.*tally"))
            refuse("a tally of pairs would miss its share of the flux. Use compute heat/flux.");
        // Which of them a flux reads is private to it.
        if (flux && has_compute("^stress/atom"))
            refuse(
                "compute heat/flux would be wrong with compute stress/atom. Use "
                "centroid/stress/atom in its place, everywhere.");
    }

    // Each run starts by leaving the pairs whose special_bonds are 0 out of every list, also if
    // their bond comes later. With a flag of 2 they stay, marked, as they do for Ewald sums.
    void list_bonded_neighbors() const {
        int *first = neighbor->special_flag + 1, *end = first + 3;
        if (!atom->molecular || !std::count(first, end, 0)) return;
        std::replace(first, end, 0, 2);
        neighbor->build(0);
    }

    // A many-body energy has no share for each pair of types.
    double common_scale() const {
        std::set<double> found;
        for (int i = 1; i <= atom->ntypes; ++i) {
            for (int j = i; j <= atom->ntypes; ++j) {
                if (map[i] >= 0 && map[j] >= 0) found.insert(scale[i][j]);
            }
        }
        if (found.size() > 1)
            refuse("its scale must be the same for all of its types. Name them all in fix adapt.");
        return *found.begin();
    }

    void map_types() {
        for (Member& member : members) {
            member.type_of.assign(atom->ntypes + 1, -1);
            for (int t = 1; t <= atom->ntypes; ++t) {
                if (map[t] < 0) continue;
                member.type_of[t] = minidp_type(member.model.get(), elements[map[t]]);
                if (member.type_of[t] < 0) refuse(member.path + ": " + minidp_error());
            }
        }
    }

    // An isotope or a made-up mass is the user's choice. Masses that fit another order are a slip.
    void check_masses() {
        const std::map<std::string, double> masses = {
#include "masses.inc"  // `minidp plugin` writes it
        };
        const auto suits = [&](int type, int named) {
            const std::string symbol = elements[map[named]];
            const double room = symbol == "H" ? 2.1 : 0.6;  // hydrogen's isotopes are common
            return std::abs(atom->mass[type] - masses.at(symbol)) <= room;
        };
        std::vector<int> odd;
        for (int t = 1; atom->mass && t <= atom->ntypes; ++t) {
            if (map[t] >= 0 && atom->mass_setflag[t] && !suits(t, t)) odd.push_back(t);
        }
        for (const int t : odd) {
            const std::string problem = text("atom type ", t, " has the mass ", atom->mass[t],
                                             ", and pair_coeff makes it ", elements[map[t]]);
            if (std::any_of(odd.begin(), odd.end(), [&](int other) { return suits(t, other); }))
                refuse(problem + ". Name the elements in the order of the atom types.");
            if (comm->me == 0 && !warned) error->warning(FLERR, problem + ". Check both.");
        }
        warned = true;
    }

    static void exchange(void* context, double* rows, int width, int reverse) {
        PairMinidp* pair = static_cast<PairMinidp*>(context);
        pair->rows = rows;
        pair->width = width;
        pair->exchanged += width * sizeof(double);
        reverse ? pair->comm->reverse_comm(pair, width) : pair->comm->forward_comm(pair, width);
    }

    void run(const Member& member, minidp_results& results) {
        const int owned = atom->nlocal, all = owned + atom->nghost;
        types.assign(all, -1);  // an owned atom that is not in the list has no valid entry there
        // fix gcmc tries a deletion by taking the atom out of the group "all". It must then add
        // nothing, not a lone atom's energy.
        const auto set_type = [&](int i) {
            types[i] = atom->mask[i] & 1 ? member.type_of[atom->type[i]] : -1;
        };
        std::for_each(list->ilist, list->ilist + list->inum, set_type);
        for (int i = owned; i < all; ++i) set_type(i);
        const minidp_system system{owned,        atom->nghost,   all ? atom->x[0] : nullptr,
                                   types.data(), list->numneigh, list->firstneigh,
                                   exchange,     this,           comm->nthreads};
        // Small differences of single-precision results are mostly rounding, and statics are cheap.
        const bool dynamics = moving && update->whichflag == 1 && update->nsteps > 0;
        minidp_model* model = member.model.get();
        if (minidp_set_precision(model, bits || dynamics ? bits : 64) == 0 &&
            minidp_compute_flux(model, &system, &results,
                                cvflag_atom ? centroids.data() : nullptr) == 0)
            return;
        const int i = results.failed_atom;
        const std::string where = i < 0 ? "" : text(", atom ", atom->tag_enable ? atom->tag[i] : i);
        const std::string problem =
            text("pair_style minidp, step ", update->ntimestep, where, ": ", minidp_error());
        if (comm->nprocs > 1) {  // when a rank aborts, mpiexec drops what it has yet to pass on
            std::fprintf(stderr, "%s\n", problem.c_str());
            std::this_thread::sleep_for(std::chrono::milliseconds(500));
        }
        error->one(FLERR, problem);
    }

    // The mean, and each atom's deviation √⟨|F − ⟨F⟩|²⟩.
    void run_committee(minidp_results& results) {
        const std::size_t owned = atom->nlocal;
        std::vector<double> share, mean(3 * owned);
        deviations.assign(owned + 1, 0);  // never empty, or fix pair would take it for missing
        for (const Member& member : members) {
            share.assign(3 * (owned + atom->nghost), 0);
            results.forces = share.data();
            run(member, results);
            exchange(this, share.data(), 3, true);
            for (std::size_t k = 0; k < 3 * owned; ++k) {
                mean[k] += share[k];
                deviations[k / 3] += members.size() * share[k] * share[k];
            }
        }
        for (std::size_t k = 0; k < 3 * owned; ++k) {
            atom->f[0][k] += mean[k];
            deviations[k / 3] -= mean[k] * mean[k];
        }
        for (double& square : deviations) square = std::sqrt(std::max(square, 0.0));
    }

    static void add_symmetric(double* six, const double* nine) {
        for (int k = 0; k < 6; ++k) {
            const auto [a, b] = axes[k];
            six[k] += (nine[3 * a + b] + nine[3 * b + a]) / 2;
        }
    }
};

}  // namespace LAMMPS_NS
