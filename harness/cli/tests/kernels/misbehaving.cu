// For tests: an fp32 rms_norm that does one thing wrong when there are 80 columns, as in the case
// "large_eps", and is right otherwise.
#include <ulpgate/kernel.h>

#include <csignal>
#include <cstdio>

namespace {

enum class Vice : uint8_t {
  none,
  overruns,
  misaligns,
  spins,
  skips_a_row,
  adds_to_output,
  changes_input,
  needs_more_instructions,
  crashes_host,
  hangs_host,
  overruns_from_host,
  launches_too_much,
  complains,
};

__global__ void rms_norm(float* x, const float* weight, float* out, int n, float eps, Vice vice) {
  const std::size_t start = std::size_t{blockIdx.x} * n;
  float squares = 0;
  for (int i = 0; i < n + (vice == Vice::overruns ? 1 : 0); ++i) {
    squares += x[start + i] * x[start + i];
  }
  if (vice == Vice::adds_to_output) {
    squares += fmaxf(out[start], 0);
  }
  if (vice == Vice::misaligns) {
    const float4 four = *reinterpret_cast<const float4*>(x + 1);
    squares += four.x + four.y + four.z + four.w;
  }
  while (vice == Vice::spins && *static_cast<volatile float*>(x) != 0) {
  }
  if (vice == Vice::needs_more_instructions) {
    asm volatile("pmevent 1;");
  }
  for (int i = 0; i < n && (vice != Vice::skips_a_row || blockIdx.x != 2); ++i) {
    out[start + i] = x[start + i] * rsqrtf(squares / static_cast<float>(n) + eps) * weight[i];
  }
  if (vice == Vice::changes_input) {
    x[start] = 0;
  }
}

ulpgate::Kernel kernel_with(const char* name, Vice own) {
  const auto launch = [own](const ulpgate::Call& call) {
    const ulpgate::TensorView x = call.input("x");
    const auto n = static_cast<int>(x.size(1));
    const Vice vice = n == 80 ? own : Vice::none;
    auto* out = call.output().data<float>();
    std::printf("chatter from %d\n", n);
    if (vice == Vice::crashes_host) {
      std::raise(SIGSEGV);
    }
    if (vice == Vice::hangs_host) {
      std::raise(SIGSTOP);
    }
    if (vice == Vice::overruns_from_host) {
      cudaMemsetAsync(out, 0, (x.size(0) * n + 1) * sizeof(float), call.stream());
    }
    const auto eps = static_cast<float>(call.real(vice == Vice::complains ? "epsilon" : "eps"));
    rms_norm<<<x.size(0), vice == Vice::launches_too_much ? 2048 : 1, 0, call.stream()>>>(
        x.data<float>(), call.input("weight").data<float>(), out, n, eps, vice);
  };
  return ulpgate::Kernel(name, "rms_norm", launch).dtypes({ULPGATE_FP32});
}

}  // namespace

#ifdef ONE_VICE
ULPGATE_KERNEL(kernel_with("../one", Vice::ONE_VICE).limit("n", 16, 1024, 16));
#else
ULPGATE_KERNEL(kernel_with("overruns", Vice::overruns));
ULPGATE_KERNEL(kernel_with("misaligns", Vice::misaligns));
ULPGATE_KERNEL(kernel_with("spins", Vice::spins));
ULPGATE_KERNEL(kernel_with("skips_a_row", Vice::skips_a_row));
ULPGATE_KERNEL(kernel_with("adds_to_output", Vice::adds_to_output));
ULPGATE_KERNEL(kernel_with("hangs_host", Vice::hangs_host));
ULPGATE_KERNEL(kernel_with("changes_input", Vice::changes_input));
ULPGATE_KERNEL(kernel_with("crashes_host", Vice::crashes_host));
ULPGATE_KERNEL(kernel_with("overruns_from_host", Vice::overruns_from_host));
ULPGATE_KERNEL(kernel_with("launches_too_much", Vice::launches_too_much));
ULPGATE_KERNEL(kernel_with("complains", Vice::complains));
#endif
