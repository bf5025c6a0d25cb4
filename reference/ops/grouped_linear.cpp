// out = x weightᵀ, where each group of rows of x has its own weight, as the experts of a mixture do
#include "reference/arithmetic/replay.h"
#include "reference/cases/fillers.h"
#include "reference/cases/sequences.h"
#include "reference/ops/linear/parts.h"

namespace ulpgate {
namespace {

using linear::weights;

Filler ends(const Lengths& lengths) {
  return offsets(lengths, "tokens", "groups");
}

std::vector<Case> cases(Format dtype) {
  using enum Purpose;
  const auto of_lengths = [](const char* name, const Lengths& lengths) {
    return Case{name,
                sizes,
                {{"groups", std::ssize(lengths)}, {"tokens", total_of(lengths)}},
                {{"ends", ends(lengths)}}};
  };
  return {
      {"normal",
       typical,
       {{"tokens", 120}, {"k", 96}, {"groups", 4}, {"n", 80}},
       {{"x", normal()}, {"weight", weights()}, {"ends", ends({19, 70, 4, 27})}}},
      {"huge", values, {}, {{"x", normal(dtype == Format::fp16 ? 300 : 1e6)}}},
      {"offset",
       values,
       {{"k", 1024}, {"n", 24}},
       {{"x", normal(1, 1)}, {"weight", weights(0.1, 4)}}},
      of_lengths("empty_groups", {0, 21, 0, 0, 1, 70, 1, 0}),
      of_lengths("whole_tiles", {64, 128, 16, 32}),
      of_lengths("around_tiles", {63, 65, 129, 127, 17}),
      of_lengths("one_group", {77}),
      of_lengths("all_to_one", {0, 0, 300, 0}),
      of_lengths("decode", {0, 1, 0, 0, 2, 0, 1, 1}),
      {"square", sizes, {{"k", 80}, {"n", 80}}},
      {"odd", sizes, {{"tokens", 37}, {"k", 67}, {"groups", 3}, {"n", 21}}},
      {"many_groups",
       sizes,
       {{"tokens", 1550}, {"k", 16}, {"groups", 1031}, {"n", 8}},
       {{"ends", ends({1, 0, 3, 2})}}},
      {"many_tokens", sizes, {{"tokens", 66001}, {"k", 8}, {"n", 8}}},
      {"deep",
       sizes,
       {{"tokens", 24}, {"k", 4104}, {"n", 16}},
       {{"x", normal(1, 1)}, {"weight", weights(1, 4)}}},
      {"wide", sizes, {{"tokens", 24}, {"k", 24}, {"n", 2056}}},
  };
}

std::vector<SizeSweep> sweeps() {
  const auto at = [](const Sizes& sizes) { return Case{.name = "", .sizes = sizes}; };
  return {{"k", {0, 2048}, {0, 1024}, {at({{"tokens", 40}, {"n", 24}})}},
          {"n", {0, 1024}, {0, 1024}, {at({{"tokens", 40}, {"k", 24}})}},
          {"tokens", {0, 4096}, {0, 4096}, {at({{"k", 24}, {"n", 24}})}},
          {"groups", {0, 256}, {0, 256}, {at({{"tokens", 300}, {"k", 16}, {"n", 16}})}}};
}

}  // namespace

Op grouped_linear_op(const Features& /*features*/) {
  return {
      .name = "grouped_linear",
      .meaning = "x weight[g]ᵀ for the rows of group g, which end before ends[g]",
      .inputs = {{"x", {"tokens", "k"}, Role::per_row},
                 {"weight", {"groups", "n", "k"}, Role::per_group},
                 {"ends", {"groups"}, Role::shared, Holds::int32}},
      .row_axes = {{"tokens", "", "groups", "ends"}},
      .output_dimensions = {"tokens", "n"},
      .size_rule = {.batch = std::vector<std::string>{"groups"}},
      .attributes = {},
      .points = {{.name = "tf32", .allowed_by_default = false},
                 {.name = partial_sums_point, .allowed_by_default = false}},
      .recipes = {{"fused", {}}},
      .formula = linear::out,
      .cases = cases,
      .sweeps = sweeps(),
      .mistakes = linear::mistakes,
      .precedents = {{"tf32", "Triton's tl.dot, and cuBLAS where PyTorch's allow_tf32 is set"}},
      .backward = {.gradients = {{"x", linear::grad_x}, {"weight", linear::grad_weight}}},
      .golden_cases = {{"odd", {}}, {"decode", {}}},
      .bench_sizes = {{"tokens", 8192}, {"k", 2048}, {"groups", 16}, {"n", 1536}},
      .flops = linear::flops,
  };
}

}  // namespace ulpgate
