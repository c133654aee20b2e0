// B-splines in the length of an edge. The radial network would be most of the work; as a spline
// it takes `order` rows of a table, which give its slope too.

class Spline {
  public:
    // Cubic in single precision. In double precision they are as good as exact.
    static constexpr Index order = single ? 4 : 8, size = 514;

    struct Place {
        std::int32_t first;
        Dual<Real> weights[order];  // of the coefficients from `first` on
    };

    // A `kink` above zero is where the function's curvature jumps.
    Spline(double cutoff, double kink) {
        // The last interval over the first: far out R is much smoother.
        constexpr double growth = single ? 8 : 2;
        const Index repeats = kink ? order - 3 : 0, intervals = size - order + 1 - repeats;
        // The function may fade quickly after a kink, so that stretch gets extra intervals.
        const double turn = kink ? std::log1p(kink / cutoff * (growth - 1)) / std::log(growth) : 1;
        const double before = kink ? std::round(turn * (intervals - 64)) : intervals;
        for (Index i = 1 - order; i < intervals + order; ++i) {
            const double k = std::clamp<Index>(i, 0, intervals);
            const double t = k <= before ? turn * k / before
                                         : 1 - (1 - turn) * (intervals - k) / (intervals - before);
            const double r = cutoff * ((std::pow(growth, t) - 1) / (growth - 1));
            knots.insert(knots.end(), i == before ? 1 + repeats : 1, r);
        }
    }

    // By Cox and de Boor's recurrence. From the cutoff on all weights are zero.
    Place place(Wide r) const {
        if (!(r.value < knots.back())) return {size - order};
        const double* knot = &*std::upper_bound(knots.begin(), knots.end(), r.value);
        Wide w[order] = {{1, 0}};
        for (int k = 1; k < order; ++k) {
            Wide carried{};
            for (int i = 0; i < k; ++i) {
                const Wide share = w[i] * (1 / (knot[i] - knot[i - k]));
                w[i] = carried + (knot[i] - r) * share;
                carried = (r - knot[i - k]) * share;
            }
            w[k] = carried;
        }
        Place found{std::int32_t(knot - knots.data() - order)};
        for (int i = 0; i < order; ++i) found.weights[i] = {Real(w[i].value), Real(w[i].tangent)};
        return found;
    }

    // Where the function is sampled for coefficient i. The last two take its zero at the cutoff,
    // so that the slope vanishes there too.
    double point(Index i) const {
        if (i >= size - 2) return knots.back();
        return std::accumulate(&knots[i + 1], &knots[i + order], 1e-9) / (order - 1);
    }

    // Turns the samples in row(i) into coefficients; or, `transposed`, the derivatives by these
    // into those by the samples. The system is a band, and needs no pivoting.
    template <class Row> void solve(const Row& row, Index width, bool transposed) const {
        double band[size][2 * order] = {};
        const auto at = [&](Index i, Index j) -> double& { return band[i][order + j - i]; };
        for (Index i = 0; i < size - 2; ++i) {
            const Place p = place({point(i), 0});
            for (Index k = 0, j = p.first; k < order; ++k, ++j)
                (transposed ? at(j, i) : at(i, j)) = p.weights[k].value;
        }
        at(size - 2, size - 2) = at(size - 1, size - 1) = 1;
        const auto subtract = [&](Index i, Real factor, Index j) {
            for (Index c = 0; c < width; c += lanes) vec(row(i) + c) -= factor * vec(row(j) + c);
        };
        for (Index j = 0; j < size; ++j) {
            for (Index i = j + 1; i < std::min(j + order, size); ++i) {
                const double factor = at(i, j) / at(j, j);
                for (Index k = j; k < std::min(j + order, size); ++k) at(i, k) -= factor * at(j, k);
                subtract(i, factor, j);
            }
        }
        for (Index i = size - 1; i >= 0; --i) {
            for (Index j = i + 1; j < std::min(i + order, size); ++j) subtract(i, at(i, j), j);
            for (Index c = 0; c < width; c += lanes) vec(row(i) + c) /= Real(at(i, i));
        }
    }

  private:
    std::vector<double> knots;
};
