#include "harness/verdict/rules/assessment.h"

#include "harness/base/parallel.h"
#include "harness/verdict/diagnosis/diagnosis.h"
#include "reference/numbers/reduce.h"
#include "reference/numbers/vectorise.h"

namespace ulpgate {
namespace {

struct Comparison {
  Accuracy accuracy;
  Index beyond = 0;     ///< elements more than the allowed ULPs away
  Index overflows = 0;  ///< elements that the recipe has no value for
  WorstElements worst;
};

/// Marks an element that the recipe has no value for.
constexpr double no_distance = -1;

/// The loop vectorises only with the format as a constant.
template <Format Of>
ULPGATE_VECTORISED void find_distances(const double* actual, const double* expected,
                                       const double* reference, Index count, double* distances) {
  constexpr Layout format = layout(Of);
  for (Index i = 0; i < count; ++i) {
    const double distance = ulp_distance(format, actual[i], round_to(format, expected[i]));
    const double if_missing = std::abs(reference[i]) < infinity ? no_distance : distance;
    distances[i] = std::isnan(expected[i]) ? if_missing : distance;
  }
}

constexpr auto distance_finders = []<std::size_t... Number>(std::index_sequence<Number...>) {
  return std::array{find_distances<all_formats[Number]>...};
}(std::make_index_sequence<all_formats.size()>());

ULPGATE_VECTORISED Accuracy measure(Layout format, const double* actual, const double* expected,
                                    const double* distances, Index count) {
  const auto count_up_to = [=](double limit) {
    Index found = 0;
    for (Index i = 0; i < count; ++i) {
      found += distances[i] <= limit ? 1 : 0;
    }
    return found;
  };
  Accuracy accuracy;
  Index binned = count_up_to(no_distance);
  accuracy.elements = count - binned;
  for (std::size_t bin = 0; bin < ulp_bin_limits.size() && binned < count; ++bin) {
    accuracy.histogram[bin] = count_up_to(ulp_bin_limits[bin]) - binned;
    binned += accuracy.histogram[bin];
  }
  accuracy.correctly_rounded = accuracy.histogram[0];
  accuracy.max_ulp = std::max(max_over(count, [=](Index i) { return distances[i]; }), 0.0);
  if (accuracy.max_ulp == infinity) {
    accuracy.non_finite = count - count_up_to(std::numeric_limits<double>::max());
  }
  const auto where_finite = [=](Index i, double value) {
    return std::abs(actual[i] - expected[i]) < infinity ? value : 0;
  };
  accuracy.outward_error = sum_over(count, [=](Index i) {
    const double error = actual[i] - expected[i];
    return where_finite(i, expected[i] < 0 ? -error : error);
  });
  accuracy.ulps =
      sum_over(count, [=](Index i) { return where_finite(i, ulp_at(format, expected[i])); });
  return accuracy;
}

Comparison compare(const Tensor& out, const Array& expected, const Array& reference,
                   double allowed_ulp) {
  constexpr Index part_size = 1 << 13;
  std::vector<Comparison> parts(static_cast<std::size_t>((out.size() + part_size - 1) / part_size));
  parallel_for(parts.size(), [&](std::size_t number) {
    const Index first = static_cast<Index>(number) * part_size;
    Array values(1, std::min(part_size, out.size() - first));
    Array distances(1, values.size());
    out.read(first, values.row(0));
    Comparison& part = parts[number];
    const double* wanted = expected.data() + first;
    distance_finders.at(static_cast<std::size_t>(out.format()))(
        values.data(), wanted, reference.data() + first, values.size(), distances.data());
    part.accuracy =
        measure(layout(out.format()), values.data(), wanted, distances.data(), values.size());
    part.overflows = values.size() - part.accuracy.elements;
    for (Index i = 0; i < values.size() && part.accuracy.max_ulp > allowed_ulp; ++i) {
      if (distances[i] > allowed_ulp) {
        part.beyond += 1;
        part.worst.offer(first + i, distances[i]);
      }
    }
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
  } else if (!ulp && budget.is_below_noise()) {
    doubt = Doubt::below_noise;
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
    judgement.location = locate_errors(budget, out, was_filled);
  }
}

}  // namespace ulpgate
