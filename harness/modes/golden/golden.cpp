#include "harness/modes/golden/golden.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "harness/base/error.h"
#include "harness/base/hash.h"
#include "harness/base/text.h"
#include "harness/modes/golden/golden_file.h"
#include "harness/modes/golden/recorded_cases.h"

namespace ulpgate {
namespace {

using Groups = std::map<GoldenKey, std::vector<CaseResult*>>;

Groups by_file(Results& results) {
  Groups groups;
  for (CaseResult& result : results.cases) {
    groups[{result.kernel, std::string(name_of(result.dtype)), result.device, result.arch}]
        .push_back(&result);
  }
  return groups;
}

std::string current_commit() {
  if (!find_program("git")) {
    return "";
  }
  const Finished head = run({"git", "rev-parse", "--verify", "--quiet", "HEAD"});
  return head.ending.code == 0 ? stripped(head.out) : "";
}

Metadata provenance_of(const std::vector<CaseResult*>& results) {
  for (const CaseResult* result : results) {
    if (const std::optional<Kept>& kept = result->kept) {
      return {{"toolchain", kept->toolchain}, {"ptx_hash", kept->ptx_hash}, {"gpu", kept->gpu}};
    }
  }
  return {};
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

/// Sets the result's movement, and returns how far it moved.
double set_beside_golden(CaseResult& result, const Kept& kept, Goldens& goldens, const Path& file,
                         Metadata now) {
  Movement& movement = result.movement.emplace(Movement{"missing", file});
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

Results run_golden_cases(CheckRequest request, const Progress& progress) {
  request.suite.selection = Selection::golden;
  request.keeps_outputs = true;
  request.rule.ulp.reset();
  return run_check(request, progress);
}

/// Returns whether the goldens have changed.
bool update(Goldens& goldens, CaseResult& result, const Path& file, const Metadata& provenance) {
  if (!result.kept || result.verdict() != Verdict::pass) {
    return false;
  }
  const Kept& kept = *result.kept;
  Metadata compared = provenance;
  compared.erase("commit");
  if (set_beside_golden(result, kept, goldens, file, compared) == 0 && result.movement &&
      result.movement->state == "same") {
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
  result.movement = result.movement.value_or(Movement());
  result.movement->state = "recorded";
  return true;
}

/// Drops the goldens of other cases than these. Returns whether there were any.
bool prune(Goldens& goldens, const std::vector<CaseResult*>& results) {
  std::set<std::string> wanted;
  for (const CaseResult* result : results) {
    wanted.insert(result->kept ? name_in(goldens, *result, *result->kept)
                               : file_name_part(result->name));
  }
  return std::erase_if(goldens, [&](const auto& each) { return !wanted.contains(each.first); }) > 0;
}

bool chooses_cases(const CheckRequest& request) {
  const SuiteChoice& suite = request.suite;
  return !suite.cases.empty() || !suite.shape.empty() || !suite.settings.empty() ||
         suite.seed != 0 || suite.backward || !suite.layers.empty() || !request.inputs.empty();
}

}  // namespace

Results record_goldens(CheckRequest request, const Path& folder,
                       const std::vector<KnownFailure>& known, bool prunes,
                       const Progress& progress) {
  if (request.shard.count > 1 || request.rule.ulp || request.devices.sim.approx_seed != 0) {
    throw Error("--shard, --ulp, --exact and --approx-seed do not go with `golden record`");
  }
  request.required.insert(Property::deterministic);
  Results results = run_golden_cases(request, progress);
  results.command = "golden record";
  excuse(results, known);
  const Groups groups = by_file(results);
  const auto is_recordable = [](const auto& group) {
    return std::ranges::all_of(group, [](const CaseResult* each) {
      return each->verdict() == Verdict::pass || !each->known_failure.empty();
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
  for (const auto& [key, group] : groups) {
    const Path file = golden_path(folder, key);
    const bool is_sound = is_recordable(group);
    Metadata provenance = provenance_of(group);
    provenance["commit"] = commit;
    bool has_changed = is_sound && prunes && prune(stored[key], group);
    for (CaseResult* result : group) {
      result->movement = {"refused", file};
      has_changed = (is_sound && update(stored[key], *result, file, provenance)) || has_changed;
    }
    if (has_changed) {
      write_goldens(folder, key, stored[key], provenance);
    }
    written += has_changed ? 1 : 0;
    refused += is_sound ? 0 : 1;
  }
  results.notes.push_back(fmt::format("Goldens in {}: {} written, {} unchanged, {} refused.",
                                      folder.string(), written, groups.size() - written - refused,
                                      refused));
  return results;
}

Results verify_goldens(CheckRequest request, const Path& folder, bool covers_all_kernels,
                       const Progress& progress) {
  if (!chooses_cases(request)) {
    request.extend_plan = [&, given = request](std::vector<Job>& jobs, Results& results) {
      if (covers_all_kernels) {
        note_orphaned_goldens(folder, jobs, results);
      }
      add_recorded_cases(given, folder, jobs, results);
    };
  }
  const std::optional<double> ulp = request.rule.ulp;
  Results results = run_golden_cases(std::move(request), progress);
  results.command = "golden verify";
  results.golden_rule =
      ulp ? fmt::format("within {:.0f} ULP of the goldens", *ulp) : "the goldens, bit for bit";
  results.notes.push_back("max ULP is from the goldens in " + folder.string() +
                          ". The other figures are against fp64.");
  for (const auto& [key, group] : by_file(results)) {
    Goldens goldens = read_goldens(folder, key);
    const Metadata provenance = provenance_of(group);
    for (CaseResult* result : group) {
      if (result->kept && result->judgement) {
        Accuracy& accuracy = result->judgement->accuracy;
        const double distance = set_beside_golden(*result, *result->kept, goldens,
                                                  golden_path(folder, key), provenance);
        accuracy.max_ulp = std::isnan(distance) ? infinity : distance;
        object_if_unlike(*result, result->movement.value_or(Movement()), distance, ulp, goldens);
      }
    }
  }
  return results;
}

}  // namespace ulpgate
