#include "harness/check/plan/jobs.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/check/plan/spacing.h"
#include "harness/verdict/judge.h"

namespace ulpgate {
namespace {

std::vector<Format> suite_dtypes_for(const PlanRequest& request, const KernelInfo& kernel) {
  std::vector<Format> dtypes = request.dtypes;
  if (dtypes.empty() && request.usual_dtype && kernel.takes(*request.usual_dtype)) {
    return {*request.usual_dtype};
  }
  for (const Format dtype : suite_dtypes) {
    if (request.dtypes.empty() && kernel.takes(dtype) &&
        (request.rule.recipe.empty() || dtype != Format::fp32)) {
      dtypes.push_back(dtype);
    }
  }
  if (dtypes.empty()) {
    throw Error(fmt::format("{} takes none of {}fp16 and bf16, so there is nothing to check",
                            kernel.name, request.rule.recipe.empty() ? "fp32, " : ""));
  }
  return dtypes;
}

/// A model's layer, less what belongs to features that the kernel lacks.
SuiteChoice within_features(SuiteChoice choice, const Op& op, const KernelInfo& kernel,
                            std::vector<std::string>& notes) {
  for (const std::string& feature : implied_features(choice, op)) {
    if (kernel.declares(feature)) {
      continue;
    }
    choice.features.erase(feature);
    const auto implies = [&](const SuiteChoice& part) {
      return implied_features(part, op).contains(feature);
    };
    std::erase_if(choice.shape, [&](const auto& each) {
      return implies({.cases = {}, .shape = {each}, .settings = {}});
    });
    std::erase_if(choice.settings, [&](const auto& each) {
      return implies({.cases = {}, .shape = {}, .settings = {each}});
    });
    const std::string note = fmt::format(
        "{} does not declare {}, which the model has, and ran without it.", kernel.name, feature);
    if (std::ranges::count(notes, note) == 0) {
      notes.push_back(note);
    }
  }
  return choice;
}

/// Where the built-in kernels run in all dtypes, each band of sizes and each combination of
/// features gets one dtype in turn. Unless an op is named, half of those get none, and only typical
/// cases get all.
bool is_left_out_of_survey(const PlanRequest& request, const Kernel& kernel, Format dtype,
                           const Case& each, std::size_t number) {
  const SuiteChoice& suite = request.suite;
  if (!kernel.is_built_in() || !request.kernels.empty() || !suite.cases.empty() ||
      suite.selection != Selection::stress || !suite.shape.empty() || !suite.layers.empty()) {
    return false;
  }
  const std::vector<Format> dtypes = request.ops.empty()
                                         ? std::vector(suite_dtypes.begin(), suite_dtypes.end())
                                         : suite_dtypes_for(request, kernel.info);
  const bool is_others_turn = dtypes[number % dtypes.size()] != dtype;
  const bool is_combined = each.name.find('+') != std::string::npos;
  if (!each.swept.empty() || is_combined) {
    return is_others_turn || (request.ops.empty() && number / suite_dtypes.size() % 2 == 1);
  }
  return is_others_turn && request.ops.empty() && each.purpose != Purpose::typical;
}

/// The most of a kernel's features that go together, taken from either end of the op's list.
std::vector<Features> richest_combinations(const Op& op, const KernelInfo& kernel) {
  std::vector<Features> combinations;
  for (const auto& offers : {op.offers, std::vector(op.offers.rbegin(), op.offers.rend())}) {
    Features& features = combinations.emplace_back();
    for (const std::string& feature : offers) {
      features.insert(feature);
      if (!kernel.declares(feature) || find_form(op, features) == nullptr) {
        features.erase(feature);
      }
    }
  }
  return combinations;
}

/// With the features that the kernel cannot do without, where those leave its rows as they are.
std::vector<Case> with_needed_features(std::vector<Case> cases, const Op& op,
                                       const KernelInfo& kernel) {
  for (const std::string& feature :
       op.case_with == nullptr ? std::vector<std::string>() : op.offers) {
    if (!kernel.needs(feature) || !find_form(op, {feature})->row_axes.empty()) {
      continue;
    }
    for (Case& each : cases) {
      Features features = each.features;
      const Op* form =
          features.insert(feature).second && each.swept.empty() ? find_form(op, features) : nullptr;
      if (form == nullptr) {
        continue;
      }
      const Case typical = op.case_with(features);
      for (const std::string& dimension : dimensions_of(*form)) {
        if (typical.sizes.contains(dimension)) {
          each.sizes.insert(*typical.sizes.find(dimension));
        }
      }
      each.fillers.insert(typical.fillers.begin(), typical.fillers.end());
      std::ranges::copy_if(typical.attributes,
                           std::inserter(each.attributes, each.attributes.end()),
                           [&](const auto& set) {
                             return !features_adding(op, set.first, passed_attributes).empty();
                           });
      each.features = features;
    }
  }
  return cases;
}

/// Whether its attributes need a size other than one that was asked for, as a top_k above the
/// number of experts does.
bool outgrows(const Case& each, const SuiteChoice& choice, const KernelInfo& kernel) {
  const Op& form = *find_form(op_named(kernel.op), each.features);
  const Sizes needed =
      with_derived(form, each.sizes, complete_attributes(form, each.sizes, each.attributes));
  return fit(form, needed, kernel.limits) != needed ||
         std::ranges::any_of(choice.shape, [&](const auto& given) {
           return needed.contains(given.first) && needed.at(given.first) != given.second;
         });
}

/// For a case that needs a feature which the kernel lacks. Where all the built-in kernels run, some
/// need not have it.
void refuse_if_named(const PlanRequest& request, const SuiteChoice& choice, const Kernel& kernel,
                     const std::string& name, const std::string& lacking) {
  if ((!kernel.is_built_in() || !request.kernels.empty()) &&
      std::ranges::count(choice.cases, name) > 0) {
    throw Error(fmt::format("the case {} is for kernels that declare \"{}\", and {} does not", name,
                            lacking, kernel.info.name));
  }
}

/// Returns how many cases had to be resized for the kernel.
Index add_suite_jobs(const PlanRequest& request, const SuiteChoice& choice,
                     const std::string& prefix, const Kernel& kernel, Format dtype,
                     std::vector<Job>& jobs) {
  const Op& op = op_named(kernel.info.op);
  const Rule rule = rule_for(request, kernel, op);
  require_dtype(kernel.info, dtype);
  require_recipe(rule, op, dtype);
  require_fit(choice.shape, kernel.info);
  if (const std::string lacking = undeclared(implied_features(choice, op), kernel.info);
      !lacking.empty()) {
    throw Error(fmt::format(
        "those sizes or attributes are for kernels that declare \"{}\", and {} does not", lacking,
        kernel.info.name));
  }
  Index resized = 0;
  std::size_t number = 0;
  std::set<std::tuple<std::string, Sizes, Attributes, Features>> bands;
  const auto add = [&](Case each, const Spacings& spacings, const std::string& lacking) {
    if (!lacking.empty()) {
      refuse_if_named(request, choice, kernel, each.name, lacking);
      return;
    }
    const Op& form = *find_form(op, each.features, each.attributes);
    const Sizes sizes = fit(form, each.sizes, kernel.info.limits);
    require_memory(form, sizes);
    const bool is_resized = sizes != std::exchange(each.sizes, sizes);
    if (form.size_rule.derive != nullptr && outgrows(each, choice, kernel.info)) {
      return;
    }
    // A kernel's limits take many bands to the same size.
    if ((!each.swept.empty() &&
         !bands.emplace(each.swept, sizes, each.attributes, each.features).second) ||
        is_left_out_of_survey(request, kernel, dtype, each, ++number)) {
      return;
    }
    resized += is_resized ? 1 : 0;
    const auto make = [&op, each, dtype, spacings, seed = choice.seed] {
      Problem problem = generate_problem(op, each, dtype, seed);
      problem.spacings = spacings;
      return problem;
    };
    const std::string name = prefix + full_name(each);
    const std::string identity = identity_of(form, name, choice.seed, sizes,
                                             complete_attributes(form, sizes, each.attributes));
    add_to_job(jobs, {name, &form, dtype, sizes, {}, make, {}, rule, spacings, identity}, kernel);
  };
  for (const Case& each : choose_cases(
           choice, op, with_needed_features(stress_cases_in(choice, op, dtype), op, kernel.info))) {
    add(each, {}, undeclared(each.features, kernel.info));
  }
  for (const SpacedCase& spaced : spaced_cases_in(choice, op, dtype)) {
    if (is_broadcast(spaced.spacing) && !kernel.info.uses_autograd) {
      continue;
    }
    for (const Case& each : choose_cases(choice, op, {spaced.values})) {
      add(each, spaced.spacings,
          std::string(takes(kernel.info, spaced.spacing) ? "" : feature_for(spaced.spacing)));
    }
  }
  return resized;
}

void add_kernel_jobs(const PlanRequest& request, const Op& op, const Kernel& kernel,
                     std::vector<Job>& jobs, std::vector<std::string>& notes) {
  Index resized = 0;
  for (auto& [prefix, choice] : by_layer(request.suite, op)) {
    if (!request.suite.layers.empty()) {
      choice = within_features(choice, op, kernel.info, notes);
    }
    choice.combinations = richest_combinations(op, kernel.info);
    for (const std::string& feature : op.offers) {
      if (kernel.info.needs(feature)) {
        choice.features.insert(feature);
      }
    }
    for (const Format dtype : suite_dtypes_for(request, kernel.info)) {
      resized = add_suite_jobs(request, choice, prefix, kernel, dtype, jobs);
    }
  }
  if (resized > 0) {
    notes.push_back(fmt::format("{}: {} resized to fit its limits, so other sizes are untested.",
                                kernel.info.name, counted(resized, "case")));
  }
}

void add_chosen_jobs(const PlanRequest& request, const std::vector<const Op*>& ops,
                     const std::vector<Kernel>& kernels, std::vector<Job>& jobs,
                     std::vector<std::string>& notes) {
  const std::size_t earlier = jobs.size();
  std::vector<std::string> forward_only;
  for (const Op* op : ops_for(request.suite, ops)) {
    for (const Kernel* kernel : kernels_for(*op, kernels)) {
      const bool lacks_implied =
          !undeclared(implied_features(request.suite, *op), kernel->info).empty();
      if (request.suite.backward && !kernel->info.declares(backward_feature)) {
        forward_only.push_back(kernel->info.name);
      } else if (!lacks_implied || !kernel->is_built_in() || !request.kernels.empty()) {
        add_kernel_jobs(request, *op, *kernel, jobs, notes);
      }
    }
  }
  if (!forward_only.empty()) {
    if (jobs.size() == earlier) {
      throw Error(fmt::format("--backward is for kernels that declare \"backward\", unlike {}",
                              join(forward_only)));
    }
    notes.push_back("These have no backward pass, and did not run: " + join(forward_only) + ".");
  }
}

}  // namespace

std::string undeclared(const Features& features, const KernelInfo& kernel) {
  const auto found =
      std::ranges::find_if_not(features, [&](const auto& name) { return kernel.declares(name); });
  return found == features.end() ? "" : *found;
}

std::vector<const Kernel*> kernels_for(const Op& op, const std::vector<Kernel>& kernels) {
  std::vector<const Kernel*> found;
  for (const Kernel& kernel : kernels) {
    if (kernel.info.op == op.name) {
      found.push_back(&kernel);
    }
  }
  return found;
}

void require_dtype(const KernelInfo& kernel, Format dtype) {
  if (!kernel.takes(dtype)) {
    throw Error(fmt::format("{} does not take {}. It takes {}.", kernel.name, name_of(dtype),
                            join(kernel.dtypes, [](Format each) { return name_of(each); })));
  }
}

Rule rule_for(const PlanRequest& request, const Kernel& kernel, const Op& op) {
  Rule rule = request.rule;
  for (const Contract& contract : request.contracts) {
    if (contract.kernel == kernel.info.name) {
      require_points({{}, "", contract.allow, contract.forbid}, {&op});
      rule.allow.insert(contract.allow.begin(), contract.allow.end());
      rule.forbid.insert(contract.forbid.begin(), contract.forbid.end());
    }
  }
  return rule;
}

std::string identity_of(const Op& op, const std::string& name, std::uint64_t seed,
                        const Sizes& sizes, const Attributes& attributes) {
  std::string text = fmt::format("{} {} seed={}", op.name, name, seed);
  for (const auto& [dimension, size] : sizes) {
    text += fmt::format(" {}={}", dimension, size);
  }
  for (const auto& [attribute, value] : attributes) {
    text += fmt::format(" {}={}", attribute, to_text(value));
  }
  return text;
}

void add_to_job(std::vector<Job>& jobs, const Job& wanted, const Kernel& kernel) {
  const auto key = [](const Job& job) {
    return std::tie(job.op, job.dtype, job.name, job.sizes, job.rule.allow, job.rule.forbid);
  };
  const auto job = std::ranges::find(jobs, key(wanted), key);
  auto& kernels = (job == jobs.end() ? jobs.emplace_back(wanted) : *job).kernels;
  if (std::ranges::count(kernels, &kernel) == 0) {
    kernels.push_back(&kernel);
  }
}

std::vector<Job> suite_jobs(PlanRequest request, const std::vector<const Op*>& ops,
                            const std::vector<Kernel>& kernels, std::vector<std::string>& notes) {
  std::vector<Job> jobs;
  for (const SuiteChoice& choice : by_printed_name(request.suite)) {
    request.suite = choice;
    add_chosen_jobs(request, ops, kernels, jobs, notes);
  }
  return jobs;
}

std::vector<std::string> features_of(const Op& op) {
  std::vector<std::string> all = {"in_place",    "reuses_output", "strided",
                                  "any_strides", "huge_index",    backward_feature};
  std::ranges::copy(op.offers, std::back_inserter(all));
  return all;
}

std::vector<std::string> untested_features(const KernelInfo& kernel) {
  const Op& op = op_named(kernel.op);
  std::vector<std::string> untested = kernel.features;
  for (const std::string& known : features_of(op)) {
    std::erase(untested, known);
  }
  for (const std::string& own : op.offers) {
    std::erase(untested, KernelInfo::only + own);
  }
  return untested;
}

}  // namespace ulpgate
