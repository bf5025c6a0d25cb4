// The router, broken on purpose: the real kernel, with a flaw in its ranks or its settings.
#include "../parts/moe_route.cuh"
#include "flawed.cuh"

namespace {

using T = __nv_bfloat16;

enum class Flaw : uint8_t { none, unsigned_ranks, skips_ties, never_renormalises };

struct FlawedRouter : Router<T> {
  Flaw flaw;

  [[nodiscard]] __device__ uint64_t rank_of(float logit, int expert) const {
    return Router::rank_of(flaw == Flaw::unsigned_ranks && logit < 0 ? -1e4F - logit : logit,
                           expert);
  }
  [[nodiscard]] __device__ bool comes_after(uint64_t rank, uint64_t last) const {
    return flaw == Flaw::skips_ties ? rank >> 32U < last >> 32U : Router::comes_after(rank, last);
  }
};

ulpgate::Kernel with(const char* name, Flaw flaw) {
  const auto launch = [flaw](const ulpgate::Call& call) {
    FlawedRouter p = {Router<T>::of(call), flaw};
    p.renormalises = p.renormalises && flaw != Flaw::never_renormalises;
    launch_for_each(route<FlawedRouter>, p.tokens * warp_lanes, call.stream(), p);
    ulpgate::check(cudaGetLastError());
  };
  return ulpgate::Kernel(name, "moe_route", launch).dtypes({ULPGATE_BF16});
}

}  // namespace

ULPGATE_KERNEL(with("moe_route_control", Flaw::none));
// Semantics: negative logits are ranked by their bits.
ULPGATE_KERNEL(with("moe_route_unsigned_ranks", Flaw::unsigned_ranks));
// Semantics: of equal logits it takes only one.
ULPGATE_KERNEL(with("moe_route_skips_ties", Flaw::skips_ties));
// Semantics: it ignores `renormalize`.
ULPGATE_KERNEL(with("moe_route_never_renormalises", Flaw::never_renormalises));
