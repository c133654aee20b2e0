// A model file's settings and tensors: minidp/core/storage.py, for reading.
#pragma once
#include <cstring>
#include <fstream>

#include "model/loader.h"

constexpr int format_version = 5;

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
    Json settings;
    std::vector<std::string> trained_elements;
    std::map<std::string, Tensor> tensors;  // those that have not been taken

    explicit ModelFile(const std::string& path) {
        std::ifstream file(path, std::ios::binary);
        if (!std::filesystem::is_regular_file(path) || !file)
            throw Refusal(
                "no such file, or it cannot be read. Check the path. A pretrained model's name "
                "needs `minidp import NAME -o FILE` first.");
        const std::uint64_t size = std::filesystem::file_size(path);
        std::uint64_t length = 0;
        file.read(reinterpret_cast<char*>(&length), 8);
        require(file && length <= std::min<std::uint64_t>(size - 8, 100'000'000),
                "it has no safetensors header");
        const auto next = [&](std::size_t count) {
            std::string bytes(count, 0);
            require(bool(file.read(bytes.data(), count)), "it ends early");
            return bytes;
        };
        Json header = Json::parse(next(length));
        auto metadata = header.at("__metadata__").get<std::map<std::string, std::string>>();
        header.erase("__metadata__");
        const int version = checked_version(metadata);

        const auto checksum = metadata.extract("crc32");
        std::string words, data = next(size - 8 - length);
        for (const auto& [key, text] : metadata) words += '\0' + key + '\0' + text;
        add_to_checksum(words.substr(1));
        for (const auto& entry : header.items()) read_tensor(entry.key(), entry.value(), data);
        require(checksum ? std::stoul(checksum.mapped(), nullptr, 16) == ~crc : version == 1,
                "its content does not match its checksum");

        settings = Json::parse(metadata.at("model"));
        if (version > 1) Json::parse(metadata.at("trained_elements")).get_to(trained_elements);
        migrate(version);
    }

    // A size of −1 may be any.
    Tensor take(const std::string& name, Index rows, Index columns) {
        auto found = tensors.extract(name);
        expect(found && found.mapped().rows == rows &&
                   (columns < 0 || found.mapped().columns == columns),
               "the tensor '" + name + "' is missing or misshapen");
        return std::move(found.mapped());
    }

  private:
    std::uint32_t crc = ~0u;

    static int checked_version(std::map<std::string, std::string> metadata) {
        if (metadata["format"] != "minidp-model")
            throw Refusal("this is not a minidp model. Give a run's model.safetensors.");
        for (int version = 1; version <= format_version; ++version) {
            if (metadata["format_version"] == std::to_string(version)) return version;
        }
        throw Refusal("its format is unknown to this release. Upgrade minidp, or copy it again.");
    }

    // minidp/potential/migrations.py
    void migrate(int version) {
        const std::vector<std::string> elements = settings.at("elements");
        if (version < 2) {
            settings["family"] = "dpa3";
            for (std::size_t i = 0; i < elements.size(); ++i) {
                if (tensors.at("element_energies").values.at(i))
                    trained_elements.push_back(elements[i]);
            }
            if (trained_elements.empty()) trained_elements = elements;
        }
        if (version < 3) {
            settings["heads"] =
                Json::parse(R"([{"name": "default", "elements": null, "dipole_charges": []}])");
            const Tensor no_limit{Index(elements.size()), 2,
                                  std::vector<double>(2 * elements.size())};
            if (settings.at("repulsion")) tensors["repulsion.crowding"] = no_limit;
        }
        if (version < 4) {
            settings["activate_embedding"] = true;
            settings["states_in_fparam"] = settings.at("known_spins").size() == 100 &&
                                           settings.at("charge_spin") &&
                                           settings.at("frame_parameters") >= 2;
            if (!settings.at("charge_spin"))
                settings["known_charges"] = settings["known_spins"] = nullptr;
        }
        if (version < 5 && settings.at("family") == "equivariant") settings["radial_middle"] = 0;
    }

    void add_to_checksum(std::string_view bytes) {  // CRC-32
        for (const unsigned char byte : bytes) {
            crc ^= byte;
            for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
        }
    }

    void read_tensor(const std::string& name, const Json& entry, std::string_view data) {
        const bool single = entry.at("dtype") == "F32";
        const std::size_t each = single ? 4 : 8;
        const std::size_t start = entry.at("data_offsets").at(0),
                          end = entry.at("data_offsets").at(1);
        const std::string_view bytes = data.substr(start, end - start);
        const std::string problem = "the tensor '" + name + "' is misshapen or not finite";
        std::string label = name + (single ? " float32" : " float64");
        Tensor& tensor = tensors[name];
        for (const Index size : entry.at("shape").get<std::vector<Index>>()) {
            tensor.rows *= tensor.columns;
            tensor.columns = size;
            expect(size >= 0 && double(size) * std::max<Index>(1, tensor.rows) < 1e12, problem);
            label += " " + std::to_string(size);
        }
        expect(single || entry.at("dtype") == "F64", problem);
        expect(bytes.size() == tensor.rows * tensor.columns * each, problem);
        add_to_checksum(label);
        add_to_checksum(bytes);
        for (std::size_t at = 0; at < bytes.size(); at += each) {
            float narrow = 0;
            double wide = 0;
            std::memcpy(single ? static_cast<void*>(&narrow) : &wide, &bytes[at], each);
            expect(std::isfinite(tensor.values.emplace_back(single ? narrow : wide)), problem);
        }
    }
};
