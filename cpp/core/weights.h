// The caller's weights, cut by input and packed for the products; and their gradients.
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

// Reads the caller's arrays in order. Each family derives its weights from this.
class WeightReader {
  public:
    Index gradient_size = 0;

    WeightReader(const Call& call, Arena& arena) : call_(call), arena_(arena) {}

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

    void finish() const {
        require(array_ == call_.weight_count, "there are more weights than the model has");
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
