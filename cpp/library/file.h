// A model file's settings and tensors: minidp/core/storage.py, for reading.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "core/interface.h"

namespace {

using Json = nlohmann::json;
constexpr int format_version = 3;

// Its message holds the cure. Any other exception from a file means that it is damaged.
struct Refusal : std::runtime_error {
    using std::runtime_error::runtime_error;
};

inline void expect(bool condition, const std::string& problem) {
    if (!condition) throw std::runtime_error(problem);
}

struct Tensor {
    Index rows = 1, columns = 1;  // the last axis is the columns
    std::vector<double> values;

    double operator()(Index row, Index column) const { return values[row * columns + column]; }
};

class ModelFile {
  public:
    int version;
    Json settings;
    std::vector<std::string> trained_elements;  // none in format 1

    explicit ModelFile(const std::string& path) {
        std::ifstream file(path, std::ios::binary);
        if (!std::filesystem::is_regular_file(path) || !file)
            throw Refusal("no such file, or it cannot be read. Check the path.");
        const std::uint64_t size = std::filesystem::file_size(path);
        std::uint64_t length = 0;
        file.read(reinterpret_cast<char*>(&length), 8);
        expect(file && length <= std::min<std::uint64_t>(size - 8, 100'000'000),
               "it has no safetensors header");
        const auto next = [&](std::size_t count) {
            std::string bytes(count, 0);
            expect(bool(file.read(bytes.data(), count)), "it ends early");
            return bytes;
        };
        Json header = Json::parse(next(length));
        auto metadata = header.at("__metadata__").get<std::map<std::string, std::string>>();
        header.erase("__metadata__");
        version = checked_version(metadata);

        const auto checksum = metadata.extract("crc32");
        std::string words, data = next(size - 8 - length);
        for (const auto& [key, text] : metadata) words += '\0' + key + '\0' + text;
        add_to_checksum(words.substr(1));
        for (const auto& entry : header.items()) read_tensor(entry.key(), entry.value(), data);
        expect(checksum ? std::stoul(checksum.mapped(), nullptr, 16) == ~crc : version == 1,
               "its content does not match its checksum");

        settings = Json::parse(metadata.at("model"));
        if (version < 3) settings["heads"] = Json::parse(R"([{"name":"default","elements":null}])");
        if (version == 1)
            settings["family"] = "dpa3";
        else
            Json::parse(metadata.at("trained_elements")).get_to(trained_elements);
    }

    template <class T> T get(const std::string& key) const { return settings.at(key).get<T>(); }

    template <class T> T within(const std::string& key, T low, T high) const {
        const double value = get<double>(key);
        expect(value >= low && value <= high, "the setting '" + key + "' is out of range");
        return value;
    }
    Index size(const std::string& key) const { return within<Index>(key, 0, 4096); }
    double positive(const std::string& key) const { return within(key, 1e-30, 1e30); }
    // A null is no cap.
    Index cap(const std::string& key) const {
        return settings.at(key).is_null() ? 1 << 30 : std::min(within(key, 1.0, 1e30), 1e9);
    }

    Index choice(const std::string& key, const std::vector<std::string>& names) const {
        const auto found = std::find(names.begin(), names.end(), get<std::string>(key));
        expect(found != names.end(), "the setting '" + key + "' is unknown");
        return found - names.begin();
    }

    // As minidp/nn/activation.py names them.
    ActivationSpec activation(const std::string& key) const {
        const std::string name = get<std::string>(key);
        if (name == "silu" || name == "tanh")
            return {name == "silu" ? INFINITY : -INFINITY, 1, 0, 0};
        expect(name == "silut" || name.rfind("silut:", 0) == 0, "the activation is unknown");
        double t = 3;
        std::istringstream number(name.substr(std::min<std::size_t>(6, name.size())));
        number.imbue(std::locale::classic());
        expect(name == "silut" || bool(number >> t), "the activation is unknown");
        const double sigmoid = 1 / (1 + std::exp(-t));
        return {t, sigmoid * (1 + t * (1 - sigmoid)), t, t * sigmoid};
    }

    bool has(const std::string& name) const { return tensors.count(name); }

    // Each tensor is taken once. A size of −1 is left for the kernels to check.
    Tensor take(const std::string& name, Index rows = -1, Index columns = -1) {
        auto found = tensors.extract(name);
        expect(found && (rows < 0 || found.mapped().rows == rows) &&
                   (columns < 0 || found.mapped().columns == columns),
               "the tensor '" + name + "' is missing or misshapen");
        return std::move(found.mapped());
    }

    void skip(const std::string& prefix) {
        auto next = tensors.lower_bound(prefix);
        while (next != tensors.end() && next->first.rfind(prefix, 0) == 0)
            next = tensors.erase(next);
    }

    void finish() const {
        if (!tensors.empty())
            expect(false, "the tensor '" + tensors.begin()->first + "' is unexpected");
    }

  private:
    std::map<std::string, Tensor> tensors;
    std::uint32_t crc = ~0u;

    static int checked_version(std::map<std::string, std::string> metadata) {
        if (metadata["format"] != "minidp-model")
            throw Refusal("this is not a minidp model. Give a run's model.safetensors.");
        for (int version = 1; version <= format_version; ++version) {
            if (metadata["format_version"] == std::to_string(version)) return version;
        }
        throw Refusal("its format is unknown to this release. Upgrade minidp, or copy it again.");
    }

    void add_to_checksum(std::string_view bytes) {  // CRC-32
        for (const unsigned char byte : bytes) {
            crc ^= byte;
            for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
        }
    }

    void read_tensor(const std::string& name, const Json& entry, std::string_view data) {
        const bool single = entry.at("dtype") == "F32";
        const std::size_t each = single ? 4 : 8,
                          start = entry.at("data_offsets").at(0).get<std::size_t>();
        const std::string_view bytes =
            data.substr(start, entry.at("data_offsets").at(1).get<std::size_t>() - start);
        const std::string problem = "the tensor '" + name + "' is misshapen or not finite";
        std::string label = name + (single ? " float32" : " float64");
        Tensor& tensor = tensors[name];
        for (const Index size : entry.at("shape").get<std::vector<Index>>()) {
            expect(
                size >= 0 && double(size) * std::max<Index>(1, tensor.rows * tensor.columns) < 1e12,
                problem);
            tensor.rows *= tensor.columns, tensor.columns = size,
                                           label += " " + std::to_string(size);
        }
        expect((single || entry.at("dtype") == "F64") &&
                   bytes.size() == tensor.rows * tensor.columns * each,
               problem);
        add_to_checksum(label), add_to_checksum(bytes);
        for (std::size_t at = 0; at < bytes.size(); at += each) {
            float narrow = 0;
            double wide = 0;
            std::memcpy(single ? static_cast<void*>(&narrow) : &wide, &bytes[at], each);
            expect(std::isfinite(tensor.values.emplace_back(single ? narrow : wide)), problem);
        }
    }
};

// What a family makes of a file.
struct Body {
    std::shared_ptr<const void> model;  // its Model
    std::vector<Tensor> weights;        // in the order that its kernels read them
    Index exchange_width = 0;           // the numbers of an atom that pass between layers
    Index head_dim = 0;
    Index max_edges = 1 << 30;
    bool sorted_edges = false;
};

}  // namespace
