#include "harness/check/check.h"

#include <fmt/core.h>

#include "harness/base/error.h"
#include "harness/base/hash.h"
#include "harness/base/parallel.h"
#include "harness/base/text.h"
#include "harness/check/problem_file.h"
#include "harness/verdict/judge.h"

namespace ulpgate {
namespace {

/// About a hundred times what a plain kernel needs, since a slow one must not be called hung.
Seconds default_time_limit(const Problem& problem, const Target& target) {
  const Shape shape = shape_of(problem.op->output_dimensions, problem.sizes);
  double multiply_adds = 0;
  double rows = 1;
  for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    rows *= static_cast<double>(shape[axis]);
  }
  for (const Input& input : problem.op->inputs) {
    const auto size = static_cast<double>(problem.inputs.at(input.name).size());
    const auto group_rows = static_cast<double>(shape[shape.size() - 2]);
    const double per_group = input.role == Role::per_group ? group_rows : 1;
    multiply_adds += size * (input.role == Role::shared ? rows : per_group);
  }
  return Seconds(20 + multiply_adds / (target.simulated ? 5e6 : 1e9));
}

RunKernel request_for(const Problem& problem, const Kernel& kernel) {
  RunKernel request{kernel.info, problem.dtype, {}, {}, problem.attributes};
  for (const Input& input : problem.op->inputs) {
    request.inputs.push_back({input.name, problem.inputs.at(input.name)});
  }
  request.outputs = {
      {output_name, problem.dtype, shape_of(problem.op->output_dimensions, problem.sizes)}};
  return request;
}

/// With no output to judge, a failure is replayed by running the kernel again.
Command rerun_flags(const Kernel& kernel, const Target& target) {
  Command flags = {"check",  "--kernel", kernel.given_as, "--device", std::string(target.device()),
                   "--arch", target.arch};
  if (target.sim.reverse_warps) {
    flags.insert(flags.end(), {"--warp-order", "reverse"});
  }
  if (target.sim.approx_seed != 0) {
    flags.insert(flags.end(), {"--approx-seed", std::to_string(target.sim.approx_seed)});
  }
  flags.emplace_back("--inputs");
  return flags;
}

/// Goldens store it, so its form never changes.
std::string hash_of_inputs(const Problem& problem) {
  std::string text = problem.op->name;
  for (const auto& [name, tensor] : problem.inputs) {
    text += fmt::format(" {}={}{}:{}", name, name_of(tensor.format()), to_string(tensor.shape()),
                        hash_of(tensor.bytes()));
  }
  for (const auto& [name, value] : problem.attributes) {
    text += fmt::format(" {}={}", name, to_text(value));
  }
  return hash_of(text);
}

/// Returns a hash of the whole plan.
std::string keep_shard(std::vector<Job>& jobs, const Shard& shard, const Results& results) {
  std::string plan = join(results.targets, &Target::arch);
  std::vector<Job> kept;
  for (std::size_t place = 0; place < jobs.size(); ++place) {
    const Job& job = jobs[place];
    plan += fmt::format(";{} {} {}", name_of(job.dtype), job.name,
                        join(job.kernels, [](const Kernel* each) { return each->info.name; }));
    if (place % shard.count + 1 == shard.number) {
      kept.push_back(job);
    }
  }
  jobs = std::move(kept);
  return hash_of(plan);
}

Cost cost_of(const Problem& problem, const Reply& reply) {
  Cost cost;
  if (reply.seconds.empty()) {
    cost.counts = reply.counts;
  } else {
    cost.timing = timing_of(reply.seconds);
  }
  cost.bytes = static_cast<double>(reply.outputs.at(0).tensor.bytes().size());
  for (const auto& [name, tensor] : problem.inputs) {
    cost.bytes += static_cast<double>(tensor.bytes().size());
  }
  cost.flops =
      problem.op->flops == nullptr ? 0 : problem.op->flops(problem.sizes, problem.attributes);
  return cost;
}

class Checker {
 public:
  Checker(const CheckRequest& request, const Progress& progress)
      : request_(request), progress_(progress) {
    results_.rule = request.rule;
    results_.at_given_shape = !request.suite.shape.empty();
    results_.targets = choose_targets(request.devices, results_.notes);
    for (const Target& target : results_.targets) {
      devices_.emplace_back(target);
    }
    kernels_ = find_kernels(request.kernels, devices_, scratch_.path());
    jobs_ = plan_jobs(request, kernels_, results_.notes);
    for (const Kernel& kernel : kernels_) {
      for (const Target& target :
           request.keeps_outputs ? results_.targets : std::vector<Target>()) {
        ptx_hashes_[{&kernel, target.arch}] = hash_of_ptx(kernel.info.library, target.arch);
      }
    }
    results_.shard = request.shard;
    results_.plan_hash = keep_shard(jobs_, request.shard, results_);
  }

  Results run() && {
    double bytes = 0;
    for (const Job& job : jobs_) {
      expected_ += job.kernels.size() * devices_.size();
      bytes = std::max(bytes, working_bytes(*job.op, job.sizes));
    }
    // A busy host queues its launches late, which would count as their time.
    threaded_for(jobs_.size(), request_.measures_cost ? 1 : problems_at_once(bytes),
                 [this](std::size_t job) { run_job(job); });
    for (auto& [place, result] : finished_) {
      results_.cases.push_back(std::move(result));
    }
    return std::move(results_);
  }

 private:
  /// The op, the kernel, the dtype, the device and the job.
  using Place = std::tuple<const Op*, const Kernel*, Format, std::size_t, std::size_t>;

  void run_job(std::size_t number) {
    const Job& job = jobs_[number];
    const Problem problem = job.make();
    Judge judge(problem, job.rule);
    for (const Kernel* kernel : job.kernels) {
      // A GPU comes just before its twin, so going backwards the simulator's output is at hand.
      std::optional<Tensor> previous;
      for (std::size_t device = devices_.size(); device-- > 0;) {
        if (request_.barred.contains(
                {kernel->info.name, job.dtype, devices_[device].target().arch})) {
          continue;
        }
        CaseResult result = start_result(problem, job.rule);
        result.name = job.name;
        result.file = job.file;
        const std::optional<Tensor> out =
            run_case(problem, *kernel, devices_[device], judge, job.rule, result);
        if (out && previous && devices_[device + 1].target().arch == result.arch) {
          result.from_simulator = difference(*out, *previous);
        }
        previous = out;
        const std::scoped_lock lock(mutex_);
        finished_[{job.op, kernel, job.dtype, device, number}] = std::move(result);
        if (progress_) {
          progress_(finished_.size(), expected_);
        }
      }
    }
  }

  std::optional<Tensor> run_case(const Problem& problem, const Kernel& kernel, Device& device,
                                 Judge& judge, const Rule& rule, CaseResult& result) {
    const Target& target = device.target();
    result.kernel = kernel.info.name;
    result.device = target.device();
    result.arch = target.arch;
    result.source = kernel.given_as;
    const Reply reply = device.run(request_for(problem, kernel), time_limit(problem, target));
    std::optional<Tensor> out;
    result.failure = reply.failure;
    if (reply.failure.empty()) {
      out = reply.outputs.at(0).tensor;
      result.judgement = judge.judge(*out);
    }
    if (result.verdict() == Verdict::fail) {
      save(problem, out, out ? Command{"judge"} : rerun_flags(kernel, target), rule, result);
    }
    if (request_.max_budget && result.judgement &&
        result.judgement->budget.used() > *request_.max_budget) {
      result.objections.push_back(
          {Verdict::fail, "it uses more of the budget than --max-budget allows"});
    }
    if (out && request_.keeps_outputs) {
      result.kept = {*out,
                     judge.reference(),
                     hash_of_inputs(problem),
                     kernel.info.toolchain,
                     ptx_hashes_.at({&kernel, target.arch}),
                     target.gpu_name};
    }
    if (out && result.verdict() == Verdict::pass &&
        (request_.must_repeat || request_.measures_cost)) {
      run_again(problem, kernel, device, *out, result);
    }
    return out;
  }

  [[nodiscard]] Seconds time_limit(const Problem& problem, const Target& target) const {
    return request_.time_limit.value_or(default_time_limit(problem, target));
  }

  void run_again(const Problem& problem, const Kernel& kernel, Device& device, const Tensor& out,
                 CaseResult& result) {
    constexpr double most_timed_launches = 25;  // of a slow kernel
    RunKernel again = request_for(problem, kernel);
    again.turns_warps = request_.must_repeat;
    again.is_timed = request_.measures_cost;
    const Reply reply = device.run(
        again, time_limit(problem, device.target()) * (again.is_timed ? most_timed_launches : 1));
    if (!reply.failure.empty()) {
      result.objections.push_back({Verdict::fail, "on a later run: " + reply.failure});
    } else if (request_.measures_cost) {
      result.cost = cost_of(problem, reply);
    } else if (const Index count = difference(out, reply.outputs.at(0).tensor).elements;
               count > 0) {
      result.objections.push_back({Verdict::fail, "it is not deterministic: two runs differ in " +
                                                      counted(count, "element")});
    }
  }

  void save(const Problem& problem, const std::optional<Tensor>& out, Command replay,
            const Rule& rule, CaseResult& result) {
    const Path path =
        request_.failures / fmt::format("{}.{}.{}-{}.{}.safetensors", file_name_part(result.kernel),
                                        name_of(result.dtype), result.device, result.arch,
                                        file_name_part(result.name));
    try {
      write_problem(path, problem, out,
                    {{"kernel", result.kernel},
                     {"device", result.device},
                     {"arch", result.arch},
                     {"case", result.name}});
    } catch (const Error& error) {
      // The verdict stands without its file.
      const std::scoped_lock lock(mutex_);
      if (!std::exchange(save_failed_, true)) {
        results_.notes.push_back(std::string("Failures were not saved: ") + error.what() +
                                 ". --failures names another folder.");
      }
      return;
    }
    replay.push_back(path.string().starts_with('-') ? "." / path : path);
    const Command flags = rule_flags(rule, *problem.op);
    replay.insert(replay.end(), flags.begin(), flags.end());
    result.saved = path;
    result.replay = replay;
  }

  const CheckRequest& request_;
  const Progress& progress_;
  TemporaryFolder scratch_;
  std::deque<Device> devices_;
  std::vector<Kernel> kernels_;
  std::map<std::pair<const Kernel*, std::string>, std::string> ptx_hashes_;
  std::vector<Job> jobs_;
  std::size_t expected_ = 0;

  std::mutex mutex_;
  Results results_;
  std::map<Place, CaseResult> finished_;
  bool save_failed_ = false;
};

}  // namespace

Results run_check(const CheckRequest& request, const Progress& progress) {
  return Checker(request, progress).run();
}

}  // namespace ulpgate
