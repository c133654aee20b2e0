// An opened model: its kernels, and its weights as they read them.
#pragma once
#include <dlfcn.h>

#include <numeric>

#include "core/processor.h"
#include "dpa3/load.h"
#include "equivariant/load.h"
#include "inputs.h"
#include "model/terms.h"

namespace {

const std::map<std::string, Body (*)(ModelFile&)> families = {{"dpa3", load_dpa3},
                                                              {"equivariant", load_equivariant}};

inline double atomic_number(const std::string& symbol) {
    std::istringstream symbols(
        "H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As "
        "Se Br Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu "
        "Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np "
        "Pu Am Cm Bk Cf Es Fm Md No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og ");
    int number = 1;
    for (std::string each; symbols >> each; ++number) {
        if (each == symbol) return number;
    }
    throw std::runtime_error("'" + symbol + "' is no element");
}

// The very libraries that Python calls, which lie beside this one. They stay loaded.
inline auto open_force_pass(const std::string& family, const std::string& precision) {
    const std::vector<std::string> sets = {"portable", "avx2", "avx512"};
    const auto usable = sets.begin() + processor_level() + 1;
    const char* asked = std::getenv("MINIDP_INSTRUCTION_SET");
    const std::string set = asked && *asked ? asked : usable[-1];
    if (std::find(sets.begin(), usable, set) == usable)
        throw Refusal("MINIDP_INSTRUCTION_SET is " + set + ", which cannot run here. Unset it.");
    Dl_info self;
    dladdr(&families, &self);
    const auto path = std::filesystem::path(self.dli_fname)
                          .replace_filename("_" + family + "_" + set + "_" + precision + ".so");
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (!library)
        throw Refusal(std::string("its kernels do not load (") + dlerror() +
                      "). Reinstall minidp.");
    return reinterpret_cast<int (*)(Call*)>(dlsym(library, "minidp_force_pass"));
}

class Model {
  public:
    std::vector<std::string> elements;
    std::vector<bool> trained;
    double cutoff;
    Index layers;
    Body body;
    Index kinds;
    Terms terms{};
    Tensor novelty;                   // minidp/potential/novelty.py's maps, if the file has them
    Call call{};                      // with all that is the same for every system
    std::string features, condition;  // in the kernels' precision: each element's row, and one row

    Model(ModelFile& file, const minidp_inputs& inputs)
        : elements(file.get<std::vector<std::string>>("elements")),
          cutoff(file.within("cutoff", 1e-30, 30.0)),
          layers(file.within("layers", 1, 64)),
          single(file.choice("precision", {"float64", "float32"})) {
        const auto family = families.find(file.get<std::string>("family"));
        if (family == families.end())
            throw Refusal("its family is unknown to this release. Upgrade minidp.");
        expect(!elements.empty(), "it has no elements");
        kinds = elements.size(), body = family->second(file);
        features = in_precision(first_features(file, elements.size(), inputs).values);
        head = chosen_head(file, inputs.head);
        read_fitting(file, inputs), read_terms(file);
        const Index width = call.fitting.node_dim;
        if (file.has("novelty")) novelty = file.take("novelty", kinds * (width + 1), width);
        file.skip("dipoles.");
        if (file.settings.at("heads").size() > 1) {
            for (const char* others : {"fitting.", "heads.", "element_energies"}) file.skip(others);
        }
        file.finish();
        terms.force_pass = open_force_pass(family->first, file.get<std::string>("precision"));

        for (const Tensor& weight : body.weights) stored.push_back(in_precision(weight.values));
        for (std::size_t i = 0; i < stored.size(); ++i)
            arrays.push_back({stored[i].data(), body.weights[i].rows, body.weights[i].columns});
        body.weights.clear();
        call.model = body.model.get(), call.weights = arrays.data(),
        call.weight_count = arrays.size();
    }
    Model(const Model&) = delete;

    // `row` holds an atom's last features, in the kernels' precision.
    double novelty_of(Index type, const char* row, std::vector<double>& scratch) const {
        const Index width = novelty.columns;
        const double* map = &novelty.values[type * (width + 1) * width];
        scratch.assign(map + width * width, map + (width + 1) * width);
        for (Index a = 0; a < width; ++a) {
            const double x = single ? reinterpret_cast<const float*>(row)[a]
                                    : reinterpret_cast<const double*>(row)[a];
            for (Index b = 0; b < width; ++b) scratch[b] += x * map[a * width + b];
        }
        return std::sqrt(std::inner_product(scratch.begin(), scratch.end(), scratch.begin(), 0.0));
    }

  private:
    const bool single;
    std::size_t head;
    std::vector<std::string> stored;
    std::vector<Array> arrays;
    std::vector<double> element_energies, charges, contact_distances, crowding;

    std::string in_precision(const std::vector<double>& values) const {
        const auto bytes = [](const auto& x) {
            return std::string(reinterpret_cast<const char*>(x.data()),
                               reinterpret_cast<const char*>(x.data() + x.size()));
        };
        return single ? bytes(std::vector<float>(values.begin(), values.end())) : bytes(values);
    }

    void read_fitting(ModelFile& file, const minidp_inputs& inputs) {
        const std::vector<double> conditions = conditions_of(file, body.head_dim, inputs);
        const auto dims = file.get<std::vector<Index>>("fitting_dims");
        expect(dims.size() <= std::size(call.fitting.dims), "the fitting net has too many layers");
        condition = in_precision(conditions);
        call.fitting = {file.size("node_dim"),
                        Index(conditions.size()),
                        file.get<bool>("fitting_gates"),
                        Index(dims.size()),
                        {},
                        file.activation("fitting_activation")};
        const std::string readout = head ? "heads." + std::to_string(head) : "fitting";
        for (std::size_t l = 0; l < dims.size(); ++l) {
            const std::string layer = readout + ".hidden." + std::to_string(l);
            call.fitting.dims[l] = dims[l];
            for (const char* end : {".linear.weight", ".linear.bias", ".gate"}) {
                if (file.has(layer + end)) body.weights.push_back(file.take(layer + end));
            }
        }
        for (const char* end : {".output.weight", ".output.bias"})
            body.weights.push_back(file.take(readout + end));
    }

    void read_terms(ModelFile& file) {
        element_energies =
            file.take("element_energies" + (head ? "." + std::to_string(head) : ""), 1, kinds)
                .values;
        if (file.get<bool>("repulsion")) {
            contact_distances = file.take("repulsion.contact_distances", kinds, kinds).values;
            crowding = file.version < 3 ? std::vector<double>(2 * kinds)
                                        : file.take("repulsion.crowding", kinds, 2).values;
        }
        // Format 1 lists no trained elements. The others' energies stayed at 0.
        auto listed = file.trained_elements;
        if (const Json& own = file.settings.at("heads").at(head).at("elements"); !own.is_null()) {
            const auto lacking = [&](auto& x) { return !std::count(own.begin(), own.end(), x); };
            listed.erase(std::remove_if(listed.begin(), listed.end(), lacking), listed.end());
        }
        const bool all_zero =
            std::count(element_energies.begin(), element_energies.end(), 0) == kinds;
        for (Index i = 0; i < kinds; ++i) {
            charges.push_back(atomic_number(elements[i]));
            trained.push_back(file.version == 1
                                  ? element_energies[i] || all_zero
                                  : std::count(listed.begin(), listed.end(), elements[i]));
        }
        const double* contacts = contact_distances.empty() ? nullptr : contact_distances.data();
        terms = {nullptr, file.positive("energy_scale"), element_energies.data(),
                 Repulsion{kinds, cutoff, charges.data(), contacts, crowding.data()}};
    }
};

}  // namespace
