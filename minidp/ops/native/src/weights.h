// The network's weights, cut by input and packed for the products. Names are as in minidp/nn.
#pragma once
#include "runtime.h"

namespace {

// A run of rows of one of the caller's arrays.
struct Weight {
    Index array = 0, first_row = 0, rows = 0, columns = 0;
    Packed forward, backward;  // itself, and its transpose
    Index gradient = 0;        // where its gradient starts among a thread's gradients

    INLINE Vec operator[](Index column) const { return vec(forward.data + column); }
};

struct Linear {
    Weight matrix, bias;
};
struct EdgeLinear {  // on [n_i, n_j, e_ij]
    Weight own, neighbor, edge, bias;
};
struct AngleLinear {  // on [a_ijk, n_i, e_ik, e_ij]
    Weight angle, own, second, first, bias;
};

struct LayerWeights {
    bool with_pair, updates_edges, updates_angles;
    Linear node_self, edge_angle;
    std::vector<Weight>
        node_symmetric;  // a part for each axis of the edges, then of the neighbours
    Weight node_symmetric_bias;
    EdgeLinear node_message, edge_self;
    AngleLinear angle_message, angle_self;
    Weight node_self_scale, node_symmetric_scale, node_message_scale;
    Weight edge_self_scale, edge_angle_scale, angle_self_scale;
};

struct FittingWeights {
    Linear linear;
    bool gated;
    Weight gate;
};

class Weights {
  public:
    Linear edge_embedding, output;
    Weight angle_embedding;
    Weight pair_own, pair_neighbor, pair_bias;
    std::vector<LayerWeights> layers;
    std::vector<FittingWeights> fitting;
    Index gradient_size = 0;

    Weights(const Call& call, Arena& arena) : call_(call), arena_(arena) {
        const Model& m = *call.model;
        edge_embedding = linear(m.radial_functions, m.edge_dim);
        angle_embedding = rows(m.angle_functions, m.angle_dim);
        if (m.pair_embedding) {
            pair_own = rows(m.node_dim, m.edge_dim), pair_neighbor = rows(m.node_dim, m.edge_dim);
            pair_bias = bias(m.edge_dim);
        }
        for (Index l = 0; l < m.layers; ++l) layers.push_back(layer(m, l));
        Index width = m.node_dim + m.condition_dim;
        for (Index l = 0; l < m.fitting_dims.rows; ++l) {
            const Index next = static_cast<const Index*>(m.fitting_dims.data)[l];
            const bool gated = m.fitting_gates && (next == width || next == 2 * width);
            fitting.push_back({linear(width, next), gated, gated ? rows(1, next) : Weight{}});
            width = next;
        }
        output = linear(width, 1);
        require(array_ == call.weight_count, "there are more weights than the model has");
    }

    void pack(Index thread) const {
        for_share(thread, [&](const Weight& w) {
            const Real* source = start(call_.weights, w);
            w.forward.pack(source, w.columns, w.columns, 1);
            w.backward.pack(source, w.rows, 1, w.columns);
        });
    }

    // Adds the threads' gradients up, always in the same order.
    void write_gradients(Index thread, const std::vector<const Real*>& parts) const {
        for_share(thread, [&](const Weight& w) {
            for (Index r = 0; r < w.rows; ++r) {
                Real* __restrict out = start(call_.weight_gradients, w) + r * w.columns;
                std::fill(out, out + w.columns, 0);
                for (const Real* part : parts) {
                    const Real* in = part + w.gradient + r * w.forward.width;
                    for (Index c = 0; c < w.columns; ++c) out[c] += in[c];
                }
            }
        });
    }

  private:
    const Call& call_;
    Arena& arena_;
    std::vector<Weight> all_;
    Index array_ = 0, row_ = 0;  // how far the caller's arrays have been read

    static Real* start(const Array* arrays, const Weight& w) {
        return static_cast<Real*>(arrays[w.array].data) + w.first_row * w.columns;
    }

    template <class Work> void for_share(Index thread, const Work& work) const {
        for (const Weight& w : all_) {
            if (w.gradient * call_.threads / gradient_size == thread) work(w);
        }
    }

    Weight rows(Index count, Index columns) {
        require(array_ < call_.weight_count, "there are fewer weights than the model has");
        const Array& array = call_.weights[array_];
        require(array.data && columns > 0 && array.columns == columns && row_ + count <= array.rows,
                "a weight has the wrong shape");
        if (training) {
            const Array& out = call_.weight_gradients[array_];
            require(out.data && out.rows == array.rows && out.columns == columns,
                    "a weight's gradient has the wrong shape");
        }
        const Weight w{array_,
                       row_,
                       count,
                       columns,
                       {arena_.take<Real>(count * padded(columns)), count, padded(columns)},
                       {arena_.take<Real>(columns * padded(count)), columns, padded(count)},
                       gradient_size};
        gradient_size += count * padded(columns);
        row_ += count;
        if (row_ == array.rows) ++array_, row_ = 0;
        return all_.emplace_back(w);
    }

    Weight bias(Index width) {
        require(row_ == 0, "a weight has too many rows");
        return rows(1, width);
    }

    Linear linear(Index inputs, Index outputs) { return {rows(inputs, outputs), bias(outputs)}; }

    LayerWeights layer(const Model& m, Index l) {
        const Index n = m.node_dim, e = m.edge_dim, a = m.angle_dim;
        const auto edge_linear = [&](Index out) -> EdgeLinear {
            return {rows(n, out), rows(n, out), rows(e, out), bias(out)};
        };
        // The first layer's come multiplied by the angle embedding, and act on the angle basis.
        const auto angle_linear = [&](Index out) -> AngleLinear {
            return {rows(l ? a : m.angle_functions, out), rows(m.angle_node_dim, out),
                    rows(m.angle_edge_dim, out), rows(m.angle_edge_dim, out), bias(out)};
        };
        LayerWeights w{};
        w.with_pair = l == 0 && m.pair_embedding;
        w.updates_edges = l + 1 < m.layers, w.updates_angles = l + 2 < m.layers;
        w.node_self = linear(n, n), w.node_self_scale = rows(1, n);
        for (Index part = 0; part < 2 * m.axis_dim; ++part) {
            w.node_symmetric.push_back(rows(part < m.axis_dim ? e : n, n));
        }
        w.node_symmetric_bias = bias(n), w.node_symmetric_scale = rows(1, n);
        w.node_message = edge_linear(n), w.node_message_scale = rows(1, n);
        if (w.updates_edges) {
            w.edge_self = edge_linear(e), w.edge_self_scale = rows(1, e);
            w.edge_angle = linear(e, e), w.edge_angle_scale = rows(1, e);
            w.angle_message = angle_linear(e);
        }
        if (w.updates_angles) w.angle_self = angle_linear(a), w.angle_self_scale = rows(1, a);
        return w;
    }
};

// One thread's share of the weights' gradients. In the force pass these calls compile to nothing.
struct Learner {
    Real* gradients = nullptr;

    INLINE void vector(const Weight& w, Index column, Lanes d) const {
        if (training) vec(gradients + w.gradient + column) += tangent(d);
    }
    INLINE void bias(const Weight& w, Matrix dy, Index rows) const {
        for (Index r = 0; training && r < rows; ++r) {
            for (Index c = 0; c < dy.width; c += lanes) vector(w, c, dy.get(r, c));
        }
    }
    INLINE void matrix(const Weight& w, Matrix x, Matrix dy, Index rows) const {
        if (training) add_outer(gradients + w.gradient, w.rows, x, dy, rows);
    }
    // The whole backward step of y = x w.
    INLINE void through(const Weight& w, Matrix x, Matrix dx, Matrix dy, Index rows,
                        Write write = Write::add) const {
        matrix(w, x, dy, rows);
        multiply(dx, dy, w.backward, rows, write);
    }
};

// y = x w + bias
inline void affine(Matrix y, Matrix x, const Weight& w, const Weight& bias, Index rows) {
    for (Index r = 0; r < rows; ++r) {
        for (Index c = 0; c < y.width; c += lanes) y.set(r, c, make(bias[c], Vec{}));
    }
    multiply(y, x, w.forward, rows, Write::add);
}

}  // namespace
