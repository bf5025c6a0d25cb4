#include "harness/modes/doctor.h"

#include <fmt/format.h>

#include "harness/base/error.h"
#include "harness/base/memory.h"
#include "harness/base/parallel.h"
#include "harness/base/text.h"
#include "harness/check/kernels/compile.h"
#include "harness/check/kernels/kernels.h"
#include "harness/ptx/arch.h"
#include "harness/verdict/problem/slicer.h"

namespace ulpgate {
namespace {

constexpr std::string_view smallest_kernel = R"(#include <ulpgate/kernel.h>
__global__ void nothing() {}
void launch(const ulpgate::Call&) { nothing<<<1, 1>>>(); }
ULPGATE_KERNEL(ulpgate::Kernel("nothing", "rms_norm", launch));
)";

/// The line of its output that holds `mark`.
std::string line_from(const Command& command, std::string_view mark = "") {
  const Finished finished = run(command);
  if (finished.ending.code != 0) {
    throw Error(fmt::format("{} {}: {}", command.front(), describe(finished.ending),
                            last_lines(finished.out + finished.err, 1)));
  }
  for (const std::string& line : split(finished.out, '\n')) {
    if (line.find(mark) != std::string::npos) {
      return line;
    }
  }
  return "an unknown version";
}

std::string program(const std::string& name) {
  const std::optional<Path> path = find_program(name);
  if (!path) {
    throw Error(name + " is not on PATH");
  }
  return line_from({*path, "--version"}) + ", at " + path->string();
}

std::string gpus() {
  const GpuSurvey survey = find_gpus();
  if (survey.gpus.empty()) {
    throw Error(survey.why_none.empty() ? "the CUDA runtime lists none" : survey.why_none);
  }
  return join(survey.gpus, [](const Gpu& gpu) { return gpu.arch + " (" + gpu.name + ")"; });
}

std::string driver() {
  const std::optional<Path> tool = find_program("nvidia-smi");
  if (tool) {
    return line_from({*tool, "--query-gpu=driver_version", "--format=csv,noheader"});
  }
  if (const Path module = "/sys/module/nvidia/version"; std::filesystem::exists(module)) {
    return line_from({"cat", module});
  }
  throw Error("no NVIDIA driver is loaded");
}

std::string compiler(std::deque<Device>& devices) {
  const Path nvcc = find_nvcc();
  const std::string found = line_from({nvcc, "--version"}, "release") + ", at " + nvcc.string();
  const TemporaryFolder folder;
  write_atomically(folder.path() / "least.cu", smallest_kernel);
  try {
    compile_afresh(folder.path() / "least.cu", devices, folder.path() / "built.so");
    devices.front().describe(folder.path() / "built.so");
  } catch (const Error& error) {
    throw Error(found + ", does not work: " + last_lines(error.what(), 3));
  }
  return found;
}

std::string simulator(std::deque<Device>& devices) {
  const TemporaryFolder scratch;
  const auto kernels =
      std::ssize(built_in_kernels({}, /*are_faulty=*/false, devices, scratch.path()));
  if (kernels == 0) {
    throw Error("the built-in kernels are missing from " + installation_root().string());
  }
  return fmt::format("{}, with {}, in {}", join(ptx::all_archs, &ptx::Arch::name),
                     counted(kernels, "built-in kernel"), installation_root().string());
}

std::string processor() {
  require_blas();
  return fmt::format("{} and {:.3g} GB; OpenBLAS self-test passed",
                     counted(static_cast<Index>(core_count()), "core"), usable_memory() / 1e9);
}

}  // namespace

std::vector<Finding> examine_machine() {
  std::deque<Device> devices;
  devices.emplace_back(Target{.simulated = true, .arch = "sm_80"});
  std::vector<Finding> findings;
  const auto look = [&](Finding finding, const std::function<std::string()>& find) {
    try {
      finding.detail = find();
      finding.is_found = true;
    } catch (const std::runtime_error& error) {
      finding.detail = error.what();
    }
    findings.push_back(std::move(finding));
  };
  look({"processor", true, "every verdict"}, processor);
  look({"simulator", true, "check"}, [&] { return simulator(devices); });
  look({"gpu", false, "--device cuda and timings. Checks run on the simulator"}, gpus);
  look({"driver", false, "a GPU"}, driver);
  look({"compiler", false, "--kernel FILE.cu"}, [&] { return compiler(devices); });
  look({"git", false, "bisect"}, [] { return program("git"); });
  look({"git-lfs", false, "bisecting a repository with LFS files"},
       [] { return program("git-lfs"); });
  look({"slurm", false, "bisect --executor slurm"}, [] { return program("sbatch"); });
  return findings;
}

}  // namespace ulpgate
