#include "harness/modes/golden/golden.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "harness/base/error.h"
#include "harness/base/hash.h"
#include "harness/base/text.h"
#include "harness/modes/golden/golden_file.h"
#include "harness/modes/golden/movement.h"
#include "harness/modes/golden/recorded_cases.h"
#include "harness/verdict/budget/exact_outputs.h"

namespace ulpgate {
namespace {

/// What a golden holds of a case, and its fp64 values.
struct Kept {
  Tensor out;  ///< the outputs, or else the gradients, end to end
  Array reference;
  std::string identity;  ///< of its job
  std::string inputs_hash;
};

struct GoldenCase {
  CaseResult* result = nullptr;
  const Kept* kept = nullptr;  ///< null if the kernel gave no output
  Movement movement{};
};

/// The cases of one file.
struct Group {
  Metadata provenance;
  std::map<std::size_t, Kept> by_job;
  std::vector<GoldenCase> cases;
};
using Groups = std::map<GoldenKey, Group>;

GoldenKey key_of(const CaseResult& result) {
  return {result.kernel, std::string(name_of(result.dtype)), result.device, result.arch};
}

std::pair<Tensor, Array> for_golden(const Problem& problem, const Tensors& outputs) {
  const std::map<std::string, Array> exact = exact_outputs(problem, outputs);
  std::vector<const Op*> kept = problem.op->outputs();
  if (kept.size() == 1) {
    const Tensor& out = outputs.begin()->second;
    return {out.shape().empty() ? out.reshaped({1}) : out, exact.begin()->second};
  }
  if (problem.op->is_backward()) {
    kept.erase(kept.begin(), kept.end() - std::ssize(problem.op->gradients));
  }
  Format format = outputs.at(kept.front()->output).format();
  std::vector<Array> references;
  for (const Op* each : kept) {
    const Array& reference = exact.at(each->output);
    references.push_back(reference.reshaped(1, reference.size()));
    // It holds the values of all the others.
    format = is_real(format) && outputs.at(each->output).format() == format ? format : Format::fp32;
  }
  const Array reference = side_by_side(references);
  const Tensor all(format, {reference.size()});
  std::byte* bytes = all.bytes().data();
  for (const Op* each : kept) {
    const Tensor part = outputs.at(each->output).rounded_to(format);
    bytes = std::ranges::copy(part.bytes(), bytes).out;
  }
  return {all, reference};
}

std::string current_commit() {
  if (!find_program("git")) {
    return "";
  }
  const Finished head = run({"git", "rev-parse", "--verify", "--quiet", "HEAD"});
  return head.ending.code == 0 ? stripped(head.out) : "";
}

std::string recipe_of(const CaseResult& result) {
  const RecipeMatch* recipe =
      result.judgement ? nearest_recipe(result.judgement->recipes) : nullptr;
  if (recipe == nullptr) {
    return "";
  }
  return recipe->followed ? recipe->name : "nearest to " + recipe->name;
}

/// The name under which a case is kept, or would be. One of other inputs may have its own name.
std::string name_in(const Goldens& goldens, const CaseResult& result, const Kept& kept) {
  for (const auto& [name, golden] : goldens) {
    if (const auto inputs = golden.attributes.find("inputs");
        inputs != golden.attributes.end() && inputs->second == kept.identity) {
      return name;
    }
  }
  const std::string name = file_name_part(result.name);
  return goldens.contains(name) ? name + "-" + hash_of(kept.identity).substr(0, 8) : name;
}

/// Returns the largest distance in ULP.
double measure(const Tensor& golden, const Kept& kept, Movement& movement) {
  const Array before = golden.slice(0, golden.rows());
  const Array after = kept.out.slice(0, golden.rows());
  double most = 0;
  movement.elements = difference(golden, kept.out).elements;
  for (Index i = 0; i < before.size(); ++i) {
    most = std::max(most, ulp_distance(layout(golden.format()), before[i], after[i]));
    const double gain =
        std::abs(before[i] - kept.reference[i]) - std::abs(after[i] - kept.reference[i]);
    movement.toward_fp64 += gain > 0 ? 1 : 0;
    movement.away_from_fp64 += gain < 0 ? 1 : 0;
  }
  return most;
}

/// Sets the case's movement, and returns how far it moved.
double set_beside_golden(GoldenCase& each, Goldens& goldens, const Path& file, Metadata now) {
  const CaseResult& result = *each.result;
  const Kept& kept = *each.kept;
  Movement& movement = each.movement = {"missing", file};
  const auto found = goldens.find(name_in(goldens, result, kept));
  if (found == goldens.end()) {
    movement.state = goldens.contains(file_name_part(result.name)) ? "inputs_changed" : "missing";
    return not_a_number;
  }
  auto& [golden, attributes] = found->second;
  if (attributes["inputs_hash"] != kept.inputs_hash || golden.shape() != kept.out.shape() ||
      golden.format() != kept.out.format()) {
    movement.state = "inputs_changed";
    return not_a_number;
  }
  const double distance = measure(golden, kept, movement);
  movement.state = movement.elements == 0 ? "same" : "moved";
  now["recipe"] = recipe_of(result);
  for (const auto& [what, value] : now) {
    if (attributes[what] != value) {
      movement.changes[what] = {attributes[what], value};
    }
  }
  return distance;
}

void object_if_unlike(CaseResult& result, const Movement& movement, double distance,
                      std::optional<double> ulp, Goldens& goldens) {
  if (movement.state == "missing") {
    result.objections.push_back(
        {Verdict::inconclusive, "its golden is missing. `ulpgate golden record` makes it."});
  } else if (movement.state == "inputs_changed") {
    result.objections.push_back(
        {Verdict::inconclusive,
         fmt::format(
             "its inputs have changed since its golden was recorded, on {}. Record it again.",
             goldens[file_name_part(result.name)].attributes["inputs"])});
  } else if (ulp ? distance > *ulp : movement.elements > 0) {
    result.objections.push_back(
        {Verdict::fail, fmt::format("{} moved from the golden, by up to {:.0f} ULP",
                                    counted(movement.elements, "element"), distance)});
  }
}

/// Its kernels have no line numbers, since goldens hold a hash of their PTX.
void plan_golden_cases(Pipeline& pipeline) {
  pipeline.request.plan.suite.selection = Selection::golden;
  pipeline.request.plan.rule.ulp.reset();
  pipeline.results.rule.ulp.reset();
  pipeline.load_kernels(/*with_lines=*/false);
  pipeline.plan();
}

/// The groups point into the results.
Groups run_golden_cases(Pipeline& pipeline, const Progress& progress, Results& results) {
  std::mutex mutex;
  Groups groups;
  const auto keep = [&](const Task& task, const Problem& problem, Checker& checker) {
    if (checker.outputs.empty()) {
      return;
    }
    const auto [out, reference] = for_golden(problem, checker.outputs);
    const Kept kept{out, reference, task.job.identity, hash_of_inputs(problem)};
    const std::scoped_lock lock(mutex);
    Group& group = groups[key_of(checker.result)];
    group.by_job.emplace(task.job_number, kept);
    if (const KernelInfo& kernel = task.kernel.info; group.provenance.empty()) {
      group.provenance = {{"toolchain", kernel.toolchain},
                          {"ptx_hash", hash_of_ptx(kernel.library, task.target.arch)},
                          {"gpu", task.target.gpu_name}};
    }
  };
  results = pipeline.run({.progress = progress, .after_check = keep});
  for (CaseResult& result : results.cases) {
    Group& group = groups[key_of(result)];
    const auto kept = group.by_job.find(result.job);
    group.cases.push_back({&result, kept == group.by_job.end() ? nullptr : &kept->second});
  }
  return groups;
}

/// Returns whether the goldens have changed.
bool update(Goldens& goldens, GoldenCase& each, const Path& file, const Metadata& provenance) {
  const CaseResult& result = *each.result;
  if (each.kept == nullptr || result.verdict() != Verdict::pass) {
    return false;
  }
  const Kept& kept = *each.kept;
  Metadata compared = provenance;
  compared.erase("commit");
  if (set_beside_golden(each, goldens, file, compared) == 0 && each.movement.state == "same") {
    return false;
  }
  Metadata attributes = provenance;
  attributes.insert({{"inputs", kept.identity},
                     {"inputs_hash", kept.inputs_hash},
                     {"recipe", recipe_of(result)}});
  if (!result.file.empty()) {
    attributes["file"] = result.file;
  }
  goldens[name_in(goldens, result, kept)] = {kept.out, attributes};
  each.movement.state = "recorded";
  return true;
}

/// Drops the goldens of other cases than these. Returns whether there were any.
bool prune(Goldens& goldens, const std::vector<GoldenCase>& cases) {
  std::set<std::string> wanted;
  for (const auto& [result, kept, movement] : cases) {
    wanted.insert(kept != nullptr ? name_in(goldens, *result, *kept)
                                  : file_name_part(result->name));
  }
  return std::erase_if(goldens, [&](const auto& each) { return !wanted.contains(each.first); }) > 0;
}

bool chooses_cases(const PlanRequest& request) {
  const SuiteChoice& suite = request.suite;
  return !suite.cases.empty() || !suite.shape.empty() || !suite.settings.empty() ||
         suite.seed != 0 || suite.backward || !suite.layers.empty() || !request.inputs.empty();
}

}  // namespace

Results record_goldens(CheckRequest request, const Path& folder,
                       const std::vector<KnownFailure>& known, bool prunes,
                       const Progress& progress) {
  if (request.shard.count > 1 || request.plan.rule.ulp || request.devices.sim.approx_seed != 0) {
    throw Error("--shard, --ulp, --exact and --approx-seed do not go with `golden record`");
  }
  request.checks.required.insert(Property::deterministic);
  Pipeline pipeline(std::move(request));
  plan_golden_cases(pipeline);
  Results results;
  Groups groups = run_golden_cases(pipeline, progress, results);
  excuse(results, known);
  const auto is_recordable = [](const Group& group) {
    return std::ranges::all_of(group.cases, [](const GoldenCase& each) {
      return each.result->verdict() == Verdict::pass || !each.result->known_failure.empty();
    });
  };
  // Another writer's cases must not be lost between the read and the write.
  const bool has_any = std::ranges::any_of(groups | std::views::values, is_recordable);
  const Descriptor lock = has_any ? lock_folder(folder) : Descriptor();
  // A file that cannot be read stops it before any is written.
  std::map<GoldenKey, Goldens> stored;
  for (const auto& [key, group] : groups) {
    stored[key] = read_goldens(folder, key);
  }
  const std::string commit = current_commit();
  std::size_t written = 0;
  std::size_t refused = 0;
  for (auto& [key, group] : groups) {
    const Path file = golden_path(folder, key);
    const bool is_sound = is_recordable(group);
    Metadata& provenance = group.provenance;
    provenance["commit"] = commit;
    bool has_changed = is_sound && prunes && prune(stored[key], group.cases);
    for (GoldenCase& each : group.cases) {
      each.movement = {"refused", file};
      has_changed = (is_sound && update(stored[key], each, file, provenance)) || has_changed;
      each.result->annotation = annotation_of(each.movement);
    }
    if (has_changed) {
      write_goldens(folder, key, stored[key], provenance);
    }
    written += has_changed ? 1 : 0;
    refused += is_sound ? 0 : 1;
  }
  results.report.note(fmt::format("Goldens in {}: {} written, {} unchanged, {} refused.",
                                  folder.string(), written, groups.size() - written - refused,
                                  refused));
  return results;
}

Results verify_goldens(CheckRequest request, const Path& folder, bool covers_all_kernels,
                       const Progress& progress) {
  const std::optional<double> ulp = request.plan.rule.ulp;
  Pipeline pipeline(std::move(request));
  plan_golden_cases(pipeline);
  if (!chooses_cases(pipeline.request.plan)) {
    if (covers_all_kernels) {
      note_orphaned_goldens(folder, pipeline);
    }
    add_recorded_cases(folder, pipeline);
  }
  Results results;
  for (auto& [key, group] : run_golden_cases(pipeline, progress, results)) {
    Goldens goldens = read_goldens(folder, key);
    for (GoldenCase& each : group.cases) {
      if (CaseResult& result = *each.result; each.kept != nullptr && result.judgement) {
        const double distance =
            set_beside_golden(each, goldens, golden_path(folder, key), group.provenance);
        result.judgement->accuracy.max_ulp = std::isnan(distance) ? infinity : distance;
        object_if_unlike(result, each.movement, distance, ulp, goldens);
        result.annotation = annotation_of(each.movement);
      }
    }
  }
  results.report.rule.text =
      ulp ? fmt::format("within {:.0f} ULP of the goldens", *ulp) : "the goldens, bit for bit";
  results.report.note("max ULP is from the goldens in " + folder.string() +
                      ". The other figures are against fp64.");
  return results;
}

}  // namespace ulpgate
