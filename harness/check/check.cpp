#include "harness/check/check.h"

#include <fmt/core.h>

#include "harness/base/error.h"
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
  }

  Results run() && {
    double bytes = 0;
    for (const Job& job : jobs_) {
      expected_ += job.kernels.size() * devices_.size();
      bytes = std::max(bytes, working_bytes(*job.op, job.sizes));
    }
    threaded_for(jobs_.size(), problems_at_once(bytes), [this](std::size_t job) { run_job(job); });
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
    Judge judge(problem, request_.rule);
    for (const Kernel* kernel : job.kernels) {
      // A GPU comes just before its twin, so going backwards the simulator's output is at hand.
      std::optional<Tensor> previous;
      for (std::size_t device = devices_.size(); device-- > 0;) {
        CaseResult result = start_result(problem, request_.rule);
        result.name = job.name;
        result.file = job.file;
        const std::optional<Tensor> out =
            run_case(problem, *kernel, devices_[device], judge, result);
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
                                 Judge& judge, CaseResult& result) {
    const Target& target = device.target();
    result.kernel = kernel.info.name;
    result.device = target.device();
    result.arch = target.arch;
    const Reply reply =
        device.run(request_for(problem, kernel),
                   request_.time_limit.value_or(default_time_limit(problem, target)));
    std::optional<Tensor> out;
    result.failure = reply.failure;
    if (reply.failure.empty()) {
      out = reply.outputs.at(0).tensor;
      result.judgement = judge.judge(*out);
    }
    if (result.verdict() == Verdict::fail) {
      save(problem, out, out ? Command{"judge"} : rerun_flags(kernel, target), result);
    }
    return out;
  }

  void save(const Problem& problem, const std::optional<Tensor>& out, Command replay,
            CaseResult& result) {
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
    const Command flags = rule_flags(request_.rule, *problem.op);
    replay.insert(replay.end(), flags.begin(), flags.end());
    result.saved = path;
    result.replay = replay;
  }

  const CheckRequest& request_;
  const Progress& progress_;
  TemporaryFolder scratch_;
  std::deque<Device> devices_;
  std::vector<Kernel> kernels_;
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
