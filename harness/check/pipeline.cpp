#include "harness/check/pipeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/base/hash.h"
#include "harness/base/parallel.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/check/plan/jobs.h"
#include "harness/check/plan/model.h"
#include "harness/check/kernels/sim_flags.h"
#include "harness/check/run/checker.h"
#include "harness/check/plan/untested.h"

namespace ulpgate {
namespace {

/// What a golden holds, and its fp64 values: the output, or else the gradients end to end.
std::pair<Tensor, Array> for_golden(const Problem& problem, const Tensors& outputs,
                                    const OutputJudges& judges) {
  if (!problem.op->is_backward()) {
    const Tensor& out = outputs.begin()->second;
    return {out, judges.reference(problem.op->output, out.format())};
  }
  Index size = 0;
  for (const Op& gradient : problem.op->gradients) {
    size += outputs.at(gradient.output).size();
  }
  const Tensor all(problem.dtype, {size});
  Array references(1, size);
  std::byte* bytes = all.bytes().data();
  double* values = references.data();
  for (const Op& gradient : problem.op->gradients) {
    const Array& reference = judges.reference(gradient.output, problem.dtype);
    bytes = std::ranges::copy(outputs.at(gradient.output).bytes(), bytes).out;
    values = std::copy_n(reference.data(), reference.size(), values);
  }
  return {all, references};
}

/// Of all that decides the results, so that only shards of one check are merged.
std::string hash_of_plan(const CheckRequest& request, const std::vector<Kernel>& kernels,
                         const std::vector<Job>& jobs, const std::vector<Target>& targets) {
  const auto property = [](Property each) { return name_of(each); };
  std::string plan =
      fmt::format("{} {} {}", join(request.required, property), request.max_budget.value_or(1),
                  join(flags_for(request.devices.sim)));
  for (const Target& target : targets) {
    plan += fmt::format(";{} {}", target.device(), target.arch);
    for (const Kernel& kernel : request.shard.count > 1 ? kernels : std::vector<Kernel>()) {
      plan += " " + hash_of_code(kernel, target.arch);
    }
  }
  for (const Path& file : request.shard.count > 1 ? request.inputs : std::vector<Path>()) {
    plan += hash_of(view_of(map_file(file)));
  }
  for (const Job& job : jobs) {
    plan += fmt::format(";{} {} {} {}", name_of(job.dtype), job.identity,
                        join(rule_flags(job.rule, *job.op)),
                        join(job.kernels, [](const Kernel* each) { return each->info.name; }));
  }
  return hash_of(plan);
}

std::vector<Job> jobs_of_shard(const std::vector<Job>& jobs, const Shard& shard) {
  std::vector<Job> kept;
  for (std::size_t place = shard.number - 1; place < jobs.size(); place += shard.count) {
    kept.push_back(jobs[place]);
  }
  return kept;
}

class Checker {
 public:
  Checker(const CheckRequest& request, const Progress& progress)
      : request_(request), progress_(progress) {
    results_.rule = request.rule;
    results_.at_given_shape = !request.suite.shape.empty() || !request.suite.layers.empty();
    results_.targets = choose_targets(request.devices, results_.notes);
    for (const Target& target : results_.targets) {
      devices_.emplace_back(target);
    }
    // For the lines in the simulator's findings. Goldens hold a hash of the PTX without them.
    Command nvcc_flags = request.nvcc_flags;
    if (!request.keeps_outputs && std::ranges::any_of(results_.targets, &Target::simulated)) {
      nvcc_flags.emplace_back("-lineinfo");
    }
    kernels_ = request.is_selftest
                   ? faulty_kernels(devices_)
                   : find_kernels(request.kernels, nvcc_flags, devices_, scratch_.path());
    if (!request.nvcc_flags.empty() && std::ranges::none_of(kernels_, &Kernel::is_source)) {
      results_.notes.emplace_back("--nvcc-flag had no effect: no kernel is a .cu file.");
    }
    CheckRequest planned = request;
    if (request.may_cut_tokens && std::ranges::any_of(results_.targets, &Target::simulated)) {
      cut_for_simulator(planned.suite.layers, results_.notes);
    }
    jobs_ = plan_jobs(planned, kernels_, results_.notes);
    if (request.extend_plan) {
      request.extend_plan(jobs_, results_);
    }
    for (const Kernel& kernel : kernels_) {
      survey(kernel);
      note_if_left_out(kernel);
      for (const Target& target : results_.targets) {
        builds_[{&kernel, target.arch}] = {
            build_target(kernel, target.arch),
            request.keeps_outputs ? hash_of_ptx(kernel.info.library, target.arch) : ""};
      }
    }
    results_.shard = request.shard;
    results_.plan_hash = hash_of_plan(request, kernels_, jobs_, results_.targets);
    jobs_ = jobs_of_shard(jobs_, request.shard);
  }

  Results run() && {
    double bytes = 0;
    for (const Job& job : jobs_) {
      expected_ += job.kernels.size() * (job.only_target ? 1 : devices_.size());
      bytes = std::max(bytes, working_bytes(*job.op, job.sizes));
    }
    // A busy host queues its launches late, which would count as their time.
    threaded_for(jobs_.size(), request_.measures_cost ? 1 : problems_at_once(bytes),
                 [this](std::size_t job) { run_job(job); });
    for (auto& [place, result] : finished_) {
      if (!comes_after_catch(place)) {
        results_.cases.push_back(std::move(result));
      }
    }
    return std::move(results_);
  }

 private:
  struct Build {
    std::string target;
    std::string ptx_hash;
  };
  /// The op, the kernel, the dtype, the device and the job.
  using Place = std::tuple<const Op*, const Kernel*, Format, std::size_t, std::size_t>;

  void note_if_left_out(const Kernel& kernel) {
    const auto has_it = [&](const Job& job) {
      return std::ranges::count(job.kernels, &kernel) > 0;
    };
    if (!request_.kernels.empty() && std::ranges::none_of(jobs_, has_it)) {
      results_.left_out.push_back({kernel.info.name, "the options select none of its cases"});
      results_.notes.push_back("The options select no case of " + kernel.info.name + ".");
    }
  }

  /// What the whole plan can show of a kernel, whichever shard this is.
  void survey(const Kernel& kernel) {
    const SuiteChoice& suite = request_.suite;
    if (suite.selection == Selection::stress && suite.cases.empty() && suite.shape.empty() &&
        suite.layers.empty() && request_.inputs.empty()) {
      std::ranges::move(find_untested(kernel, jobs_), std::back_inserter(results_.untested));
    }
    bool has_job = false;
    for (const Job& job : jobs_) {
      if (std::ranges::count(job.kernels, &kernel) > 0) {
        has_job = true;
        if (sizes_alone(*job.op, job.sizes, kernel.info)) {
          batched_.insert(&kernel);
        }
      }
    }
    const std::vector<std::string> known = features_of(op_named(kernel.info.op));
    for (const std::string& feature : has_job ? untested_features(kernel.info) : Command()) {
      results_.not_run.push_back({fmt::format("the feature '{}' of {}", feature, kernel.info.name),
                                  "this version tests only " + join(known)});
    }
  }

  void run_job(std::size_t number) {
    const Job& job = jobs_[number];
    std::optional<Problem> problem;
    std::optional<OutputJudges> judges;
    for (const Kernel* kernel : job.kernels) {
      // A GPU comes just before its twin, so going backwards the simulator's output is at hand.
      Tensors previous;
      for (std::size_t device = devices_.size(); device-- > 0;) {
        const Place place = {find_op(job.op->name), kernel, job.dtype, device, number};
        if (job.only_target.value_or(device) != device || is_left_out(place)) {
          continue;
        }
        if (!problem || !judges) {
          judges.emplace(problem.emplace(job.make()), job.rule);
        }
        auto [result, out, has_hung] = run_case(job, *problem, *kernel, devices_[device], *judges);
        if (!out.empty() && !previous.empty() &&
            devices_[device + 1].target().arch == result.arch) {
          result.from_simulator = difference(out, previous);
        }
        previous = out;
        finish(place, std::move(result));
      }
    }
  }

  [[nodiscard]] bool comes_after_catch(const Place& place) const {
    const auto& [op, kernel, dtype, device, number] = place;
    const auto caught = first_failures_.find({kernel, device});
    return caught != first_failures_.end() && caught->second < number;
  }

  bool is_left_out(const Place& place) {
    const auto& [op, kernel, dtype, device, number] = place;
    const std::scoped_lock lock(mutex_);
    const bool is_caught = comes_after_catch(place);
    if (is_caught) {
      count_done();
    }
    return is_caught ||
           request_.barred.contains({kernel->info.name, dtype, devices_[device].target().arch});
  }

  void finish(const Place& place, CaseResult result) {
    const auto& [op, kernel, dtype, device, number] = place;
    const std::scoped_lock lock(mutex_);
    if (request_.is_selftest && result.verdict() == Verdict::fail) {
      std::size_t& first = first_failures_.try_emplace({kernel, device}, number).first->second;
      first = std::min(first, number);
    }
    finished_[place] = std::move(result);
    count_done();
  }

  void count_done() {
    if (progress_) {
      progress_(++done_, expected_);
    }
  }

  Trial::Outcome run_case(const Job& job, const Problem& problem, const Kernel& kernel,
                          Device& device, OutputJudges& judges) {
    const Target& target = device.target();
    const Trial trial(request_, kernel, device, job.rule);
    Trial::Outcome outcome = trial.run(problem, judges);
    trial.try_non_finite_inputs(problem, job.is_plain(), outcome);
    CaseResult& result = outcome.result;
    const Build& build = builds_.at({&kernel, target.arch});
    result.target = build.target;
    result.name = job.name;
    result.file = job.file;
    if (result.verdict() == Verdict::fail && !request_.is_selftest) {
      const std::string note = trial.save(problem, outcome);
      const std::scoped_lock lock(mutex_);
      if (!note.empty() && !std::exchange(save_failed_, true)) {
        results_.notes.push_back(note + " --failures names another folder.");
      }
    }
    if (request_.required.contains(Property::batch_invariant) && !batched_.contains(&kernel)) {
      result.objections.push_back({Verdict::inconclusive, no_batch});
    }
    if (request_.max_budget && result.judgement &&
        result.judgement->budget.used() > *request_.max_budget) {
      result.objections.push_back(
          {Verdict::fail, "it uses more of the budget than --max-budget allows"});
    }
    if (!outcome.outputs.empty() && request_.keeps_outputs) {
      const auto [out, reference] = for_golden(problem, outcome.outputs, judges);
      result.kept = {out,
                     reference,
                     job.identity,
                     hash_of_inputs(problem),
                     kernel.info.toolchain,
                     build.ptx_hash,
                     target.gpu_name};
    }
    return outcome;
  }

  const CheckRequest& request_;
  const Progress& progress_;
  TemporaryFolder scratch_;
  std::deque<Device> devices_;
  std::vector<Kernel> kernels_;
  std::map<std::pair<const Kernel*, std::string>, Build> builds_;  ///< by kernel and arch
  std::vector<Job> jobs_;
  std::set<const Kernel*> batched_;  ///< that have a case in which to test batch invariance
  std::size_t expected_ = 0;

  std::mutex mutex_;
  Results results_;
  std::map<Place, CaseResult> finished_;
  /// In a selftest: by kernel and device, the first job that has failed.
  std::map<std::pair<const Kernel*, std::size_t>, std::size_t> first_failures_;
  std::size_t done_ = 0;
  bool save_failed_ = false;
};

}  // namespace

Results run_check(const CheckRequest& request, const Progress& progress) {
  return Checker(request, progress).run();
}

}  // namespace ulpgate
