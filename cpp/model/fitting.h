// The fitting net, from an atom's last features to its energy: minidp/nn/fitting.py.
#pragma once
#include "core/weights.h"

struct FittingLayer {
    Linear linear;
    bool gated;
    Weight gate;
};

struct FittingWeights {
    Index node_dim;
    ActivationSpec activation;
    std::vector<FittingLayer> hidden;
    Linear output;

    FittingWeights(WeightReader& reader, const Call& call) {
        const Settings& settings = call.kernels->settings;
        node_dim = settings.size("node_dim");
        activation = settings.activation("fitting_activation");
        const std::string readout = call.readout;
        Index width = node_dim + call.conditions.columns;
        for (const Index next : settings.list("fitting_dims", 1, 4096)) {
            const std::string name = readout + ".hidden." + std::to_string(hidden.size());
            const bool gated =
                settings.flag("fitting_gates") && (next == width || next == 2 * width);
            const Weight gate = gated ? reader.rows(name + ".gate", 1, next) : Weight{};
            hidden.push_back({reader.linear(name + ".linear", width, next), gated, gate});
            width = next;
        }
        output = reader.linear(readout + ".output", width, 1);
    }
};

// One thread's, with room for `most` atoms at a time.
class FittingNet {
  public:
    FittingNet(const Call& call, const FittingWeights& weights, Arena& arena, Index most)
        : call(call), weights(weights), energy(arena.matrix(most, 1)) {
        x.push_back(arena.matrix(most, weights.node_dim + call.conditions.columns));
        for (const FittingLayer& w : weights.hidden) {
            z.push_back(arena.matrix(most, w.linear.matrix.columns));
            x.push_back(arena.matrix(most, w.linear.matrix.columns));
        }
    }

    // For the caller to fill with the atoms' last features.
    Matrix input() const { return x[0]; }

    // The energies of `rows` atoms from `first` on, and their derivatives by the features.
    void run(Index first, Index rows, const Learner& learn, Matrix dnodes) const {
        complete_input(first, rows);
        forward(first, rows);
        backward(first, rows, learn);
        dnodes.clear(rows);
        for (Index i = 0; i < rows; ++i) {
            for (Index c = 0; c < weights.node_dim; ++c) dnodes.set_one(i, c, x[0].get_one(i, c));
        }
    }

  private:
    const Call& call;
    const FittingWeights& weights;
    const Matrix energy;
    std::vector<Matrix> x, z;  // each layer's input, and its sum before φ

    // Calls link(input, output) for the columns that a layer's skip connection joins.
    template <class Link> static INLINE void for_skips(const Weight& matrix, const Link& link) {
        if (matrix.columns != matrix.rows && matrix.columns != 2 * matrix.rows) return;
        for (Index start = 0; start < matrix.columns; start += matrix.rows) {
            for (Index c = 0; c < matrix.rows; ++c) link(c, start + c);
        }
    }

    void complete_input(Index first, Index rows) const {
        const Index n = weights.node_dim, extra = call.conditions.columns;
        const Real* conditions = call.conditions.as<Real>();
        Real* descriptors = call.descriptors.as<Real>();
        for (Index i = 0, atom = first; i < rows; ++i, ++atom) {
            for (Index c = 0; n + c < x[0].width; ++c)
                x[0].set_one(i, n + c, make<Real>(c < extra ? conditions[atom * extra + c] : 0, 0));
            if (descriptors) std::copy_n(x[0].place(i, 0), n, descriptors + atom * n);
        }
    }

    void forward(Index first, Index rows) const {
        for (std::size_t l = 0; l < z.size(); ++l) {
            const FittingLayer& w = weights.hidden[l];
            const Matrix in = x[l], out = x[l + 1];
            affine(z[l], in, w.linear.matrix, w.linear.bias, rows);
            activate(weights.activation, rows, z[l], [&](Index i, Index c, Activated phi) {
                out.set(i, c, phi.y * (w.gated ? w.gate[c] : splat(1)));
            });
            for (Index i = 0; i < rows; ++i) {
                for_skips(w.linear.matrix,
                          [&](Index a, Index b) { out.add_one(i, b, in.get_one(i, a)); });
            }
        }
        if (training) return;
        affine(energy, x.back(), weights.output.matrix, weights.output.bias, rows);
        double* energies = call.energies.as<double>() + first;
        for (Index i = 0; i < rows; ++i) energies[i] = call.scale * value(energy.get_one(i, 0));
    }

    // Each layer's input is replaced by its derivative.
    void backward(Index first, Index rows, const Learner& learn) const {
        const auto through = [&](const Linear& w, Matrix in, Matrix dz) {
            learn.bias(w.bias, dz, rows);
            learn.through(w.matrix, in, in, dz, rows, Write::replace);
        };
        // The training pass weights each atom's energy by 1 + ε dLoss/dE.
        const double* dloss = call.energies.as<double>() + first;
        energy.clear(rows);
        for (Index i = 0; i < rows; ++i)
            energy.set_one(i, 0, make<Real>(call.scale, call.scale * dloss[i]));
        through(weights.output, x.back(), energy);

        for (Index l = Index(z.size()) - 1; l >= 0; --l) {
            const FittingLayer& w = weights.hidden[l];
            const Matrix in = x[l], dout = x[l + 1], dz = z[l];
            activate(weights.activation, rows, dz, [&](Index i, Index c, Activated phi) {
                dz.set(i, c, dout.get(i, c) * phi.slope * (w.gated ? w.gate[c] : splat(1)));
                if (w.gated) learn.vector(w.gate, c, dout.get(i, c) * phi.y);
            });
            through(w.linear, in, dz);
            for (Index i = 0; i < rows; ++i) {
                for_skips(w.linear.matrix,
                          [&](Index a, Index b) { in.add_one(i, a, dout.get_one(i, b)); });
            }
        }
    }
};
