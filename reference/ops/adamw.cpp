// One step of AdamW, as PyTorch's: param · (1 - lr · weight_decay) - lr · m̂ / (sqrt(v̂) + eps)
#include "reference/cases/fillers.h"
#include "reference/mistake.h"

namespace ulpgate {
namespace {

/// Kernels take it as a float. That rounding is large beside 1 - beta.
Array beta_of(Arithmetic& a, const Slice& in, const char* name) {
  return a.fp32(in.number(name), half_ulps::basic);
}

/// As a weighted sum or as an interpolation, which has the errors of the whole of `old`.
Array averaged(Arithmetic& a, const Array& old, const Array& latest, const Array& beta) {
  const Array kept = a.store("steps", a.mul(beta, old)) + (a.fp32(old, 2) - old);
  return a.add(kept, a.fp32((1 - beta) * latest, 4));
}

Array exp_avg(Arithmetic& a, const Slice& in) {
  return averaged(a, in["exp_avg"], in["grad"], beta_of(a, in, "beta1"));
}

Array exp_avg_sq(Arithmetic& a, const Slice& in) {
  const Array squares = a.mark("squares", a.mul(in["grad"], in["grad"]));
  return averaged(a, in["exp_avg_sq"], squares, beta_of(a, in, "beta2"));
}

Array correction(Arithmetic& a, const Slice& in, const char* beta) {
  const Array exponent = a.log(beta_of(a, in, beta)) * static_cast<double>(in.integer("step"));
  return a.mark(std::string(beta) + "_correction", 1 - a.exp(exponent));
}

Array param(Arithmetic& a, const Slice& in) {
  const double lr = in.number("lr");
  const Array first = a.store("moments", exp_avg(a, in)) / correction(a, in, "beta1");
  const Array second = a.mark("second", a.store("moments", exp_avg_sq(a, in)));
  const Array root = a.store("steps", a.fp32(sqrt(second), half_ulps::function));
  const Array corrected =
      a.mark("corrected", a.store("steps", a.div(root, sqrt(correction(a, in, "beta2")))));
  const Array denominator =
      a.store("steps", a.mark("with_eps", a.fp32(corrected + in.number("eps"), 2)));
  const Array update = a.mark("update", a.fp32(lr * first / denominator, 2 * half_ulps::composite));
  const Array kept = a.mark("kept", 1 - lr * in.number("weight_decay"));
  return a.sub(a.store("steps", a.fp32(in["param"] * kept, 3)), update);
}

std::vector<Mistake> mistakes(const Setting& setting) {
  const Slice given{{}, setting.attributes, {}};
  const double decay = given.number("weight_decay");
  const double eps = given.number("eps");
  const std::string dtype(name_of(setting.storage));
  const auto coupled = [=](Slice& in) {
    in.inputs["grad"] = in["grad"] + decay * in["param"];
    in.attributes["weight_decay"] = 0.0;
  };
  const Change under_root = [=](const Array&, const Slice& seen) {
    return sqrt(seen["corrected"] * seen["corrected"] + eps);
  };
  const Change before_correction = [=](const Array&, const Slice& seen) {
    return seen["corrected"] + eps / sqrt(seen["beta2_correction"]);
  };
  const Change decayed_too = [=](const Array& z, const Slice&) {
    return z * (1 - given.number("lr") * decay);
  };
  std::vector<Mistake> all = {
      {"coupled_decay", "the decay is added to the gradient, as in Adam", {}, coupled},
      {"other_decay", "`weight_decay` is ignored", {}, with_attribute("weight_decay", 0.0)},
      {"other_decay", "the decay is not multiplied by `lr`", {{"kept", set_to(1 - decay)}}},
      {"other_decay", "the decay comes after the update", {{"update", decayed_too}}},
      {"other_eps", "eps is added under the square root", {{"with_eps", under_root}}},
      {"other_eps",
       "eps is added before the bias correction, as in Keras",
       {{"with_eps", before_correction}}},
      {"other_eps", "eps is always 1e-8", {}, with_attribute("eps", 1e-8)},
      {"no_correction",
       "there is no bias correction",
       {{"beta1_correction", set_to(1)}, {"beta2_correction", set_to(1)}}},
      {"no_correction",
       "the first moment's bias is not corrected",
       {{"beta1_correction", set_to(1)}}},
      {"no_correction",
       "the second moment's bias is not corrected",
       {{"beta2_correction", set_to(1)}}},
      {"other_step",
       "`step` is taken one too high",
       {},
       with_attribute("step", given.integer("step") + 1)},
      {"other_step",
       "`step` is taken one too low",
       {},
       with_attribute("step", given.integer("step") - 1)},
      {"no_upcast",
       "the gradient is squared in " + dtype,
       {{"squares", rounding_to(setting.storage)}}}};
  for (const char* beta : {"beta1", "beta2"}) {
    all.push_back({"no_upcast",
                   "`" + std::string(beta) + "` is held in " + dtype,
                   {},
                   with_attribute(beta, round_to(setting.storage, given.number(beta)))});
  }
  return all;
}

/// After many steps with gradients of about this size.
std::map<std::string, Filler> settled(double size, double param = 0.05) {
  return {{"param", normal(param)},
          {"grad", normal(size)},
          {"exp_avg", normal(size / 3)},
          {"exp_avg_sq", [=](const Draw& d) { return size * size * (0.25 + d.uniform()); }}};
}

std::vector<Case> cases(Format dtype) {
  using enum Purpose;
  using Step = std::int64_t;
  // A step must be large beside an ULP of its parameter, or any would pass.
  const auto at = [](Step step, Attributes others = {}) {
    others.insert({{"step", step}, {"lr", 0.03}, {"weight_decay", 0.1}});
    return others;
  };
  const bool is_half = dtype == Format::fp16;
  const Filler zero = constant(0);
  const std::map<std::string, Filler> fresh = {{"exp_avg", zero}, {"exp_avg_sq", zero}};
  const Filler unused_rows = [](const Draw& d) { return d.row % 3 == 1 ? 0 : 0.25 + d.uniform(); };
  return {
      {"normal", typical, {{"rows", 16}, {"n", 1024}}, settled(1), at(7, {{"beta2", 0.95}})},
      {"first_step",
       values,
       {},
       fresh,
       at(1, is_half ? Attributes{{"beta2", 0.9}, {"eps", 1e-4}} : Attributes())},
      {"second_step", values, {}, {}, at(2)},
      {"early", values, {}, {}, at(300)},
      {"late", values, {}, {}, at(70001, {{"beta2", 0.99999}})},
      {"usual_rate", values, {}, settled(1, 0.002), at(1000, {{"lr", 3e-4}})},
      {"no_decay", values, {}, {}, at(20, {{"weight_decay", 0.0}})},
      {"strong_decay", values, {}, settled(1, 0.5), at(20, {{"lr", 0.3}, {"weight_decay", 0.7}})},
      {"no_momentum", values, {}, {}, at(5, {{"beta1", 0.0}})},
      {"large_eps", values, {}, {}, at(3, {{"eps", 0.5}, {"beta2", 0.9}})},
      {"tiny_gradients", values, {}, settled(is_half ? 0.03 : 1e-8), at(40)},
      {"huge_gradients", values, {}, settled(is_half ? 150 : 1e10), at(40)},
      {"unused_rows",
       values,
       {},
       {{"grad", with_zero_rows}, {"exp_avg", with_zero_rows}, {"exp_avg_sq", unused_rows}},
       at(9)},
      {"no_gradient", values, {}, {{"grad", zero}}, at(9)},
      {"odd", sizes, {{"rows", 33}, {"n", 67}}, {}, at(3)},
      {"long_odd", sizes, {{"rows", 1}, {"n", 66001}}, {}, at(3)},
      {"many_rows", sizes, {{"rows", 1031}, {"n", 3}}, {}, at(3)},
  };
}

std::vector<SizeSweep> sweeps() {
  const Case plain = {
      .name = "", .sizes = {{"rows", 1}}, .attributes = {{"step", std::int64_t{4}}, {"lr", 0.02}}};
  return {{"n", {0, 32768}, {}, {plain}}};
}

}  // namespace

Op adamw_op(const Features& /*features*/) {
  using Kind = Attribute::Kind;
  const std::vector<std::string> dimensions = {"rows", "n"};
  return {
      .name = "adamw",
      .meaning = "one step of PyTorch's AdamW",
      .inputs = {{"param", dimensions, Role::per_row},
                 {"grad", dimensions, Role::per_row},
                 {"exp_avg", dimensions, Role::per_row},
                 {"exp_avg_sq", dimensions, Role::per_row}},
      .is_elementwise = true,
      .output = "param_out",
      .output_dimensions = dimensions,
      .more_outputs = {{"exp_avg_out", dimensions, Holds::tested_dtype, exp_avg, mistakes},
                       {"exp_avg_sq_out", dimensions, Holds::tested_dtype, exp_avg_sq, mistakes}},
      .attributes = {{"lr", Kind::non_negative, always(1e-3)},
                     {"beta1", Kind::share, always(0.9)},
                     {"beta2", Kind::share, always(0.999)},
                     {"eps", Kind::non_negative, always(1e-8)},
                     {"weight_decay", Kind::non_negative, always(0.01)},
                     {"step", Kind::count, always(std::int64_t{1})}},
      // Eager code rounds after each of its steps. In bf16, a usual decay then vanishes.
      .points = {{"moments"}, {.name = "steps", .allowed_by_default = false}},
      .recipes = {{"fused", {}}, {"stored_moments", {"moments"}}, {"eager", {"moments", "steps"}}},
      .formula = param,
      .cases = cases,
      .sweeps = sweeps(),
      .mistakes = mistakes,
      .precedents = {{"steps", "PyTorch's AdamW without fused=True"}},
      .golden_cases = {{"odd", {{"rows", 9}}}},
      .bench_sizes = {{"rows", 4096}, {"n", 4096}},
  };
}

}  // namespace ulpgate
