#include "harness/modes/golden/recorded_cases.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/modes/golden/golden_file.h"

namespace ulpgate {
namespace {

GoldenKey key_of(const Kernel& kernel, Format dtype, const Target& target) {
  return {kernel.info.name, std::string(name_of(dtype)), std::string(target.device()), target.arch};
}

/// The case with the suite's own sizes and attributes, if those are the golden's. A case of a band
/// of sizes has no others.
std::optional<Job> as_in_the_suite(PlanRequest request, const Kernel& kernel,
                                   const std::string& identity) {
  request.suite.shape.clear();
  request.suite.settings.clear();
  try {
    std::vector<std::string> ignored;
    const std::vector<Job> jobs = plan_jobs(request, {kernel}, ignored);
    const auto found = std::ranges::find(jobs, identity, &Job::identity);
    return found == jobs.end() ? std::nullopt : std::optional(*found);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// The job whose identity a golden has, or an Error that says why there is none.
Job job_of(Metadata attributes, PlanRequest request, const Kernel& kernel, Format dtype) {
  const std::string& identity = attributes["inputs"];
  const std::size_t start = identity.find(' ') + 1;
  const std::size_t end = identity.rfind(" seed=");
  if (end == std::string::npos || end < start) {
    throw Error("it does not say what its inputs were");
  }
  const std::string name = identity.substr(start, end - start);
  const Op& op = op_named(kernel.info.op);
  const std::vector<std::string> dimensions = in_any_form(op, dimensions_of);
  SuiteChoice& suite =
      request.suite = {.cases = {}, .shape = {}, .settings = {}, .names_ops = true};
  for (const std::string& item : split(identity.substr(end + 1), ' ')) {
    const std::vector<std::string> sides = split(item, '=');
    if (sides.front() == "seed") {
      suite.seed = parse_whole("its seed", sides.back());
    } else if (std::ranges::count(dimensions, sides.front()) > 0) {
      suite.shape[sides.front()] = static_cast<Index>(parse_whole("a size", sides.back(), 1));
    } else {
      suite.settings[sides.front()] = sides.back();
    }
  }
  if (const std::string& file = attributes["file"]; !file.empty()) {
    request.inputs = {file};
    suite.shape.clear();
  } else {
    // A model's layer comes before the case's own name.
    std::vector<std::string> parts = split(name, '.');
    suite.backward = parts.size() > 1 && parts.back() == backward_feature;
    suite.cases = {parts[parts.size() - (suite.backward ? 2 : 1)]};
  }
  request.ops = {&op};
  request.dtypes = {dtype};
  request.kernels = {kernel.given_as};
  std::vector<std::string> ignored;
  std::optional<Job> own = as_in_the_suite(request, kernel, identity);
  Job job = own ? std::move(*own) : plan_jobs(request, {kernel}, ignored).front();
  job.name = name;
  job.identity = identity;
  job.kernels = {&kernel};
  return job;
}

/// By kernel and dtype.
std::map<std::pair<const Kernel*, Format>, std::set<std::string>> identities_of(
    const std::vector<Job>& jobs) {
  std::map<std::pair<const Kernel*, Format>, std::set<std::string>> planned;
  for (const Job& job : jobs) {
    for (const Kernel* kernel : job.kernels) {
      planned[{kernel, job.dtype}].insert(job.identity);
    }
  }
  return planned;
}

}  // namespace

void add_recorded_cases(const Path& folder, Pipeline& pipeline) {
  std::vector<Job>& jobs = pipeline.jobs;
  for (const auto& [subject, planned] : identities_of(jobs)) {
    const auto& [kernel, dtype] = subject;
    for (std::size_t place = 0; place < pipeline.targets.size(); ++place) {
      const GoldenKey key = key_of(*kernel, dtype, pipeline.targets[place]);
      for (auto& [name, golden] : read_goldens(folder, key)) {
        if (planned.contains(golden.attributes["inputs"])) {
          continue;
        }
        try {
          jobs.emplace_back(job_of(golden.attributes, pipeline.request.plan, *kernel, dtype))
              .only_target = place;
        } catch (const Error& error) {
          const std::string why = error.what();
          pipeline.results.report.leave_unchecked(
              {fmt::format("the golden '{}' in {}", name, golden_path(folder, key).string()),
               fmt::format("its case cannot be made again ({}). Record it again, or drop it with "
                           "`golden record --prune`",
                           why.substr(0, why.find(": ", 12)))});
        }
      }
    }
  }
}

void note_orphaned_goldens(const Path& folder, Pipeline& pipeline) {
  for (const Target& target : pipeline.targets) {
    std::set<Path> files;
    std::error_code missing;
    const Path own =
        golden_path(folder, {"", "", std::string(target.device()), target.arch}).parent_path();
    for (const auto& entry : std::filesystem::directory_iterator(own, missing)) {
      if (entry.path().extension() == ".h5" && !entry.path().filename().native().starts_with('.')) {
        files.insert(entry.path());
      }
    }
    for (const auto& [subject, planned] : identities_of(pipeline.jobs)) {
      files.erase(golden_path(folder, key_of(*subject.first, subject.second, target)));
    }
    for (const Path& file : files) {
      pipeline.results.report.leave_unchecked(
          {file.string(),
           "no kernel of that name runs in that dtype. Name it with --kernel, or remove the file"});
    }
  }
}

}  // namespace ulpgate
