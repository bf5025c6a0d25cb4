// AdamW, broken on purpose: the real kernel, with what the host gives it worked out wrongly.
#include "../parts/adamw.cuh"
#include "flawed.cuh"

namespace {

using T = __nv_bfloat16;

enum class Flaw : uint8_t { none, late_step, early_eps, narrow_beta };

ulpgate::Kernel with(const char* name, Flaw flaw) {
  const auto launch = [flaw](const ulpgate::Call& call) {
    Step step = Step::of(call, call.integer("step") + (flaw == Flaw::late_step ? 1 : 0));
    step.eps /= flaw == Flaw::early_eps ? step.root_correction : 1;
    if (flaw == Flaw::narrow_beta) {
      step.beta2 = static_cast<float>(static_cast<T>(step.beta2));
      step.gain2 = 1 - step.beta2;
    }
    launch_step<T>(call, step);
    ulpgate::check(cudaGetLastError());
  };
  return ulpgate::Kernel(name, "adamw", launch).dtypes({ULPGATE_BF16});
}

}  // namespace

ULPGATE_KERNEL(with("adamw_control", Flaw::none));
// Semantics: it counts the step once more.
ULPGATE_KERNEL(with("adamw_late_step", Flaw::late_step));
// Semantics: eps is added before the bias correction.
ULPGATE_KERNEL(with("adamw_early_eps", Flaw::early_eps));
// A missing upcast.
ULPGATE_KERNEL(with("adamw_narrow_beta", Flaw::narrow_beta));
