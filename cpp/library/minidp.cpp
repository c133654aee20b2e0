// include/minidp.h. No exception passes into the caller.
#include "engine.h"

struct minidp_model : Engine {
    using Engine::Engine;
};

static thread_local std::string last_error;

const char* minidp_error() { return last_error.c_str(); }

minidp_model* minidp_open(const char* given, const minidp_inputs* inputs) {
    std::string path = given;
    try {
        if (std::filesystem::is_directory(path)) path += "/model.safetensors";
        ModelFile file(path);
        return new minidp_model(file, inputs ? *inputs : minidp_inputs{});
    } catch (const Refusal& error) {
        last_error = path + ": " + error.what();
    } catch (const std::filesystem::filesystem_error& error) {
        last_error = path + ": cannot be read (" + error.code().message() + "). Check the path.";
    } catch (const std::exception& error) {
        last_error = path +
                     ": damaged, or no minidp model: " + std::string(error.what()).substr(0, 200) +
                     ". Copy it again. Another program's file needs `minidp import`.";
    }
    return nullptr;
}

void minidp_close(minidp_model* model) { delete model; }

double minidp_cutoff(const minidp_model* model) { return model->model.cutoff; }

int minidp_type(const minidp_model* model, const char* symbol) {
    const std::vector<std::string>& elements = model->model.elements;
    const auto found = std::find(elements.begin(), elements.end(), symbol);
    if (found != elements.end()) return found - elements.begin();
    last_error = std::string("the model does not know ") + symbol + "; it knows";
    for (const std::string& element : elements) last_error += " " + element;
    last_error += ". Name one of these, or use another model.";
    return -1;
}

int minidp_is_trained(const minidp_model* model, int type) {
    const std::vector<bool>& trained = model->model.trained;
    return std::size_t(type) < trained.size() && trained[type];
}

int minidp_exchange_width(const minidp_model* model) { return model->model.call.exchange_width; }

int minidp_set_precision(minidp_model* model, int bits) {
    try {
        model->set_precision(bits);
        return 0;
    } catch (const std::exception& error) {
        last_error = error.what();
        return -1;
    }
}

int minidp_compute(minidp_model* model, const minidp_system* system, minidp_results* results) {
    return minidp_compute_flux(model, system, results, nullptr);
}

int minidp_compute_flux(minidp_model* model, const minidp_system* system, minidp_results* results,
                        double* centroids) {
    results->failed_atom = -1;
    try {
        model->compute(*system, *results, centroids);
        return 0;
    } catch (const AtomError& error) {
        last_error = error.what();
        results->failed_atom = error.atom;
    } catch (const std::bad_alloc&) {
        last_error = "there is not enough memory. Use more nodes, or a smaller model.";
    } catch (const std::exception& error) {
        last_error = error.what();
    }
    return -1;
}
