// What the network starts from: minidp/nn/embedding.py and minidp/models/conditions.py.
#pragma once
#include "file.h"
#include "include/minidp.h"

inline double activate(const ActivationSpec& phi, double x) {
    return x < phi.threshold ? x / (1 + std::exp(-x))
                             : std::tanh(phi.slope * (x - phi.shift)) + phi.offset;
}

// Its place among the model's heads.
inline std::size_t chosen_head(const Json& heads, const char* wanted) {
    std::string names;
    for (std::size_t head = 0; head < heads.size(); ++head) {
        const std::string name = heads.at(head).at("name");
        if (wanted ? name == wanted : heads.size() == 1) return head;
        names += (head ? ", " : "") + name;
    }
    throw Refusal("the model's heads are " + names + ". Choose one, as in `head NAME`.");
}

// The row of the charge's or the spin's table, which starts at `lowest`.
inline std::vector<double> state_row(ModelFile& file, const Settings& settings,
                                     const std::string& name, const double* given, int lowest,
                                     Index width) {
    const std::vector<double>& defaults = settings.list("default_charge_spin", -100, 99);
    const std::vector<double>& known = settings.list("known_" + name + "s", lowest, 99);
    if (!given && defaults.empty()) throw Refusal("the model needs a " + name + ". Give one.");
    const double value = given ? *given : defaults.at(name == "spin");
    const bool listed = known.empty() || std::count(known.begin(), known.end(), value);
    if (!(listed && value == std::floor(value) && value >= lowest && value < 100)) {
        const std::string any = "whole numbers from " + std::to_string(lowest) + " to 99";
        const std::string accepted =
            known.empty() ? any : file.settings["known_" + name + "s"].dump();
        throw Refusal("the model accepts a " + name + " in " + accepted + ". Correct it.");
    }
    const Tensor table = file.take("type_embedding." + name + "_table", 100 - lowest, width);
    const auto row = table.values.begin() + Index(value - lowest) * width;
    return {row, row + width};
}

// A model that does not read the charge or the spin holds only for those of its data.
inline void require_state(const Settings& settings, const std::string& name, double value,
                          const std::vector<int>& usual) {
    const std::vector<double>& listed = settings.list("known_" + name + "s", -100, 99);
    const auto known = listed.empty() ? usual : std::vector<int>(listed.begin(), listed.end());
    if (!std::count(known.begin(), known.end(), value))
        throw Refusal("the model was trained on a " + name + " in " + Json(known).dump() +
                      ". Give one of those, as in `" + name + " " + std::to_string(known[0]) +
                      "`, or train it on yours.");
}

// Of a file that records none.
inline std::vector<int> usual_charges(const ModelFile& file) {
    std::vector<int> charges = {0};
    for (const Json& head : file.settings.at("heads")) {
        for (const double charge : head.at("dipole_charges")) charges.push_back(std::lrint(charge));
    }
    return charges;
}

// A charge may have been seen only at another spin, in another head, or on a lone atom.
inline void require_learnt_together(const Json& head, const Settings& settings,
                                    const minidp_inputs& inputs) {
    const Json states = head.value("states", Json());
    if (states.is_null()) return;
    const std::vector<double>& defaults = settings.list("default_charge_spin", -100, 99);
    const Json state = {inputs.charge ? *inputs.charge : defaults.at(0),
                        inputs.spin ? *inputs.spin : defaults.at(1), 0};
    if (!std::count(states.begin(), states.end(), state))
        throw Refusal("the model's head never learnt this charge with this spin. Correct them.");
}

// A row for each element.
inline Tensor first_features(ModelFile& file, const Settings& settings, Index kinds,
                             const minidp_inputs& inputs) {
    const ActivationSpec phi = settings.activation("activation");
    Tensor table = file.take("type_embedding.table", kinds, -1);
    const Index n = table.columns;
    if (settings.flag("charge_spin")) {
        const auto charge = state_row(file, settings, "charge", inputs.charge, -100, n);
        const auto spin = state_row(file, settings, "spin", inputs.spin, 0, n);
        const Tensor mix = file.take("type_embedding.mix.weight", 2 * n, n);
        const Tensor bias = file.take("type_embedding.mix.bias", 1, n);
        for (Index c = 0; c < n; ++c) {
            double sum = bias(0, c);
            for (Index k = 0; k < n; ++k) sum += charge[k] * mix(k, c) + spin[k] * mix(n + k, c);
            for (Index i = 0; i < kinds; ++i) table.values[i * n + c] += activate(phi, sum);
        }
    } else {
        require_state(settings, "charge", inputs.charge ? *inputs.charge : 0, usual_charges(file));
        if (inputs.spin && *inputs.spin) require_state(settings, "spin", *inputs.spin, {1});
    }
    if (settings.flag("activate_embedding")) {
        for (double& x : table.values) x = activate(phi, x);
    }
    return table;
}

// What the fitting net reads beside an atom's features.
inline std::vector<double> conditions_of(ModelFile& file, const Settings& settings,
                                         const minidp_inputs& inputs) {
    const Index count = settings.size("frame_parameters", 0);
    const Index head_dim = file.settings.contains("head_dim") ? settings.size("head_dim", 0) : 0;
    std::vector<double> values = settings.list("default_frame_parameters", -1e300, 1e300);
    if (inputs.fparam) values.assign(inputs.fparam, inputs.fparam + inputs.fparam_count);
    const auto finite = [](double x) { return std::isfinite(x); };
    if (Index(values.size()) != count || !std::all_of(values.begin(), values.end(), finite))
        throw Refusal("the model reads " + std::to_string(count) +
                      " finite numbers of fparam. Give that many.");
    if (settings.flag("states_in_fparam") &&
        !(inputs.charge && inputs.spin && *inputs.charge == values.at(0) &&
          *inputs.spin == values.at(1)))
        throw Refusal("the model's first two fparam are its charge and spin. Give both, alike.");
    if (!count && !head_dim) return {};
    const Tensor mean = file.take("fitting.parameter_mean", 1, count);
    const Tensor scale = file.take("fitting.parameter_scale", 1, count);
    for (Index i = 0; i < count; ++i) values[i] = (values[i] - mean(0, i)) * scale(0, i);
    const Tensor head = file.take("fitting.head", 1, head_dim);
    values.insert(values.end(), head.values.begin(), head.values.end());
    return values;
}
