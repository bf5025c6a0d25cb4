#include "harness/verdict/judge.h"

#include <fmt/core.h>

#include "harness/base/error.h"
#include "harness/base/parallel.h"
#include "harness/base/text.h"
#include "harness/verdict/diagnosis.h"
#include "harness/verdict/recipe.h"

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

Problem checked(const Problem& problem, const Rule& rule) {
  require_recipe(rule, *problem.op, storage_format(problem));
  return problem;
}

}  // namespace

void require_recipe(const Rule& rule, const Op& op, Format storage) {
  if (rule.recipe.empty()) {
    return;
  }
  const Recipe* recipe = find_recipe(op, rule.recipe);
  if (recipe == nullptr) {
    std::vector<Recipe> named = op.recipes;
    std::erase_if(named, [](const Recipe& each) { return each.name.empty(); });
    throw Error(fmt::format("{} has no recipe '{}'. Its recipes are {}.", op.name, rule.recipe,
                            join(named, &Recipe::name)));
  }
  if (layout(storage).bits != 16) {
    throw Error(
        fmt::format("there are no recipes in {}: they are for fp16 and bf16. Use the "
                    "budget or --ulp N.",
                    name_of(storage)));
  }
  const Points contract = contract_of(rule, op);
  for (const std::string& point : recipe->points) {
    if (!contract.contains(point)) {
      throw Error(fmt::format(
          "the recipe '{}' rounds at '{}', which the contract does not allow. {} {}.", recipe->name,
          point, rule.forbid.contains(point) ? "Leave out --forbid" : "Add --allow", point));
    }
  }
}

Judge::Judge(const Problem& problem, Rule rule)
    : rule_(std::move(rule)),
      slicer_(checked(problem, rule_)),
      budget_(slicer_, contract_of(rule_, *problem.op)),
      recipe_(find_recipe(*problem.op, rule_.recipe)),
      expected_(recipe_ == nullptr ? budget_.reference() : run_recipe(slicer_, *recipe_)),
      drowned_(budget_.is_drowned()) {}

Judgement Judge::judge(const Tensor& out, bool was_filled) {
  Judgement result;
  WorstElements worst;
  const Comparison comparison =
      compare(out, expected_, budget_.reference(), rule_.ulp.value_or(infinity));
  result.accuracy = comparison.accuracy;
  result.rows = slicer_.rows();
  result.budget = budget_.spend(out, worst);
  result.recipes = match_recipes(out);

  bool failed = result.budget.used() > 1;
  if (rule_.ulp) {
    result.mismatches = comparison.beyond;
    worst = comparison.worst;
    failed = result.mismatches > 0;
  } else if (recipe_ != nullptr && slicer_.problem().op->recipes_fix_bits) {
    const Departures departures = find_departures(slicer_, *recipe_, slicer_.all_rows(), out);
    result.mismatches = departures.count;
    // Noise could explain each element on its own and still not explain them together.
    worst = departures.count > 0 ? departures.worst : worst;
    failed = failed || departures.count > 0;
  }

  if (failed) {
    result.verdict = Verdict::fail;
    result.worst = describe(worst, out, expected_);
    if (result.budget.used() > 1) {
      result.whereabouts = locate_errors(slicer_, budget_, out, was_filled);
      result.causes = find_causes(slicer_, budget_, out);
    }
  } else {
    result.doubt = doubt(result.budget, comparison.overflows);
    result.verdict = result.doubt == Doubt::none ? Verdict::pass : Verdict::inconclusive;
  }
  return result;
}

Doubt Judge::doubt(const BudgetUse& use, Index recipe_overflows) const {
  if (recipe_overflows > 0 || (!rule_.ulp && use.undecidable > 0)) {
    return Doubt::overflow;
  }
  if (use.judged + use.undecidable == 0) {
    return Doubt::nothing_finite;
  }
  if (rule_.ulp) {
    return Doubt::none;
  }
  if (recipe_ != nullptr && !slicer_.problem().op->recipes_fix_bits) {
    return Doubt::loose_recipe;
  }
  return drowned_ ? Doubt::drowned : Doubt::none;
}

std::vector<RecipeMatch> Judge::match_recipes(const Tensor& out) const {
  const Op& op = *slicer_.problem().op;
  const Layout format = layout(out.format());
  std::vector<RecipeMatch> matches;
  if (storage_format(slicer_.problem()) == Format::fp32) {
    return matches;
  }
  const Rows& rows = budget_.sampled_rows();
  const Array actual = out.gather(rows);
  for (std::size_t number = 0; number < op.recipes.size(); ++number) {
    const Recipe& recipe = op.recipes[number];
    if (recipe.name.empty()) {
      continue;
    }
    RecipeMatch match{recipe.name, 0, actual.size(), false};
    Index place = 0;
    for (const Index row : rows) {
      for (const double value : budget_.recipe_row(number, row)) {
        match.equal += round_to(format, value) == actual[place++] ? 1 : 0;
      }
    }
    // The share only spares the search: fp32 noise moves few elements of rows that differ.
    constexpr double least_plausible_share = 0.85;
    match.followed = op.recipes_fix_bits &&
                     (match.share() > least_plausible_share || &recipe == recipe_) &&
                     find_departures(slicer_, recipe, rows, out).count == 0;
    matches.push_back(match);
  }
  return matches;
}

}  // namespace ulpgate
