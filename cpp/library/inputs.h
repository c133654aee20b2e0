// What the network starts from: minidp/nn/embedding.py and minidp/models/conditions.py.
#pragma once
#include "file.h"
#include "include/minidp.h"

namespace {

inline double activate(const ActivationSpec& phi, double x) {
    return x < phi.threshold ? x / (1 + std::exp(-x))
                             : std::tanh(phi.slope * (x - phi.shift)) + phi.offset;
}

// Its place among the model's heads.
inline std::size_t chosen_head(const ModelFile& file, const char* wanted) {
    const Json& heads = file.settings.at("heads");
    std::string names;
    for (std::size_t head = 0; head < heads.size(); ++head) {
        const auto name = heads.at(head).at("name").get<std::string>();
        if (wanted ? name == wanted : heads.size() == 1) return head;
        names += (head ? ", " : "") + name;
    }
    throw Refusal("the model's heads are " + names + ". Choose one, as in `head NAME`.");
}

// The row of the charge's or the spin's table, which starts at `lowest`.
inline std::vector<double> state_row(ModelFile& file, const std::string& name, const double* given,
                                     int lowest) {
    const Json &defaults = file.settings.at("default_charge_spin"),
               &known = file.settings.at("known_" + name + "s");
    if (!given && defaults.is_null()) throw Refusal("the model needs a " + name + ". Give one.");
    const double value = given ? *given : defaults.at(name == "spin").get<double>();
    const bool listed = known.empty() || std::count(known.begin(), known.end(), value);
    if (!(listed && value == std::floor(value) && value >= lowest && value < 100)) {
        const std::string accepted = known.empty()
                                         ? "whole numbers from " + std::to_string(lowest) + " to 99"
                                         : known.dump();
        throw Refusal("the model accepts a " + name + " in " + accepted + ". Correct it.");
    }
    const Tensor table =
        file.take("type_embedding." + name + "_table", 100 - lowest, file.size("node_dim"));
    const auto row = table.values.begin() + Index(value - lowest) * table.columns;
    return {row, row + table.columns};
}

// A row for each element.
inline Tensor first_features(ModelFile& file, Index kinds, const minidp_inputs& inputs) {
    const Index n = file.size("node_dim");
    const ActivationSpec phi = file.activation("activation");
    Tensor table = file.take("type_embedding.table", kinds, n);
    std::vector<double> shift(n);
    if (file.get<bool>("charge_spin")) {
        const auto charge = state_row(file, "charge", inputs.charge, -100),
                   spin = state_row(file, "spin", inputs.spin, 0);
        const Tensor mix = file.take("type_embedding.mix.weight", 2 * n, n);
        shift = file.take("type_embedding.mix.bias", 1, n).values;
        for (Index c = 0; c < n; ++c) {
            for (Index k = 0; k < n; ++k)
                shift[c] += charge[k] * mix(k, c) + spin[k] * mix(n + k, c);
            shift[c] = activate(phi, shift[c]);
        }
    } else if (inputs.charge || inputs.spin) {
        throw Refusal("the model reads no charge or spin. Give none.");
    }
    for (Index i = 0; i < kinds * n; ++i)
        table.values[i] = activate(phi, table.values[i] + shift[i % n]);
    return table;
}

// What the fitting net reads beside an atom's features.
inline std::vector<double> conditions_of(ModelFile& file, Index head_dim,
                                         const minidp_inputs& inputs) {
    const Index count = file.size("frame_parameters");
    const Json& defaults = file.settings.at("default_frame_parameters");
    std::vector<double> values;
    if (inputs.fparam)
        values.assign(inputs.fparam, inputs.fparam + inputs.fparam_count);
    else if (!defaults.is_null())
        defaults.get_to(values);
    if (Index(values.size()) != count ||
        !std::all_of(values.begin(), values.end(), [](double x) { return std::isfinite(x); }))
        throw Refusal("the model reads " + std::to_string(count) +
                      " finite numbers of fparam. Give that many.");
    // The mark of a model from DeePMD-kit 3.1.3, which reads them in both places.
    if (count >= 2 && file.get<bool>("charge_spin") &&
        file.settings.at("known_spins").size() == 100 &&
        !(inputs.charge && inputs.spin && *inputs.charge == values[0] && *inputs.spin == values[1]))
        throw Refusal("the model's first two fparam are its charge and spin. Give both, alike.");
    if (!count && !head_dim) return {};
    const Tensor mean = file.take("fitting.parameter_mean", 1, count),
                 scale = file.take("fitting.parameter_scale", 1, count);
    for (Index i = 0; i < count; ++i) values[i] = (values[i] - mean(0, i)) * scale(0, i);
    const Tensor head = file.take("fitting.head", 1, head_dim);
    values.insert(values.end(), head.values.begin(), head.values.end());
    return values;
}

}  // namespace
