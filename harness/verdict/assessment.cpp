#include "harness/verdict/assessment.h"

#include "harness/base/parallel.h"
#include "harness/verdict/diagnosis.h"

namespace ulpgate {
namespace {

struct Comparison {
  Accuracy accuracy;
  Index beyond = 0;     ///< elements more than the allowed ULPs away
  Index overflows = 0;  ///< elements that the recipe has no value for
  WorstElements worst;
};

void compare_element(const Layout& format, double actual, double expected, Index flat,
                     double allowed_ulp, Comparison& result) {
  const double distance = ulp_distance(format, actual, round_to(format, expected));
  Accuracy& accuracy = result.accuracy;
  accuracy.elements += 1;
  accuracy.max_ulp = std::max(accuracy.max_ulp, distance);
  accuracy.correctly_rounded += distance == 0 ? 1 : 0;
  std::size_t bin = 0;
  while (distance > ulp_bin_limits[bin]) {
    ++bin;
  }
  ++accuracy.histogram[bin];
  accuracy.non_finite += distance == infinity ? 1 : 0;
  if (std::isfinite(actual) && std::isfinite(expected)) {
    accuracy.outward_error += expected < 0 ? expected - actual : actual - expected;
    accuracy.ulps += ulp_at(format, expected);
  }
  if (distance > allowed_ulp) {
    result.beyond += 1;
    result.worst.offer(flat, distance);
  }
}

Comparison compare(const Tensor& out, const Array& expected, const Array& reference,
                   double allowed_ulp) {
  constexpr Index part_size = 1 << 14;
  const Layout format = layout(out.format());
  std::vector<Comparison> parts(static_cast<std::size_t>((out.size() + part_size - 1) / part_size));
  parallel_for(parts.size(), [&](std::size_t number) {
    Index flat = static_cast<Index>(number) * part_size;
    std::vector<double> values(static_cast<std::size_t>(std::min(part_size, out.size() - flat)));
    out.read(flat, values);
    Comparison part;
    for (const double value : values) {
      if (std::isnan(expected[flat]) && std::isfinite(reference[flat])) {
        part.overflows += 1;
      } else {
        compare_element(format, value, expected[flat], flat, allowed_ulp, part);
      }
      ++flat;
    }
    parts[number] = part;
  });
  Comparison all;
  for (const Comparison& part : parts) {
    all.accuracy += part.accuracy;
    all.beyond += part.beyond;
    all.overflows += part.overflows;
    all.worst.merge(part.worst);
  }
  return all;
}

std::vector<WrongElement> describe(const WorstElements& worst, const Tensor& out,
                                   const Array& expected) {
  std::vector<WrongElement> elements = worst.list();
  for (WrongElement& element : elements) {
    element.index = out.coordinates(element.flat);
    out.read(element.flat, {&element.actual, 1});
    element.expected = expected[element.flat];
    element.ulp = ulp_distance(layout(out.format()), element.actual,
                               round_to(out.format(), element.expected));
  }
  return elements;
}

}  // namespace

Assessment::Assessment(Budget& budget, const Array& expected, const Tensor& out,
                       std::optional<double> ulp) {
  const Comparison comparison = compare(out, expected, budget.reference(), ulp.value_or(infinity));
  judgement.accuracy = comparison.accuracy;
  judgement.rows = budget.form().rows();
  judgement.budget = budget.spend(out, worst);
  const BudgetUse& use = judgement.budget;
  has_failed = use.used() > 1;
  if (ulp) {
    judgement.mismatches = comparison.beyond;
    worst = comparison.worst;
    has_failed = comparison.beyond > 0;
  }
  if (comparison.overflows > 0 || (!ulp && use.undecidable > 0)) {
    doubt = Doubt::overflow;
  } else if (use.judged + use.undecidable == 0) {
    doubt = Doubt::nothing_finite;
  } else if (!ulp && budget.is_drowned()) {
    doubt = Doubt::drowned;
  }
}

void Assessment::conclude(const Budget& budget, const Array& expected, const Tensor& out,
                          bool was_filled) {
  if (!has_failed) {
    judgement.doubt = doubt;
    judgement.verdict = doubt == Doubt::none ? Verdict::pass : Verdict::inconclusive;
    return;
  }
  judgement.verdict = Verdict::fail;
  judgement.worst = describe(worst, out, expected);
  if (judgement.budget.used() > 1) {
    judgement.whereabouts = locate_errors(budget, out, was_filled);
  }
}

}  // namespace ulpgate
