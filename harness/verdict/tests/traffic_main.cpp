// Counts what a verdict on a GPU sends to the host, and what the host computes, at a 7B model's
// sizes. The CPU stands in for the GPU, in the blocks that one with 64 GB free would get.
#include <fmt/format.h>

#include "harness/verdict/output_judges.h"
#include "harness/verdict/tests/mirrored_backend.h"
#include "harness/verdict/tests/outputs.h"

namespace ulpgate::testing {
namespace {

struct Workload {
  std::string op;
  std::string stress_case;
  bool is_backward;
  Sizes sizes;
};

bool count(const Workload& workload) {
  const Problem problem = case_problem(*find_op(workload.op), workload.stress_case,
                                       workload.is_backward, Format::bf16, workload.sizes);
  const Tensors outputs = rounded_outputs(problem);
  double bytes = 0;
  for (const Tensors* tensors : {&problem.inputs, &outputs}) {
    for (const auto& [name, tensor] : *tensors) {
      bytes += static_cast<double>(tensor.bytes().size());
    }
  }
  ReferenceDevice device(
      "mirror", [] { return std::make_unique<MirroredBackend>(std::size_t{64} << 30U); }, false);
  operations_on_host = 0;
  const Judgement judgement = OutputJudges(problem, {}, {}, &device).judge(outputs).deciding();
  const Traffic traffic = device.backend().traffic();
  const double on_host = operations_on_host + traffic.checked_operations;
  fmt::print("{:<14}{:<10}{:<46}{:7.0f} MB{:8.2f}%{:10.4f}%\n", workload.op,
             workload.is_backward ? "backward" : "forward",
             describe_sizes(*problem.op, problem.sizes), bytes / 1e6,
             100 * traffic.downloaded_bytes / bytes,
             100 * on_host / (on_host + traffic.operations));
  std::fflush(stdout);
  return judgement.reference_device == device.name();
}

}  // namespace
}  // namespace ulpgate::testing

int main(int count, char** arguments) try {
  using ulpgate::testing::Workload;
  const std::vector<Workload> workloads = {
      {"rms_norm", "normal", false, {{"rows", 16384}, {"n", 4096}}},
      {"rms_norm", "normal", true, {{"rows", 16384}, {"n", 4096}}},
      {"layer_norm", "normal", false, {{"rows", 16384}, {"n", 4096}}},
      {"cross_entropy", "normal", false, {{"rows", 4096}, {"vocab", 32000}}},
      {"attention", "causal", false, {{"heads", 32}, {"seq", 2048}, {"dim", 128}}},
      {"attention", "causal", true, {{"heads", 8}, {"seq", 2048}, {"dim", 128}}},
      {"linear", "normal", false, {{"tokens", 4096}, {"k", 4096}, {"n", 4096}}},
      {"swiglu_mlp", "normal", false, {{"tokens", 1024}, {"h", 4096}, {"i", 11008}}}};
  const std::vector<std::string> wanted(arguments + 1, arguments + count);
  fmt::print("{:<70}{:>10}{:>9}{:>11}\n", "", "tensors", "to host", "host's work");
  bool have_passed = true;
  for (const Workload& workload : workloads) {
    if (wanted.empty() || std::ranges::count(wanted, workload.op) > 0) {
      have_passed = ulpgate::testing::count(workload) && have_passed;
    }
  }
  return have_passed ? 0 : 1;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 2;
}
