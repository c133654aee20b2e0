// A model's settings, by the names that its file gives them. Each is checked as it is read.
#pragma once
#include <algorithm>
#include <cmath>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "interface.h"

// φ(x) = SiLU(x) if x < threshold, else tanh(slope (x − shift)) + offset
struct ActivationSpec {
    double threshold, slope, shift, offset;
};

struct Settings {
    using Key = std::string_view;
    std::map<std::string, double, std::less<>> numbers;             // true is 1
    std::map<std::string, std::vector<double>, std::less<>> lists;  // a null is empty
    std::map<std::string, std::string, std::less<>> words;

    static void check(bool sound, Key key) {
        if (!sound) throw std::invalid_argument("the setting '" + std::string(key) + "' is wrong");
    }

    template <class Map> static const typename Map::mapped_type& find(const Map& map, Key key) {
        const auto found = map.find(key);
        check(found != map.end(), key);
        return found->second;
    }

    const std::string& word(Key key) const { return find(words, key); }
    const std::vector<double>& list(Key key, double low, double high) const {
        for (const double x : find(lists, key)) check(x >= low && x <= high, key);
        return find(lists, key);
    }
    double number(Key key, double low = 1e-30, double high = 1e30) const {
        const double x = find(numbers, key);
        check(x >= low && x <= high, key);
        return x;
    }
    Index size(Key key, Index low = 1, Index high = 4096) const { return number(key, low, high); }
    bool flag(Key key) const { return number(key, 0, 1); }
    bool null(Key key) const { return lists.count(key) && find(lists, key).empty(); }
    Index cap(Key key) const { return null(key) ? 1 << 30 : size(key, 1, 1e18); }
    Index choice(Key key, std::initializer_list<Key> names) const {
        const auto found = std::find(names.begin(), names.end(), word(key));
        check(found != names.end(), key);
        return found - names.begin();
    }

    // As minidp/nn/activation.py names them.
    ActivationSpec activation(Key key) const {
        const std::string& name = word(key);
        if (name == "silu") return {INFINITY, 1, 0, 0};
        if (name == "tanh") return {-INFINITY, 1, 0, 0};
        check(name == "silut" || name.rfind("silut:", 0) == 0, key);
        std::istringstream text(name == "silut" ? "3" : name.substr(6));
        text.imbue(std::locale::classic());
        double t;
        check(bool(text >> t), key);
        const double sigmoid = 1 / (1 + std::exp(-t));
        return {t, sigmoid * (1 + t * (1 - sigmoid)), t, t * sigmoid};
    }
};

// A family's library, loaded for one model.
struct Kernels {
    Settings settings;
    Status (*force_pass)(Call*);
    Status (*training_pass)(Call*);
};
