#include "harness/modes/crosscheck.h"

namespace ulpgate {

Results run_crosscheck(CheckRequest request, const Progress& progress) {
  request.devices.device = "cuda";
  request.devices.also_simulates = true;
  std::mutex mutex;
  // Each GPU comes just before its simulator among the targets, and so runs just after it.
  std::map<std::tuple<std::size_t, const Kernel*, std::string>, Tensors> simulated;
  const auto compare = [&](const Task& task, const Problem&, Checker& checker) {
    const std::tuple key(task.job_number, &task.kernel, task.target.arch);
    const std::scoped_lock lock(mutex);
    if (task.target.simulated) {
      simulated[key] = checker.outputs;
    } else if (const auto other = simulated.extract(key);
               other && !other.mapped().empty() && !checker.outputs.empty()) {
      checker.result.annotation.figures.from_simulator =
          difference(checker.outputs, other.mapped());
    }
  };
  return run_check(request, {.progress = progress, .after_check = compare});
}

}  // namespace ulpgate
