#include <algorithm>
#include <ranges>

#include "harness/base/parallel.h"
#include "harness/verdict/budget/formula_source.h"
#include "harness/verdict/diagnosis/diagnosis.h"
#include "harness/verdict/problem/crop.h"
#include "reference/backend/functions/budget.h"
#include "reference/mistake.h"

namespace ulpgate {
namespace {

// Errors are in standard deviations of a correct kernel's.
constexpr double max_leverage = 25;  // the square of the most that one element counts for
constexpr double min_evidence = 64;  // the square of the error that a mistake must predict
constexpr double slope_slack = 0.12;
constexpr double worst_misfit = 1400;  // beyond that of any two doubles
constexpr std::size_t max_confirmed = 5;

/// How a mistake's errors lie to the output's.
struct Fit {
  const Mistake* mistake = nullptr;
  double evidence = 0;   ///< the weighted squares of the errors that it predicts
  double agreement = 0;  ///< their weighted products with the errors that there are
  double misfit = 0;     ///< of the output to its prediction; a robust negative log-likelihood
  double elements = 0;
  double farthest = 0;  ///< of an element from its prediction

  void add(double actual, double predicted, double reference, double precision) {
    elements += 1;
    if (!std::isfinite(actual) || !std::isfinite(predicted)) {
      const bool is_shared = std::isfinite(actual) == std::isfinite(predicted);
      evidence += is_shared ? max_leverage : 0;
      agreement += is_shared ? max_leverage : 0;
      misfit += is_shared ? 0 : worst_misfit;
      farthest = is_shared ? farthest : infinity;
      return;
    }
    const auto deviations = [&](double error) {
      return std::clamp(error * precision, -1e100, 1e100);
    };
    const double expected = deviations(predicted - reference);
    const double weight = 1 / (1 + expected * expected / max_leverage);
    evidence += weight * expected * expected;
    agreement += weight * expected * deviations(actual - reference);
    const double left = deviations(actual - predicted);
    misfit += std::log1p(left * left / 4);
    farthest = std::max(farthest, std::abs(left));
  }
  /// Such as the log-sum-exp of a row with no key. One that is predicted to the bit is proof
  /// enough.
  void add_in_place_of_non_finite(double actual, double predicted, double reference) {
    if (!is_same(predicted, reference)) {
      evidence += min_evidence;
      agreement += is_same(actual, predicted) ? min_evidence : 0;
    }
    misfit += is_same(actual, predicted) || std::isnan(reference) ? 0 : worst_misfit;
  }
  [[nodiscard]] bool is_plausible() const {
    // One or two elements cannot give that much, however far they lie.
    return evidence >= std::min(min_evidence, 0.99 * max_leverage * elements) && evidence > 0 &&
           std::abs(agreement / evidence - 1) <= slope_slack;
  }
  [[nodiscard]] bool leaves_only_noise() const {
    constexpr double max_mean_misfit = 0.35;  // a correct kernel's errors give about 0.2
    constexpr double max_deviations = 12;
    return is_plausible() && misfit <= max_mean_misfit * elements && farthest <= max_deviations;
  }
};

/// The rows that are most wrong, and some from all over.
Rows telling_rows(const Slicer& slicer, const Budget& budget, const Tensor& out) {
  constexpr std::size_t wrongest = 8;
  std::vector<std::pair<double, Index>> ranked;
  for (const Index row : budget.covered_rows()) {
    ranked.emplace_back(-row_max(budget.row(row).shares(out.slice(row, 1)))[0], row);
  }
  std::ranges::sort(ranked);
  std::set<Index> rows;
  for (const auto& [share, row] : std::span(ranked).first(std::min(wrongest, ranked.size()))) {
    rows.insert(row);
  }
  const Rows& sample = budget.sampled_rows();
  const Index wanted = std::clamp<Index>((1 << 16) / slicer.width(), 16, 256);
  for (Index i = 0; i < wanted; ++i) {
    rows.insert(sample[static_cast<std::size_t>(i * std::ssize(sample) / wanted)]);
  }
  return {rows.begin(), rows.end()};
}

/// On tiny rows, and on a few distinct values, unlike mistakes give the same result.
bool can_tell_apart(const Slicer& slicer, const Budget& budget) {
  constexpr Index shortest_sum = 4;
  constexpr std::size_t fewest_values = 16;
  const Problem& problem = slicer.problem();
  const Op& op = *problem.op;
  const Sizes batch = one_of_batch(op, {});
  const auto is_of_batch = [&](const std::string& name) {
    const auto leader = op.size_rule.followers.find(name);
    return batch.contains(leader == op.size_rule.followers.end() ? name : leader->second);
  };
  for (const Input& input : op.inputs) {
    for (const std::string& name :
         input.dimensions | std::views::reverse | std::views::take(input.has_indices() ? 0 : 2)) {
      if (problem.sizes.contains(name) && problem.sizes.at(name) < shortest_sum &&
          !is_of_batch(name) && std::ranges::count(op.size_rule.derived, name) == 0) {
        return false;
      }
    }
  }
  // A sum over all the rows, such as a mean loss, is as rich as they are.
  if (op.statistics && op.statistics->come_first && op.output_dimensions.size() < 2) {
    return true;
  }
  std::set<double> distinct;
  for (const Index row : budget.covered_rows()) {
    const Array reference = distinct.size() < fewest_values ? budget.row(row).reference : Array();
    for (Index col = 0; col < reference.size() && distinct.size() < fewest_values; ++col) {
      if (const double exact = reference[col]; std::isfinite(exact)) {
        distinct.insert(round_to(Format::fp32, exact));
      }
    }
  }
  return distinct.size() >= fewest_values;
}

class CauseSearch {
 public:
  CauseSearch(const Slicer& slicer, const Points& allowed, const Budget& budget, const Tensor& out)
      : slicer_(slicer),
        allowed_(allowed),
        out_(out),
        blocks_(slicer.blocks(telling_rows(slicer, budget, out))) {
    for (const Rows& block : blocks_) {
      for (const Index row : block) {
        budgets_[row] = budget.row(row);
      }
    }
  }

  [[nodiscard]] Fit fit(const Mistake& mistake) const {
    const Op op = with_mistake(*slicer_.problem().op, mistake);
    const Layout format = layout(out_.format());
    Fit result{&mistake};
    for (const Rows& block : blocks_) {
      const Array predicted = run_exactly(op, slicer_, block);
      const Array actual = out_.gather(block);
      for (Index place = 0; const Index row : block) {
        const RowBudgets& own = budgets_.at(row);
        for (Index col = 0; col < actual.cols(); ++col, ++place) {
          const double value = predicted[place];
          if (own.kinds[col] == functions::kind::judged) {
            result.add(actual[place], std::isfinite(round_to(format, value)) ? value : infinity,
                       own.reference[col], own.precisions[col]);
          } else if (own.kinds[col] == functions::kind::non_finite) {
            result.add_in_place_of_non_finite(actual[place], value, own.reference[col]);
          }
        }
      }
    }
    return result;
  }

  /// Those of the `earlier` causes that predict these errors too.
  [[nodiscard]] std::vector<Cause> recurring(const std::vector<Mistake>& mistakes,
                                             const std::vector<Cause>& earlier) const {
    std::vector<Cause> causes;
    for (const Cause& cause : earlier) {
      if (std::ranges::any_of(mistakes, [&](const Mistake& each) {
            // One that says how the output passes must be tried.
            return each.text == cause.text && each.point.empty() && each.setting.empty() &&
                   each.evidence <= Evidence::sums && fit(each).leaves_only_noise();
          })) {
        causes.push_back(cause);
      }
    }
    return causes;
  }

  /// Those of `mistakes`, which give one kind of evidence, that fit best.
  [[nodiscard]] std::vector<Cause> causes_among(const std::vector<Mistake>& mistakes) const {
    std::vector<Fit> fits(mistakes.size());
    parallel_for(fits.size(), [&](std::size_t i) {
      fits[i] = mistakes[i].evidence <= Evidence::sums ? fit(mistakes[i]) : Fit{&mistakes[i]};
    });
    std::erase_if(fits, [](const Fit& each) {
      return each.mistake->evidence <= Evidence::sums && !each.is_plausible();
    });
    std::ranges::stable_sort(fits, std::less(), &Fit::misfit);
    fits.resize(std::min(fits.size(), max_confirmed));

    std::vector<Cause> causes;
    double rival_misfit = infinity;
    for (const Fit& each : fits) {
      const Mistake& mistake = *each.mistake;
      if (each.misfit <= rival_misfit &&
          std::ranges::count(causes, mistake.text, &Cause::text) == 0 && confirms(mistake)) {
        // A likelihood some thousand times lower, with room for errors that are not independent.
        rival_misfit = std::min(rival_misfit, 1.02 * each.misfit + 3);
        causes.push_back(cause_of(mistake, *slicer_.problem().op));
      }
    }
    constexpr std::size_t max_offered = 3;
    return causes.size() > max_offered ? std::vector<Cause>() : causes;
  }

 private:
  [[nodiscard]] bool confirms(const Mistake& mistake) const {
    if (mistake.evidence == Evidence::direction) {
      return lies_along(mistake);
    }
    return mistake.point.empty() ? matches(mistake) : passes_if_allowed(mistake.point);
  }

  /// Whether the rows are right once each is rid of a small multiple of the mistake's errors. The
  /// multiples must have both signs, as a sum's errors do.
  [[nodiscard]] bool lies_along(const Mistake& mistake) const {
    constexpr double max_multiple = 4;
    const Op op = with_mistake(*slicer_.problem().op, mistake);
    Index wrong = 0;
    Index mended = 0;
    std::set<bool> signs;
    for (const Rows& block : blocks_) {
      const Array predicted = run_exactly(op, slicer_, block);
      for (Index place = 0; const Index number : block) {
        const RowBudgets& row = budgets_.at(number);
        const Array errors = row_range(predicted, place++, 1) - row.reference;
        const Array actual = out_.slice(number, 1);
        // The multiple that fits best, by weighted least squares. A variance that comes out
        // negative gives NaN, which says nothing either way.
        const Array weighted = errors * row.precisions * row.precisions;
        const double multiple =
            (row_totals(weighted * (actual - row.reference)) / row_totals(weighted * errors))[0];
        if (!std::isfinite(multiple) || is_within(row, actual)) {
          continue;
        }
        const double left = row_max(row.shares(actual - errors * multiple))[0];
        ++wrong;
        mended += std::abs(multiple) <= max_multiple && left <= 1 ? 1 : 0;
        signs.insert(multiple < 0);
      }
    }
    return signs.size() == 2 && 5 * mended >= 4 * wrong;
  }

  [[nodiscard]] bool passes_if_allowed(const std::string& point) const {
    Points allowed = allowed_;
    allowed.insert(point);
    const FormulaSource source(slicer_, allowed);
    return Budget(source).spend(out_).use.used() <= 1;
  }

  /// A row with no key, and one in which noise tips a rounding that the mistake adds, may differ.
  /// But they must not be the rows that were wrong to begin with.
  [[nodiscard]] bool matches(const Mistake& mistake) const {
    const Op op = with_mistake(*slicer_.problem().op, mistake);
    Spread spread;
    Sample overall;
    Index rows = 0;
    Index outside = 0;
    Index were_outside = 0;
    // With all the noise that is allowed, a wrong scale would fit a truncation. Another convention
    // is no mistake, and gets the whole budget.
    const ReplayPlan plan(slicer_.problem(), allowed_,
                          /*is_rounding_noisy=*/!mistake.setting.empty());
    for (const Rows& block : blocks_) {
      RowSpreads spreads;
      const RowBudgets budgets(replay(op, slicer_, block, plan), out_.format(), slicer_.rows(),
                               spreads);
      Array is_inside(1, std::ssize(block), 0);
      for (Index place = 0; const Index row : block) {
        const Array actual = out_.slice(row, 1);
        were_outside += is_within(budgets_.at(row), actual) ? 0 : 1;
        if (const RowBudgets own = budgets.row(place); is_within(own, actual)) {
          is_inside[place] = 1;
          overall += own.use(actual).front().sample;
        } else {
          ++outside;
        }
        ++place;
        ++rows;
      }
      spread += spreads.pooled(is_inside);
    }
    const Limits limits = limits_of(spread);
    return 10 * outside <= rows && 2 * outside <= were_outside && limits.rms_share(overall) <= 1 &&
           limits.bias_share(overall) <= 1;
  }

  static bool is_within(const RowBudgets& row, const Array& values) {
    const Array shares = row.shares(values);
    for (Index col = 0; col < values.size(); ++col) {
      const bool both_overflow =
          row.kinds[col] != functions::kind::judged && !std::isfinite(values[col]);
      if (!both_overflow && shares[col] > 1) {
        return false;
      }
    }
    const Sample sample = row.use(values).front().sample;
    const Limits& limits = row.rows.front().limits;
    return limits.rms_share(sample) <= 1 && limits.bias_share(sample) <= 1;
  }

  const Slicer& slicer_;
  const Points& allowed_;
  const Tensor& out_;
  std::vector<Rows> blocks_;
  std::map<Index, RowBudgets> budgets_;  ///< of their rows
};

/// Rounding errors lie everywhere, and fall to neither side.
bool is_like_noise(const Judgement& judgement) {
  BudgetUse use = judgement.budget;
  return use.used() < infinity && judgement.location.ranges.empty() &&
         use[Test::bias] <= std::max({1.0, use[Test::rms], use[Test::element]});
}

bool is_worth_trying(const Mistake& mistake, const Op& op, const Judgement& judgement) {
  // Any small error passes under a wider budget, so that says something only where a library is
  // known to need it. A gradient's sum may be long though its other sizes are tiny.
  if (mistake.evidence == Evidence::size) {
    return op.precedents.contains(mistake.name) && is_like_noise(judgement) &&
           (judgement.can_tell_causes || op.is_backward());
  }
  // Many things overflow where a narrow sum does, and leave the same zeros or NaN.
  if (mistake.evidence == Evidence::sums &&
      (judgement.budget.used() == infinity || judgement.location.pattern == ErrorPattern::zero)) {
    return false;
  }
  // Another convention changes only its own rows, so even tiny inputs show it.
  return judgement.can_tell_causes || !mistake.setting.empty();
}

}  // namespace

Cause cause_of(const Mistake& mistake, const Op& op) {
  const auto known = op.precedents.find(mistake.name);
  return {mistake.name, mistake.text, mistake.point, mistake.setting,
          known == op.precedents.end() ? "" : known->second};
}

void find_causes(const Slicer& slicer, const Points& allowed, const Budget& budget,
                 const Tensor& out, const std::vector<Cause>& earlier, Judgement& judgement) {
  const ErrorLocation& where = judgement.location;
  const bool is_everywhere = where.elements > 0 && where.ranges.empty();
  if (is_everywhere && where.pattern == ErrorPattern::unwritten) {
    judgement.causes = {{"never_written",
                         "the output is never written: nothing is launched, the kernel returns "
                         "early, or it writes to another buffer"}};
    return;
  }
  judgement.can_tell_causes = can_tell_apart(slicer, budget);
  const Problem& problem = slicer.problem();
  std::vector<Mistake> all = mistakes_of(
      *problem.op,
      {problem.sizes, problem.attributes, storage_format(problem), problem.op->features}, allowed);
  const CauseSearch search(slicer, allowed, budget, out);
  std::erase_if(
      all, [&](const Mistake& each) { return !is_worth_trying(each, *problem.op, judgement); });
  judgement.causes = search.recurring(all, earlier);
  if (!judgement.causes.empty()) {
    return;
  }
  for (const Evidence evidence :
       {Evidence::errors, Evidence::sums, Evidence::direction, Evidence::size}) {
    std::vector<Mistake> tried;
    std::ranges::copy_if(all, std::back_inserter(tried),
                         [&](const Mistake& each) { return each.evidence == evidence; });
    judgement.causes = search.causes_among(tried);
    if (!judgement.causes.empty()) {
      return;
    }
  }
  if (where.pattern == ErrorPattern::non_finite && 2 * where.elements > out.size()) {
    judgement.causes = {{"spread_nan",
                         "one NaN or infinity spreads: from memory past an input, from a workspace "
                         "or an output that is read before it is written, or from 0 / 0"}};
  }
}

}  // namespace ulpgate
