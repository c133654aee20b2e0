// The caller's weights, cut by input and packed for the products; and their gradients.
#pragma once
#include "arena.h"

// A run of rows of a weight and of its gradient, as the caller lays them out.
struct Rows {
    Real *values = nullptr, *gradients = nullptr;
    Index rows = 0, columns = 0;
};

struct Weight : Rows {
    Packed forward, backward;  // itself, and its transpose
    Index gradient = 0;        // where its gradient starts among a thread's gradients

    INLINE Vec operator[](Index column) const { return vec(forward.data + column); }
};

struct Linear {
    Weight matrix, bias;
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

// Reads the caller's weights by name. Each family derives its own from this.
class WeightReader {
  public:
    WeightReader(const Call& call, Arena& arena) : call(call), arena(arena) {
        Index before = 0;
        for (Index k = 0; k < call.weight_count; ++k) {
            const auto& [name, array] = call.weights[k];
            Real* gradients = training ? call.weight_gradients.as<Real>() + before : nullptr;
            unread[name] = {array.as<Real>(), gradients, array.rows, array.columns};
            before += array.rows * array.columns;
        }
        require(!training || before == call.weight_gradients.rows, "gradients are misshapen");
    }

    // The next `count` rows of that weight.
    Rows take(const std::string& name, Index count, Index columns) {
        const auto found = unread.find(name);
        if (found == unread.end() || found->second.columns != columns || found->second.rows < count)
            throw std::invalid_argument("the weight '" + name + "' is missing or misshapen");
        Rows& rest = found->second;
        const Rows taken{rest.values, rest.gradients, count, columns};
        rest.values += count * columns;
        if (training) rest.gradients += count * columns;
        rest.rows -= count;
        if (!rest.rows) unread.erase(found);
        return taken;
    }

    Weight packed(const Rows& w) {
        const Packed forward{arena.take<Real>(w.rows * padded(w.columns)), w.rows,
                             padded(w.columns)};
        const Packed backward{arena.take<Real>(w.columns * padded(w.rows)), w.columns,
                              padded(w.rows)};
        all.push_back({w, forward, backward, gradient_size});
        gradient_size += w.rows * padded(w.columns);
        return all.back();
    }

    Weight rows(const std::string& name, Index count, Index columns) {
        return packed(take(name, count, columns));
    }
    Linear linear(const std::string& name, Index inputs, Index outputs) {
        return {rows(name + ".weight", inputs, outputs), rows(name + ".bias", 1, outputs)};
    }

    void require_all_read() const {
        if (unread.empty()) return;
        const std::string name(unread.begin()->first);
        throw std::invalid_argument("the weight '" + name + "' is unexpected or misshapen");
    }

    // For the next thread, once all weights are read.
    Learner new_learner() {
        return learners.emplace_back(Learner{arena.take<Real>(training ? gradient_size : 0)});
    }

    // Before a sweep.
    void prepare() const {
        if (call.weights_packed && !training) return;
        in_parallel(call.threads, [&](Index thread) {
            if (training) std::fill_n(learners[thread].gradients, gradient_size, 0);
            for (const Weight& w : all) {
                if (call.weights_packed || thread_of(w) != thread) continue;
                w.forward.pack(w.values, w.columns, w.columns, 1);
                w.backward.pack(w.values, w.rows, 1, w.columns);
            }
        });
    }

    // After one: adds the threads' gradients up, always in the same order.
    void write_gradients() const {
        in_parallel(call.threads, [&](Index thread) {
            for (const Weight& w : all) {
                if (thread_of(w) != thread) continue;
                for (Index r = 0; r < w.rows; ++r) {
                    Real* __restrict out = w.gradients + r * w.columns;
                    std::fill_n(out, w.columns, 0);
                    for (const Learner& part : learners) {
                        const Real* in = part.gradients + w.gradient + r * w.forward.width;
                        for (Index c = 0; c < w.columns; ++c) out[c] += in[c];
                    }
                }
            }
        });
    }

  protected:
    const Call& call;
    Arena& arena;

  private:
    std::map<std::string_view, Rows> unread;
    std::vector<Weight> all;
    std::vector<Learner> learners;
    Index gradient_size = 0;

    Index thread_of(const Weight& w) const { return w.gradient * call.threads / gradient_size; }
};

// y = x w + bias
inline void affine(Matrix y, Matrix x, const Weight& w, const Weight& bias, Index rows) {
    for (Index r = 0; r < rows; ++r) {
        for (Index c = 0; c < y.width; c += lanes) y.set(r, c, make(bias[c], Vec{}));
    }
    multiply(y, x, w.forward, rows, Write::add);
}
