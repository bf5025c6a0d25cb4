// The grouped product, broken on purpose: the real kernel, with a flaw in how it finds its tile.
#include "../parts/grouped_linear.cuh"
#include "flawed.cuh"

namespace {

using T = __nv_bfloat16;

enum class Flaw : uint8_t { none, no_tail, skips_empty };

struct FlawedGroups : Groups<T> {
  Flaw flaw;

  [[nodiscard]] __device__ int tiles(int group) const {
    const int rows = ends[group] - start(group);
    return flaw == Flaw::no_tail && rows > gathered_tile ? rows / gathered_tile
                                                         : Groups::tiles(group);
  }
  [[nodiscard]] __device__ int weight_number(int group) const {
    int number = group;
    for (int earlier = 0; flaw == Flaw::skips_empty && earlier < group; ++earlier) {
      number -= tiles(earlier) == 0 ? 1 : 0;
    }
    return number;
  }
};

ulpgate::Kernel with(const char* name, Flaw flaw) {
  const auto launch = [flaw](const ulpgate::Call& call) {
    multiply_groups(call.input("x"), FlawedGroups{groups_of<T>(call), flaw},
                    call.output().data<T>(), call.stream());
    ulpgate::check(cudaGetLastError());
  };
  return ulpgate::Kernel(name, "grouped_linear", launch).dtypes({ULPGATE_BF16});
}

}  // namespace

ULPGATE_KERNEL(with("grouped_linear_control", Flaw::none));
// A tail size: a large group's last rows are left out.
ULPGATE_KERNEL(with("grouped_linear_no_tail", Flaw::no_tail));
// Semantics: an empty group uses up no weight.
ULPGATE_KERNEL(with("grouped_linear_skips_empty", Flaw::skips_empty));
