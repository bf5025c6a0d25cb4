#include "harness/verdict/judge.h"

#include <fmt/format.h>

#include "harness/base/error.h"
#include "harness/base/hash.h"
#include "harness/base/text.h"
#include "harness/verdict/diagnosis/diagnosis.h"
#include "harness/verdict/problem/ignored_rows.h"
#include "harness/verdict/rules/assessment.h"
#include "harness/verdict/rules/recipe.h"
#include "reference/backend/elementwise.h"

namespace ulpgate {
namespace {

Problem checked(const Problem& problem, const Rule& rule) {
  require_recipe(rule, *problem.op, storage_format(problem));
  return problem;
}

Path cache_file(const Path& folder, const Problem& problem, const Points& allowed) {
  return folder.empty() ? folder
                        : folder / hash_of(fmt::format("{} {} {} {}", hash_of_inputs(problem),
                                                       problem.op->output, name_of(problem.dtype),
                                                       join(allowed)));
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
                            named.empty() ? "none" : join(named, &Recipe::name)));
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

Judge::Judge(const Problem& problem, Rule rule, const Path& cache,
             std::shared_ptr<SharedWork> shared)
    : rule_(std::move(rule)),
      slicer_(checked(problem, rule_)),
      recipe_(find_recipe(*problem.op, rule_.recipe)),
      source_(slicer_, contract_of(rule_, *problem.op), recipe_, std::move(shared)),
      budget_(source_, cache_file(cache, problem, source_.allowed())) {}

Judgement Judge::judge(const Tensor& given, bool was_filled, const EarlierCauses& earlier) {
  const Tensor out = without_ignored_rows(slicer_.problem(), given.reshaped(budget_.form().shape));
  Assessment assessment(budget_, out, rule_.ulp);
  Judgement& result = assessment.judgement;
  result.recipes = match_recipes(out);
  const bool is_by_recipe = recipe_ != nullptr && !rule_.ulp;
  if (is_by_recipe && slicer_.problem().op->recipes_fix_bits) {
    const Departures departures = find_departures(slicer_, *recipe_, slicer_.all_rows(), out);
    result.mismatches = departures.count;
    // Noise could explain each element on its own and still not explain them together.
    if (departures.count > 0) {
      assessment.worst = departures.worst;
      assessment.has_failed = true;
    }
  } else if (is_by_recipe &&
             (assessment.doubt == Doubt::none || assessment.doubt == Doubt::below_noise)) {
    assessment.doubt = Doubt::loose_recipe;
  }
  assessment.conclude(budget_, out, was_filled);
  for (WrongElement& element : result.worst) {
    element.index = given.coordinates(element.flat);
  }
  if (assessment.has_failed && result.budget.used() > 1 && out.backend() == nullptr && earlier) {
    find_causes(slicer_, source_.allowed(), budget_, out, earlier(slicer_.problem().op->output),
                result);
  }
  return result;
}

std::vector<RecipeMatch> Judge::match_recipes(const Tensor& out) const {
  const Op& op = *slicer_.problem().op;
  const Layout format = layout(out.format());
  std::vector<RecipeMatch> matches;
  if (storage_format(slicer_.problem()) == Format::fp32) {
    return matches;
  }
  const Rows& rows = budget_.sampled_rows();
  for (std::size_t number = 0; number < op.recipes.size(); ++number) {
    const Recipe& recipe = op.recipes[number];
    if (recipe.name.empty()) {
      continue;
    }
    RecipeMatch match{recipe.name, 0, std::ssize(rows) * out.cols(), false};
    for (const KnownBlock& block : budget_.sampled_blocks()) {
      const functions::CountRounded count{format};
      match.equal += static_cast<Index>(
          reduce_all(count, out.gather(block.rows), block.recipes.at(number))[0]);
    }
    // The share only spares the search: fp32 noise moves few elements of rows that differ.
    constexpr double min_plausible_share = 0.85;
    match.followed = op.recipes_fix_bits &&
                     (match.share() > min_plausible_share || &recipe == recipe_) &&
                     find_departures(slicer_, recipe, rows, out).count == 0;
    matches.push_back(match);
  }
  return matches;
}

}  // namespace ulpgate
