// An opened model: its kernels, and its weights as they read them.
#pragma once
#include <numeric>

#include "inputs.h"
#include "model/forces.h"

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

inline std::string chosen_instruction_set() {
    const std::vector<std::string> sets = instruction_sets();
    const char* asked = std::getenv("MINIDP_INSTRUCTION_SET");
    const std::string set = asked && *asked ? asked : sets.back();
    if (std::count(sets.begin(), sets.end(), set)) return set;
    throw Refusal("MINIDP_INSTRUCTION_SET is " + set + ", which cannot run here. Unset it.");
}

class OpenModel {
  public:
    Kernels kernels;
    const Settings& settings = kernels.settings;
    const bool stored_single = settings.word("precision") == "float32";
    bool single = stored_single;
    const double cutoff = settings.number("cutoff", 1e-30, 30);
    const Index layers = settings.size("layers"), node_dim = settings.size("node_dim");
    const std::vector<std::string> elements;
    const Index kinds = elements.size(), max_edges;
    std::vector<bool> trained;
    AddedTerms terms{};
    Tensor novelty;                   // minidp/potential/novelty.py's maps, if the file has them
    Call call{};                      // with all that is the same for every system
    std::string features, condition;  // in the kernels' precision: each element's row, and one row

    OpenModel(ModelFile& file, const minidp_inputs& inputs)
        : kernels(load_kernels(file.settings, chosen_instruction_set())),
          elements(file.settings.at("elements").get<std::vector<std::string>>()),
          max_edges(file.settings.contains("max_edges") ? settings.cap("max_edges") : 1 << 30) {
        require(kinds, "it has no elements");
        first = first_features(file, settings, kinds, inputs);
        conditions = conditions_of(file, settings, inputs);
        call.nodes.columns = first.columns;
        call.conditions.columns = conditions.size();
        call.kernels = &kernels;
        call.scale = settings.number("energy_scale");
        if (file.tensors.count("novelty"))
            novelty = file.take("novelty", kinds * (node_dim + 1), node_dim);
        const std::size_t head = chosen_head(file.settings.at("heads"), inputs.head);
        require_learnt_together(file.settings.at("heads").at(head), settings, inputs);
        read_terms(file, head);
        read_weights(file, head);
        given = file.settings;
        use_precision(single);
    }
    OpenModel(const OpenModel&) = delete;

    void use_precision(bool narrow) {
        given["precision"] = narrow ? "float32" : "float64";
        kernels = load_kernels(given, chosen_instruction_set());
        single = narrow;
        features = in_precision(first.values);
        condition = in_precision(conditions);
        weights.clear();
        for (const auto& [name, tensor] : tensors) {
            std::string& bytes = stored[name] = in_precision(tensor.values);
            weights.push_back({name.c_str(), {bytes.data(), tensor.rows, tensor.columns}});
        }
        call.weights = weights.data();
        call.weight_count = weights.size();
        call.weights_packed = false;
    }

    // `all` holds the atoms' last features, in the kernels' precision.
    double novelty_of(Index type, const Array& all, Index atom,
                      std::vector<double>& scratch) const {
        const double* map = &novelty.values[type * (node_dim + 1) * node_dim];
        scratch.assign(map + node_dim * node_dim, map + (node_dim + 1) * node_dim);
        for (Index a = 0, at = atom * node_dim; a < node_dim; ++a, ++at) {
            const double x = single ? all.as<float>()[at] : all.as<double>()[at];
            for (Index b = 0; b < node_dim; ++b) scratch[b] += x * map[a * node_dim + b];
        }
        return std::sqrt(std::inner_product(scratch.begin(), scratch.end(), scratch.begin(), 0.0));
    }

  private:
    Json given;
    std::string readout;
    Tensor first;
    std::map<std::string, Tensor> tensors;
    std::map<std::string, std::string> stored;
    std::vector<NamedArray> weights;
    std::vector<double> conditions, element_energies, charges, contact_distances, crowding;

    std::string in_precision(const std::vector<double>& values) const {
        const auto bytes = [](const auto& x) {
            return std::string(reinterpret_cast<const char*>(x.data()),
                               reinterpret_cast<const char*>(x.data() + x.size()));
        };
        return single ? bytes(std::vector<float>(values.begin(), values.end())) : bytes(values);
    }

    void read_terms(ModelFile& file, std::size_t head) {
        const std::string suffix = head ? "." + std::to_string(head) : "";
        element_energies = file.take("element_energies" + suffix, 1, kinds).values;
        terms.element_energies = element_energies.data();
        const auto holds = [](const auto& list, const std::string& symbol) {
            return std::count(list.begin(), list.end(), symbol);
        };
        const Json& own = file.settings.at("heads").at(head).at("elements");
        for (const std::string& symbol : elements) {
            charges.push_back(atomic_number(symbol));
            trained.push_back(holds(file.trained_elements, symbol) &&
                              (own.is_null() || holds(own, symbol)));
        }
        if (!settings.flag("repulsion")) return;
        contact_distances = file.take("repulsion.contact_distances", kinds, kinds).values;
        crowding = file.take("repulsion.crowding", kinds, 2).values;
        terms.repulsion = {kinds, cutoff, charges.data(), contact_distances.data(),
                           crowding.data()};
    }

    // All that is left, but for the other read-outs. The kernels check the names and the shapes.
    void read_weights(const ModelFile& file, std::size_t head) {
        readout = head ? "heads." + std::to_string(head) : "fitting";
        for (const auto& [name, tensor] : file.tensors) {
            const std::string part = name.substr(0, name.find('.'));
            const bool of_head = part == "fitting" || part == "heads" || part == "dipoles" ||
                                 part == "element_energies";
            if (!of_head || name.rfind(readout + ".", 0) == 0) tensors[name] = tensor;
        }
        call.readout = readout.c_str();
    }
};
