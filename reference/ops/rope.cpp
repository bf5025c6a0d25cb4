// Each pair (a, b) of the first 2 · pairs channels becomes (a cos - b sin, b cos + a sin).
#include <algorithm>

#include "reference/cases/fillers.h"
#include "reference/mistake.h"

namespace ulpgate {
namespace {

Array rotated(Arithmetic& a, const Slice& in, const Array& x, double direction) {
  const Index pairs = in["cos"].cols();
  const Index step = in.flag("interleaved") ? 2 : 1;
  const Index gap = in.flag("interleaved") ? 1 : pairs;
  const Array cos = a.store("table", rows_at(in["cos"], in.positions));
  const Array sin = a.store("table", rows_at(in["sin"], in.positions)) * direction;
  // For each channel that turns: its pair, the other channel of that, and the sign of its sine.
  Array pair_of(1, 2 * pairs);
  Array partner(1, 2 * pairs);
  Array sign(1, 2 * pairs);
  for (Index pair = 0; pair < pairs; ++pair) {
    const Index first = step * pair;
    const Index second = first + gap;
    pair_of[first] = pair_of[second] = static_cast<double>(pair);
    partner[first] = static_cast<double>(second);
    partner[second] = static_cast<double>(first);
    sign[first] = -1;
    sign[second] = 1;
  }
  const Array straight =
      a.store("terms", a.mul(column_range(x, 0, 2 * pairs), columns_at(cos, pair_of)));
  const Array crossed =
      a.store("terms", a.mul(columns_at(x, partner) * sign, columns_at(sin, pair_of)));
  const Array turned = a.add(straight, crossed);
  return side_by_side({turned, column_range(a.mark("copied", x), 2 * pairs, x.cols() - 2 * pairs)});
}

Array rope(Arithmetic& a, const Slice& in) {
  return rotated(a, in, in["x"], 1);
}

Array grad_x(Arithmetic& a, const Slice& in) {
  return rotated(a, in, in["grad_out"], -1);
}

std::vector<Mistake> mistakes(const Setting& setting) {
  const bool interleaved = std::get<bool>(setting.attributes.at("interleaved"));
  const auto moved = [last = setting.sizes.at("seq") - 1](Index by) {
    return [=](Slice& in) {
      for (Index& position : in.positions) {
        position = std::clamp<Index>(position + by, 0, last);
      }
    };
  };
  return {{"other_pairing",
           interleaved ? "channel i is paired with i + pairs" : "channel 2i is paired with 2i + 1",
           {},
           with_attribute("interleaved", !interleaved)},
          {"other_direction",
           "it rotates the other way",
           {},
           with_input("sin", [](auto& z) { return 0 - z; })},
          {"swapped",
           "cos and sin are swapped",
           {},
           [](Slice& in) { std::swap(in.inputs["cos"], in.inputs["sin"]); }},
          {"other_position", "each token takes the next one's angles", {}, moved(1)},
          {"other_position", "each token takes the previous one's angles", {}, moved(-1)},
          {"not_copied", "the channels past the pairs are zero", {{"copied", set_to(0)}}}};
}

/// The tangent of half the angle, which gives a cosine and a sine with no libm function. The first
/// token is not turned, and later pairs turn less, as in real tables.
double half_tangent(const Draw& d) {
  Draw shared = d;
  shared.key = 0;
  const auto halvings = static_cast<int>(10 * d.col / d.cols);
  return d.row == 0 ? 0 : std::ldexp(4 * shared.normal(), -halvings);
}

double cosine(const Draw& d) {
  const double t = half_tangent(d);
  return (1 - t * t) / (1 + t * t);
}

double sine(const Draw& d) {
  const double t = half_tangent(d);
  return 2 * t / (1 + t * t);
}

/// Long-context tables are scaled, and so are no pure rotation.
Filler stretched(const Filler& table) {
  return [=](const Draw& d) { return 1.19 * table(d); };
}

std::vector<Case> cases(Format dtype) {
  using enum Purpose;
  const Attributes interleaved = {{"interleaved", true}};
  const Sizes odd = {{"batch", 2}, {"heads", 3}, {"seq", 7}, {"dim", 41}, {"pairs", 13}};
  return {
      {"normal",
       typical,
       {{"batch", 2}, {"heads", 3}, {"seq", 40}, {"dim", 64}, {"pairs", 32}},
       {{"x", normal()}, {"cos", cosine}, {"sin", sine}}},
      {"interleaved", typical, {}, {}, interleaved},
      {"partial", values, {{"dim", 96}, {"pairs", 12}}},
      {"partial_interleaved", values, {{"dim", 80}, {"pairs", 16}}, {}, interleaved},
      {"huge", values, {}, {{"x", normal(dtype == Format::fp16 ? 4000 : 1e8)}}},
      {"tiny", values, {}, {{"x", tiny_rows}}},
      {"offset", values, {}, {{"x", normal(1, 10)}}},
      {"constant", values, {}, {{"x", constant(0.7)}}, interleaved},
      {"stretched", values, {}, {{"cos", stretched(cosine)}, {"sin", stretched(sine)}}},
      {"odd", sizes, odd},
      {"odd_interleaved", sizes, odd, {}, interleaved},
      {"odd_partial_interleaved",
       sizes,
       {{"seq", 19}, {"dim", 80}, {"pairs", 12}},
       {},
       {{"interleaved", true}}},
      {"one_token", sizes, {{"batch", 5}, {"seq", 1}}},
      {"wide", sizes, {{"batch", 1}, {"seq", 3}, {"dim", 2056}, {"pairs", 1028}}},
      {"long", sizes, {{"batch", 1}, {"heads", 1}, {"seq", 65543}, {"dim", 2}, {"pairs", 1}}},
      {"many_heads", sizes, {{"batch", 1}, {"heads", 1031}, {"seq", 2}, {"dim", 8}, {"pairs", 4}}},
      {"many_batches",
       sizes,
       {{"batch", 1031}, {"heads", 1}, {"seq", 2}, {"dim", 8}, {"pairs", 2}}},
  };
}

void settle(Sizes& sizes) {
  sizes["dim"] = std::max<Index>(sizes.at("dim"), 2);
  sizes["pairs"] = std::min(sizes.at("pairs"), sizes.at("dim") / 2);
}

std::vector<SizeSweep> sweeps() {
  const auto both_ways = [](const Sizes& sizes) {
    return std::vector<Case>{{.name = "", .sizes = sizes},
                             {.name = "", .sizes = sizes, .attributes = {{"interleaved", true}}}};
  };
  const Sizes one_head = {{"heads", 1}, {"dim", 12}, {"pairs", 4}};
  return {{"dim", {512, 2048}, {512, 2048}, both_ways({{"batch", 1}, {"seq", 5}}), "heads", 256},
          {"seq", {2048, 8192}, {2048, 8192}, both_ways(one_head), "batch", 256}};
}

}  // namespace

Op rope_op(const Features& /*features*/) {
  const std::vector<std::string> dimensions = {"batch", "heads", "seq", "dim"};
  return {
      .name = "rope",
      .meaning = "channels (i, i + pairs) rotated, or (2i, 2i + 1) if interleaved; the rest copied",
      .inputs = {{"x", dimensions, Role::per_row},
                 {"cos", {"seq", "pairs"}, Role::shared, Holds::fp32},
                 {"sin", {"seq", "pairs"}, Role::shared, Holds::fp32}},
      .output_dimensions = dimensions,
      .size_rule = {{{"pairs", "dim"}},
                    settle,
                    "pairs is at most half of dim: cos and sin hold each angle once"},
      .attributes = {{"interleaved", Attribute::Kind::flag, always(false)}},
      .points = {{"table"}, {"terms"}},
      .recipes = {{"fused", {}}, {"rounded_table", {"table"}}, {"eager", {"table", "terms"}}},
      .recipes_fix_bits = true,
      .formula = rope,
      .cases = cases,
      .sweeps = sweeps(),
      .mistakes = mistakes,
      .backward = {.gradients = {{"x", grad_x, mistakes}}, .orders = {{"table"}}},
      .golden_cases = {{"normal", {{"seq", 5}}}, {"odd", {}}, {"odd_interleaved", {}}},
      .bench_sizes = {{"batch", 2}, {"heads", 32}, {"seq", 2048}, {"dim", 128}},
  };
}

}  // namespace ulpgate
