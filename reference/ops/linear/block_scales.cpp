// linear with fp8 or fp4 factors, each of whose blocks has a scale
#include "reference/arithmetic/replay.h"
#include "reference/cases/fillers.h"
#include "reference/ops/common/blocks.h"
#include "reference/ops/linear/parts.h"

namespace ulpgate::linear {
namespace {

void dequantise(Slice& in) {
  if (!in.has("weight_values")) {
    const Array& weight = in["weight"];
    in.inputs["weight_values"] = weight * spread(in["weight_scale"], in.pair("weight_block"),
                                                 numbers_below(weight.rows()), weight.cols());
  }
  if (in.has("x")) {
    in.inputs["x_values"] =
        in["x"] * spread(in["x_scale"], in.pair("x_block"), as_row(in.positions), in["x"].cols());
  }
}

/// A short accumulator is scaled and emptied after each block. Taking narrow blocks four or eight
/// at a time allows a little more, at a fraction of the cost.
Array block_linear(Arithmetic& a, const Slice& in) {
  constexpr Index min_span = 128;
  const Index k = in["x"].cols();
  const Index block =
      std::min(extent_in(in.pair("x_block")[1], k), extent_in(in.pair("weight_block")[1], k));
  const Array x = a.store("dequantised", in["x_values"]);
  const Array weight = a.store("dequantised", in["weight_values"]);
  return with_bias(a, in, a.fp32(a.short_dot(x, weight, std::max(block, min_span)), 4));
}

std::vector<Mistake> block_mistakes(const Setting& setting) {
  std::vector<Mistake> all = mistakes(setting);
  for (const std::string name : {"x_scale", "weight_scale"}) {
    const auto add = [&](const std::string& text,
                         const std::function<Array(const Array&)>& change) {
      all.push_back(
          {"other_scale", ("`" + name + "` ").append(text), {}, with_input(name, change)});
    };
    add("is ignored", [](const Array& z) { return z * 0 + 1; });
    add("divides", [](const Array& z) { return 1 / z; });
    add("is taken twice too large", [](const Array& z) { return z * 2; });
    add("is taken half as large", [](const Array& z) { return z / 2; });
    add("is read column by column",
        [](const Array& z) { return transposed(z.reshaped(z.cols(), z.rows())); });
    add("is each row's first for all its blocks",
        [](const Array& z) { return z * 0 + column_range(z, 0, 1); });
    add("is the first row's for all rows",
        [](const Array& z) { return z * 0 + row_range(z, 0, 1); });
    add("goes through bf16", [](const Array& z) { return rounding_to(Format::bf16)(z, {}); });
    add("keeps only its exponent", [](const Array& z) {
      return map(z, [](double scale) { return decode_e8m0(encode_e8m0(scale)); });
    });
  }
  all.push_back({"fp4_order",
                 "one factor's pairs of fp4 are swapped",
                 {},
                 with_input("x", with_pairs_swapped)});
  for (Mistake& each : all) {
    if (each.prepare) {
      each.prepare = [change = each.prepare](Slice& in) {
        change(in);
        in.inputs.erase("weight_values");
        dequantise(in);
      };
    }
  }
  return all;
}

void derive(Sizes& sizes, const Attributes& attributes) {
  const Slice given{{}, attributes, {}};
  sizes["k"] += given.is("format", "e2m1") ? sizes.at("k") % 2 : 0;
  for (const auto& [name, rows] :
       {std::pair<std::string, const char*>("x", "tokens"), {"weight", "n"}}) {
    const IntegerPair block = given.pair(name + "_block");
    sizes[name + "_row_blocks"] = blocks_in(block[0], sizes.at(rows));
    sizes[name + "_blocks"] = blocks_in(block[1], sizes.at("k"));
  }
}

/// One of the ways in which libraries scale blocks.
struct Kind {
  std::string prefix;
  std::string format;
  std::string scale_format;
  IntegerPair x_block;
  IntegerPair weight_block;
  int exponent;  ///< of the smallest scale, which keeps the output within fp16

  /// Scales span five binades. With `swing`, every other block of x is that many larger, and that
  /// of weight as many smaller.
  [[nodiscard]] Case with(const std::string& name, Purpose purpose, const Sizes& sizes,
                          double mean = 0, int swing = 0) const {
    const auto scales = [&](int more) -> Filler {
      return [more, lowest = exponent](const Draw& d) {
        return std::ldexp(1 + d.at(d.row, d.col + d.cols).uniform(),
                          lowest + static_cast<int>(4 * d.uniform()) + (d.col % 2 == 1 ? more : 0));
      };
    };
    const Filler values = format == "e2m1" ? normal(2, 2 * mean) : quantised(mean);
    return {prefix + name,
            purpose,
            sizes,
            {{"x", values},
             {"weight", values},
             {"x_scale", scales(swing)},
             {"weight_scale", scales(-swing)},
             {"bias", normal(8)}},
            {{"format", format},
             {"scale_format", scale_format},
             {"x_block", x_block},
             {"weight_block", weight_block}},
            {"block_scales"}};
  }
};

std::vector<Kind> kinds() {
  return {{"blocks", "e4m3", "fp32", {1, 128}, {128, 128}, -10},
          {"row_blocks", "e4m3", "fp32", {1, 128}, {1, 128}, -10},
          {"mxfp8", "e4m3", "e8m0", {1, 32}, {1, 32}, -10},
          {"mxfp4", "e2m1", "e8m0", {1, 32}, {1, 32}, -4},
          {"nvfp4", "e2m1", "e4m3", {1, 16}, {1, 16}, -4}};
}

}  // namespace

void add_block_scales(Op& op) {
  op.inputs = {{"x", {"tokens", "k"}, Role::per_row, Holds::fp8},
               {"weight", {"n", "k"}, Role::shared, Holds::fp8},
               {"x_scale", {"x_row_blocks", "x_blocks"}, Role::shared, Holds::fp32},
               {"weight_scale", {"weight_row_blocks", "weight_blocks"}, Role::shared, Holds::fp32}};
  op.output_may_hold = Holds::bf16;
  op.size_rule = {.text = "k is even for e2m1, and each block has one scale",
                  .derived = {"x_row_blocks", "x_blocks", "weight_row_blocks", "weight_blocks"},
                  .derive = derive};
  op.attributes = {
      {"x_block", Attribute::Kind::extents, always(IntegerPair{1, 128}), {}, true},
      {"weight_block", Attribute::Kind::extents, always(IntegerPair{128, 128}), {}, true},
      {"format", Attribute::Kind::word, nullptr, {"e4m3", "e5m2", "e2m1"}, true, "x"},
      {"scale_format", Attribute::Kind::word, nullptr, {"fp32", "e8m0", "e4m3"}, true, "x_scale"}};
  op.points.push_back({std::string(short_accumulator_point)});
  op.points.push_back({.name = "dequantised", .allowed_by_default = false});
  op.formula = block_linear;
  op.precompute = dequantise;
  op.mistakes = block_mistakes;
  op.backward.gradients.clear();
}

void adapt_to_formats(Op& op, const Slice& given) {
  for (Input& input : op.inputs) {
    const char* attribute = input.name.ends_with("_scale") ? "scale_format" : "format";
    if (given.has(attribute) && input.name != "bias") {
      input.holds = holding(given.word(attribute));
    }
  }
}

std::vector<Case> block_cases() {
  using enum Purpose;
  std::vector<Case> all;
  for (const Kind& kind : kinds()) {
    Case biased = kind.with("_bias", typical, {{"k", 384}, {"n", 144}});
    biased.features.insert("bias");
    all.insert(
        all.end(),
        {kind.with("", typical, {{"k", 512}, {"n", 272}}),
         kind.with("_offset", values, {{"k", 512}}, 1),
         kind.with("_swinging", values, {{"k", 512}}, 0, kind.scale_format == "e4m3" ? 4 : 30),
         kind.with("_square", sizes, {{"tokens", 144}, {"k", 256}, {"n", 256}}),
         kind.with("_odd", sizes, {{"tokens", 13}, {"k", 330}, {"n", 133}}),
         kind.with("_one_token", sizes, {{"tokens", 1}, {"k", 384}, {"n", 528}}),
         kind.with("_deep", sizes, {{"tokens", 8}, {"k", 7168}, {"n", 24}}),
         kind.with("_many_tokens", sizes, {{"tokens", 1163}, {"k", 256}, {"n", 8}}), biased});
  }
  return all;
}

std::vector<SizeSweep> block_sweeps() {
  std::vector<SizeSweep> all;
  for (const Kind& kind : kinds()) {
    all.push_back(
        {"k", {0, 4096}, {}, {kind.with("_", Purpose::sizes, {{"n", 24}})}, "tokens", 1 << 12, 16});
  }
  return all;
}

}  // namespace ulpgate::linear
