// From a layer's radial network to its table, and from the table's gradient back to the weights.
// The last matrix is linear, so the spline is fitted to what enters it.

class Radial {
  public:
    Radial(const NequipSettings& m, const Spline& spline, const Weights& weights, Arena& arena)
        : m(m), spline(spline) {
        x.push_back(arena.matrix(rows, m.frequencies.size()));
        for (const Weight& w : weights.layers[0].hidden) {
            z.push_back(arena.matrix(rows, w.columns));
            x.push_back(arena.matrix(rows, w.columns));
        }
        for (Matrix* each : {&fit, &dfit}) *each = arena.matrix(rows / planes, x.back().width);
        Index widest = 0;
        for (const LayerWeights& w : weights.layers) {
            for (const Source& from : w.sources) widest = std::max(widest, from.width);
        }
        part = arena.matrix(rows / planes, widest);
    }

    // These two do the table's rows from `begin` to `end`, which are even.
    void tabulate(const LayerWeights& w, Index begin, Index end) const {
        fit_hidden(w);
        for (const Source& from : w.sources) {
            for (const PathWeights& path : from.paths) {
                const Matrix out{w.table + path.column, w.table_width};
                multiply(out.from(begin / planes), fit.from(begin / planes), path.radial.forward,
                         (end - begin) / planes);
            }
        }
    }

    // gradient_at(i) is the loss's gradient by the vector at w.table + i.
    template <class At> void backward(const LayerWeights& w, Index begin, Index end,
                                      const Learner& learn, const At& gradient_at) const {
        fit_hidden(w);
        dfit.clear(rows / planes);
        // A dual product pairs values with tangents. So with the rows of one side swapped in pairs
        // it is the plain product.
        for (const Source& from : w.sources) {
            for (const PathWeights& path : from.paths) {
                const Matrix dout{part.data, from.width};
                for (Index i = begin; i < end; ++i) {
                    for (Index c = 0; c < dout.width; c += lanes)
                        vec(plain(dout, (i - begin) ^ 1) + c) =
                            gradient_at(i * w.table_width + path.column + c);
                }
                learn.through(path.radial, fit.from(begin / 2), dfit.from(begin / 2), dout,
                              (end - begin) / 2);
            }
        }
        spline.solve([&](Index i) { return plain(dfit, i ^ 1); }, dfit.width, true);
        for (Index i = 0; i < rows; ++i) {
            for (Index c = 0; c < dfit.width; c += lanes)
                x.back().set(i, c, make(Vec{}, vec(plain(dfit, i ^ 1) + c) * scale));
        }
        for (Index k = Index(z.size()) - 1; k >= 0; --k) {
            activate(only_silu, rows, z[k], [&](Index i, Index c, Activated phi) {
                z[k].set(i, c, x[k + 1].get(i, c) * phi.slope);
            });
            learn.through(w.hidden[k], x[k], x[k], z[k], rows, Write::replace);
        }
    }

  private:
    static constexpr Index rows = Spline::size;
    static constexpr ActivationSpec only_silu{INFINITY, 1, 0, 0};
    const NequipSettings& m;
    const Spline& spline;
    const Real scale = 1 / sqrt(m.edge_norm);
    std::vector<Matrix> x, z;  // each layer's input, and its sum before φ
    Matrix fit, dfit, part;    // these have plain rows in either pass

    static Real* plain(Matrix matrix, Index row) { return matrix.data + row * matrix.width; }

    double envelope(double t) const {
        if (m.envelope_start) {
            const double start = std::pow(m.envelope_start / m.cutoff, 2);
            const double u = std::max(0.0, (t * t - start) / (1 - start));
            return (1 - u) * (1 - u) * (1 + 2 * u);
        }
        double sum = 0;
        for (int k = m.envelope_power - 1; k >= 0; --k) sum = sum * t + (k + 1) * (k + 2) / 2;
        return (1 - t) * (1 - t) * (1 - t) * sum;
    }

    void fit_hidden(const LayerWeights& w) const {
        x[0].clear(rows);
        for (Index i = 0; i < rows; ++i) {
            const double r = spline.point(i), t = r / m.cutoff,
                         size = 2 / m.cutoff / r * envelope(t);
            for (std::size_t n = 0; n < m.frequencies.size(); ++n)
                *x[0].place(i, n) = size * sin(M_PI * m.frequencies[n] * t);
        }
        for (std::size_t k = 0; k < z.size(); ++k) {
            multiply(z[k], x[k], w.hidden[k].forward, rows);
            activate(only_silu, rows, z[k],
                     [&](Index i, Index c, Activated phi) { x[k + 1].set(i, c, phi.y); });
        }
        for (Index i = 0; i < rows; ++i) {
            for (Index c = 0; c < fit.width; c += lanes)
                vec(plain(fit, i) + c) = value(x.back().get(i, c)) * scale;
        }
        spline.solve([&](Index i) { return plain(fit, i); }, fit.width, false);
    }
};
