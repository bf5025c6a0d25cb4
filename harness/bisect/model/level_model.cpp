// A level, such as a step's time, is a sum of terms and Gaussian noise of unknown size. A term is a
// commit's shift, a machine's drift or one stray run. Each set of terms is a linear model, whose
// marginal likelihood has a closed form; a beam search finds the sets that carry the probability.

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numbers>

#include "harness/bisect/model/posterior.h"
#include "harness/runs/statistics.h"

namespace ulpgate::bisect {
namespace {

using runs::dot;
using Values = std::vector<double>;

// The prior odds of each kind of term.
constexpr double further_shift_odds = 0.06;
constexpr double stray_run_odds = 0.003;
constexpr double jump_odds = 0.002;
constexpr double trend_odds = 0.05;
constexpr double other_machine_odds = 0.5;
constexpr double share_of_improvements = 0.1;
/// The usual sizes of a term, in standard deviations of the noise.
constexpr std::array scales = {3.0, 10.0, 40.0, 300.0};
/// Of the readings' range. Without it, runs that repeat exactly would make every digit certain.
constexpr double min_noise = 0.002;

constexpr std::size_t max_terms = 7;
constexpr std::size_t beam_width = 8;
constexpr double negligible = -9;  ///< the log of a model's weight against the best one's

struct Term {
  Values column;  ///< with a mean of 0
  double log_odds = 0;
  bool is_shift = false;
  std::size_t group = 0;
};

struct Fit {
  double log_weight = 0;
  std::array<double, max_terms> sizes{};
  double residual = 0;
};

using Model = std::vector<std::size_t>;  ///< its terms, in order

Values centred(Values values) {
  const double mean = runs::mean(values);
  for (double& value : values) {
    value -= mean;
  }
  return values;
}

std::vector<Term> terms_of(const Evidence& evidence, const std::vector<Group>& groups) {
  const std::vector<Reading>& readings = evidence.readings;
  std::vector<Term> terms;
  const auto add = [&](double odds, const auto& value_at) {
    Values column(readings.size());
    for (std::size_t run = 0; run < column.size(); ++run) {
      column[run] = static_cast<double>(value_at(run));
    }
    terms.push_back({centred(column), std::log(odds)});
  };
  for (std::size_t group = 0; group < groups.size(); ++group) {
    if (std::ranges::count(groups[group].reach, true) > 0) {
      add(groups[group].weight, [&](std::size_t run) { return groups[group].reach[run]; });
      terms.back().is_shift = true;
      terms.back().group = group;
    }
  }
  std::set<std::string> machines = {readings.front().machine};
  for (std::size_t here = 0; here < readings.size(); ++here) {
    add(stray_run_odds, [&](std::size_t run) { return run == here; });
    if (evidence.drifts && here > 0) {
      add(readings[here].invocation == readings[here - 1].invocation ? jump_odds
                                                                     : other_machine_odds,
          [&](std::size_t run) { return run >= here; });
    }
    if (evidence.drifts && machines.insert(readings[here].machine).second) {
      add(other_machine_odds,
          [&](std::size_t run) { return readings[run].machine == readings[here].machine; });
    }
  }
  if (evidence.drifts) {
    add(trend_odds, [&](std::size_t run) {
      return static_cast<double>(run) / static_cast<double>(readings.size());
    });
  }
  return terms;
}

class Regression {
 public:
  Regression(std::vector<Term> terms, Values values)
      : terms_(std::move(terms)), values_(std::move(values)), products_(terms_.size()) {
    for (std::size_t term = 0; term < terms_.size(); ++term) {
      with_values_.push_back(dot(terms_[term].column, values_));
      for (std::size_t other = 0; other <= term; ++other) {
        products_[term].push_back(dot(terms_[term].column, terms_[other].column));
      }
    }
  }

  [[nodiscard]] const std::vector<Term>& terms() const { return terms_; }

  /// The weight is summed over the scales, and the rest is the best scale's.
  [[nodiscard]] Fit fit(const Model& model) const {
    std::array<Fit, scales.size()> fits;
    std::ranges::transform(scales, fits.begin(), [&](double scale) { return fit(model, scale); });
    Fit best = std::ranges::max(fits, {}, &Fit::log_weight);
    double sum = 0;
    for (const Fit& each : fits) {
      sum += std::exp(each.log_weight - best.log_weight);
    }
    best.log_weight += std::log(sum);
    bool has_shift = false;
    for (const std::size_t term : model) {
      best.log_weight += terms_[term].log_odds;
      best.log_weight += has_shift && terms_[term].is_shift ? std::log(further_shift_odds) : 0;
      has_shift = has_shift || terms_[term].is_shift;
    }
    return best;
  }

 private:
  using Square = std::array<std::array<double, max_terms>, max_terms>;

  /// The inverse of the Cholesky factor of the terms' products, with the prior on the diagonal.
  [[nodiscard]] Square whitening(const Model& model, double scale) const {
    Square factor{};
    Square inverse{};
    for (std::size_t row = 0; row < model.size(); ++row) {
      for (std::size_t column = 0; column <= row; ++column) {
        double rest = products_[model[row]][model[column]];
        for (std::size_t inner = 0; inner < column; ++inner) {
          rest -= factor[row][inner] * factor[column][inner];
        }
        factor[row][column] =
            row == column ? std::sqrt(rest + 1 / (scale * scale)) : rest / factor[column][column];
      }
      for (std::size_t column = 0; column <= row; ++column) {
        double rest = row == column ? 1 : 0;
        for (std::size_t inner = column; inner < row; ++inner) {
          rest -= factor[row][inner] * inverse[inner][column];
        }
        inverse[row][column] = rest / factor[row][row];
      }
    }
    return inverse;
  }

  [[nodiscard]] Fit fit(const Model& model, double scale) const {
    const auto runs = static_cast<double>(values_.size());
    const Square inverse = whitening(model, scale);
    Fit result;
    result.residual = dot(values_, values_) + runs * min_noise * min_noise;
    std::array<double, max_terms> variances{};
    double factor = 1;
    for (std::size_t row = 0; row < model.size(); ++row) {
      double whitened = 0;
      for (std::size_t column = 0; column <= row; ++column) {
        whitened += inverse[row][column] * with_values_[model[column]];
      }
      for (std::size_t column = 0; column <= row; ++column) {
        result.sizes[column] += inverse[row][column] * whitened;
        variances[column] += inverse[row][column] * inverse[row][column];
      }
      result.residual -= whitened * whitened;
      factor *= inverse[row][row] / scale;
    }
    for (std::size_t place = 0; place < model.size(); ++place) {
      if (terms_[model[place]].is_shift) {
        const double error = std::sqrt(variances[place] * result.residual / (runs - 1));
        const double worsens = std::erfc(-result.sizes[place] / error / std::numbers::sqrt2) / 2;
        factor *= 2 * std::lerp(share_of_improvements, 1 - share_of_improvements, worsens);
      }
    }
    result.log_weight = std::log(factor) - (runs - 1) / 2 * std::log(result.residual);
    return result;
  }

  std::vector<Term> terms_;
  Values values_;
  Values with_values_;
  std::vector<Values> products_;  ///< the lower triangle
};

std::map<Model, Fit> likely_models(const Regression& regression, std::size_t runs) {
  std::map<Model, Fit> fits = {{{}, regression.fit({})}};
  double best = fits.begin()->second.log_weight;
  std::vector<std::pair<double, Model>> beam = {{best, {}}};
  for (std::size_t depth = 0; depth < std::min(max_terms, runs - 1) && !beam.empty(); ++depth) {
    std::vector<std::pair<double, Model>> next;
    for (const auto& [weight, parent] : beam) {
      for (std::size_t term = 0; term < regression.terms().size(); ++term) {
        Model model = parent;
        model.insert(std::ranges::lower_bound(model, term), term);
        if (std::ranges::count(model, term) == 1 && !fits.contains(model)) {
          const double log_weight = (fits[model] = regression.fit(model)).log_weight;
          best = std::max(best, log_weight);
          next.emplace_back(log_weight, std::move(model));
        }
      }
    }
    // A model may need two more terms before it fits at all, so the best one always goes on.
    std::ranges::sort(next, std::greater());
    next.resize(std::min(next.size(), beam_width));
    while (next.size() > 1 && next.back().first < best + negligible) {
      next.pop_back();
    }
    beam = std::move(next);
  }
  return fits;
}

}  // namespace

Posterior level_posterior(const Evidence& evidence, const std::vector<Group>& groups) {
  const std::size_t runs = evidence.readings.size();
  const auto [low, high] = std::ranges::minmax(evidence.readings, {}, &Reading::value);
  const double range = high.value - low.value;
  Posterior posterior;
  if (range == 0 || runs < 3) {
    posterior.freedom = std::max(static_cast<double>(runs) - 2, 0.0);
    return posterior;
  }
  Values values;
  for (const Reading& reading : evidence.readings) {
    values.push_back((evidence.seeks_fix() ? -reading.value : reading.value) / range);
  }
  const Regression regression(terms_of(evidence, groups), centred(values));
  const std::map<Model, Fit> fits = likely_models(regression, runs);
  const auto& [best_model, best] =
      *std::ranges::max_element(fits, {}, [](const auto& each) { return each.second.log_weight; });
  posterior.freedom = static_cast<double>(runs - std::max<std::size_t>(best_model.size(), 1) - 1);
  posterior.noise = range * std::sqrt(best.residual / std::max(posterior.freedom, 1.0));

  double total = 0;
  for (const auto& [model, fit] : fits) {
    total += std::exp(fit.log_weight - best.log_weight);
  }
  for (const auto& [model, fit] : fits) {
    Hypothesis hypothesis{std::exp(fit.log_weight - best.log_weight) / total, {}};
    double change = 0;
    for (std::size_t place = 0; place < model.size(); ++place) {
      if (const Term& term = regression.terms()[model[place]]; term.is_shift) {
        hypothesis.shifts.push_back({term.group, range * fit.sizes[place]});
        change += hypothesis.shifts.back().size;
      }
    }
    if (change > 0) {
      std::erase_if(hypothesis.shifts, [&](const Shift& shift) {
        return shift.size < evidence.min_share * change &&
               (evidence.min_step == 0 || shift.size < evidence.min_step);
      });
      posterior.ends_differ += hypothesis.probability;
      posterior.hypotheses.push_back(std::move(hypothesis));
    }
  }
  return posterior;
}

}  // namespace ulpgate::bisect
