// linear with fp8 factors, each of whose rows has a scale, and its backward pass in fp8
#include <algorithm>

#include "reference/arithmetic/replay.h"
#include "reference/cases/fillers.h"
#include "reference/ops/linear/parts.h"

namespace ulpgate::linear {
namespace {

using enum Purpose;

Array scaled_linear(Arithmetic& a, const Slice& in) {
  const Array sum = a.mark("sum", a.short_dot(in["x"], in["weight"], in["x"].cols()));
  return with_bias(a, in, a.fp32(sum * in["x_scale"] * in["weight_scale"], 3));
}

// The gradients are those of x · x_scale and of weight · weight_scale.

Array scaled_grad_x(Arithmetic& a, const Slice& in) {
  const Array weight = transposed(in["weight"]) * in["weight_scale"];
  return a.fp32(a.short_dot(in["grad_out"], weight, weight.cols()) * in["grad_out_scale"], 3);
}

Array scaled_grad_weight(Arithmetic& a, const Slice& in) {
  const Array grad = columns_at(in["grad_out"], as_row(in.positions)) * in["grad_out_scale"];
  return a.fp32(a.short_dot(transposed(grad), transposed(in["x"] * in["x_scale"]), grad.rows()), 3);
}

std::vector<Mistake> scaled_mistakes(const Setting& setting) {
  std::vector<Mistake> all = mistakes(setting);
  std::vector<std::string> scales = {"x_scale", "weight_scale"};
  if (setting.features.contains(backward_feature)) {
    scales.emplace_back("grad_out_scale");
  }
  for (const std::string& name : scales) {
    const auto add = [&](const std::string& text,
                         const std::function<Array(const Array&)>& change) {
      all.push_back(
          {"other_scale", ("`" + name + "` ").append(text), {}, with_input(name, change)});
    };
    add("is ignored", [](const Array& /*scale*/) { return 1; });
    add("divides", [](const Array& scale) { return 1 / scale; });
  }
  return all;
}

std::map<std::string, Filler> scaled(const Filler& values, bool by_row) {
  const Filler scale = [=](const Draw& d) { return (by_row ? 0.5 + d.uniform() : 0.7) / 256; };
  return {{"x", values}, {"weight", values}, {"x_scale", scale}, {"weight_scale", scale}};
}

/// With one scale for each tensor.
Case backward_case(std::string name, Purpose purpose, Sizes sizes, double mean = 0) {
  return {std::move(name),
          purpose,
          std::move(sizes),
          {{"x", quantised(mean)},
           {"weight", quantised()},
           {"grad_out", normal(4096, 4096 * mean)},
           {"x_scale", constant(0.7 / 256)},
           {"weight_scale", constant(0.3 / 256)},
           {"grad_out_scale", constant(1.3 / 8192)}},
          {},
          {"fp8_backward"}};
}

}  // namespace

Filler quantised(double mean) {
  return [=](const Draw& d) { return std::clamp(64 * (d.normal() + mean), -448.0, 448.0); };
}

void add_fp8(Op& op, bool goes_backward) {
  op.inputs = {{"x", {"tokens", "k"}, Role::per_row, Holds::fp8},
               {"weight", {"n", "k"}, Role::shared, Holds::fp8},
               {"x_scale", {"tokens"}, Role::per_row, Holds::fp32, true},
               {"weight_scale", {"n"}, Role::shared, Holds::fp32, true}};
  op.points.push_back({std::string(short_accumulator_point)});
  op.formula = scaled_linear;
  op.mistakes = scaled_mistakes;
  op.backward.gradients.clear();
  if (goes_backward) {
    op.backward.gradients = {{"x", scaled_grad_x, scaled_mistakes},
                             {"weight", scaled_grad_weight, scaled_mistakes}};
    op.backward.inputs = {{"grad_out_scale", {"tokens"}, Role::per_row, Holds::fp32, true}};
    op.backward.grad_out_holds = Holds::e5m2;
  }
}

std::vector<Case> fp8_cases() {
  const Features fp8 = {"fp8"};
  std::map<std::string, Filler> biased = scaled(quantised(), true);
  biased["bias"] = normal();
  return {
      {"fp8", typical, {}, scaled(quantised(), false), {}, fp8},
      {"fp8_row_scales",
       values,
       {{"tokens", 37}, {"k", 112}, {"n", 80}},
       scaled(quantised(), true),
       {},
       fp8},
      {"fp8_e5m2", values, {}, scaled(quantised(), true), {}, fp8, {{"x", Format::e5m2}}},
      {"fp8_offset", values, {{"k", 128}}, scaled(quantised(2), false), {}, fp8},
      {"fp8_odd",
       sizes,
       {{"tokens", 13}, {"k", 67}, {"n", 101}},
       scaled(quantised(), true),
       {},
       fp8},
      {"fp8_deep",
       sizes,
       {{"tokens", 16}, {"k", 4096}, {"n", 64}},
       scaled(quantised(), false),
       {},
       fp8},
      {"fp8_bias", typical, {{"n", 101}}, biased, {}, {"fp8", "bias"}},
  };
}

std::vector<Case> fp8_backward_cases() {
  Case in_e4m3 = backward_case("fp8_gradients_e4m3", values, {});
  in_e4m3.fillers["grad_out"] = quantised();
  in_e4m3.formats["grad_out"] = Format::e4m3;
  Case by_row =
      backward_case("fp8_gradients_row_scales", values, {{"tokens", 272}, {"k", 48}, {"n", 528}});
  for (const char* scale : {"x_scale", "weight_scale", "grad_out_scale"}) {
    by_row.fillers[scale] = [usual = by_row.fillers.at(scale)](const Draw& d) {
      return usual(d) * (0.5 + d.uniform());
    };
  }
  return {
      backward_case("fp8_gradients", typical, {}),
      backward_case("fp8_gradients_offset", values, {{"tokens", 128}}, 1),
      backward_case("fp8_gradients_square", sizes, {{"tokens", 80}, {"k", 80}, {"n", 80}}),
      backward_case("fp8_gradients_odd", sizes, {{"tokens", 77}, {"k", 67}, {"n", 101}}),
      backward_case("fp8_gradients_many_tokens", sizes, {{"tokens", 2075}, {"k", 32}, {"n", 48}}),
      backward_case("fp8_gradients_wide", sizes, {{"tokens", 16}, {"k", 48}, {"n", 2064}}),
      in_e4m3,
      by_row};
}

std::vector<SizeSweep> fp8_sweeps() {
  const Case forward = {.name = "fp8_",
                        .sizes = {{"n", 24}},
                        .fillers = scaled(quantised(), true),
                        .features = {"fp8"}};
  const Case backward = backward_case("fp8_gradients_", sizes, {{"k", 48}, {"n", 32}});
  return {{"k", {0, 8192}, {}, {forward}, "tokens", 1 << 11},
          {"tokens", {}, {0, 1024}, {backward}}};
}

}  // namespace ulpgate::linear
