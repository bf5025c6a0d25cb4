#include "harness/verdict/rules/assessment.h"

#include "harness/verdict/diagnosis/diagnosis.h"

namespace ulpgate {
namespace {

std::vector<WrongElement> describe(const WorstElements& worst, const Tensor& out,
                                   const Budget& budget) {
  std::vector<WrongElement> elements = worst.list();
  for (WrongElement& element : elements) {
    element.index = out.coordinates(element.flat);
    out.read(element.flat, {&element.actual, 1});
    element.expected = budget.expected_row(element.flat / out.cols())[element.flat % out.cols()];
    element.ulp = ulp_distance(layout(out.format()), element.actual,
                               round_to(out.format(), element.expected));
  }
  return elements;
}

}  // namespace

Assessment::Assessment(Budget& budget, const Tensor& out, std::optional<double> ulp) {
  const auto [use, comparison] = budget.spend(out, ulp.value_or(infinity));
  judgement.accuracy = comparison.accuracy;
  judgement.rows = budget.form().rows();
  judgement.budget = use;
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
  } else if (!ulp && budget.is_below_noise()) {
    doubt = Doubt::below_noise;
  }
}

void Assessment::conclude(const Budget& budget, const Tensor& out, bool was_filled) {
  if (!has_failed) {
    judgement.doubt = doubt;
    judgement.verdict = doubt == Doubt::none ? Verdict::pass : Verdict::inconclusive;
    return;
  }
  judgement.verdict = Verdict::fail;
  if (out.backend() != nullptr) {
    return;
  }
  judgement.worst = describe(worst ? *worst : budget.worst_elements(out), out, budget);
  if (judgement.budget.used() > 1) {
    judgement.location = locate_errors(
        budget.form(),
        [&](const Budget::RowVisitor& visit) {
          budget.visit_wrong_rows(out.reshaped(budget.form().shape), visit);
        },
        out, was_filled);
  }
}

}  // namespace ulpgate
