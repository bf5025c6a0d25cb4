// A scale for each block of x, and out = x / scale rounded to a narrow format, so x ≈ out · scale.
//
// Both are choices among few values, and have no budget. `out` is judged by the kernel's own scale.
#include <algorithm>

#include "reference/ops/common/blocks.h"
#include "reference/ops/quantize/parts.h"

namespace ulpgate {
namespace {

using quantize::layout_of;

Array saturated(const Array& z, const Layout& format) {
  return map(z, [&](double x) {
    return round_to(format, std::clamp(x, -format.largest, format.largest));
  });
}

Array power_below(const Array& z) {
  return map(z, [](double x) { return decode_e8m0(encode_e8m0(x)); });
}

Array power_above(const Array& z) {
  const Array below = power_below(z);
  return below * map(z / below, [](double ratio) { return ratio > 1 ? 2.0 : 1.0; });
}

double tensor_scale_of(const Slice& in) {
  return in.has("tensor_scale") ? in.number("tensor_scale") : 1;
}

/// Of each block in the slice's rows of blocks.
Array largest_magnitudes(Arithmetic& a, const Slice& in) {
  const Array& x = in["x"];
  const Index height = extent_in(in.pair("block")[0], x.rows());
  const Index width = extent_in(in.pair("block")[1], x.cols());
  Array amax(std::ssize(in.positions), blocks_in(width, x.cols()), 0);
  for (Index place = 0; const Index block : in.positions) {
    const Array rows = row_range(x, block * height, std::min(height, x.rows() - block * height));
    const Array sizes = a.mark("magnitudes", abs(a.mark("values", rows)));
    for (Index i = 0; i < sizes.size(); ++i) {
      double& own = amax(place, i % x.cols() / width);
      own = larger(own, sizes[i]);
    }
    ++place;
  }
  return amax;
}

Array scale_for(Arithmetic& a, const Slice& in, const Array& amax) {
  const Layout format = layout_of(in.word("format"));
  const double least = in.has("min_amax") ? in.number("min_amax") : 0;
  const Array size = map(amax, [=](double x) { return std::max(x, least); }) / tensor_scale_of(in);
  const Array quotient = a.store("quotient", a.div(size, a.mark("largest", format.largest)));
  const Array top_binade = power_below(format.largest);
  if (in.is("scale_rounding", "up")) {
    return power_above(quotient);
  }
  if (in.is("scale_rounding", "ceil")) {
    return power_above(size / top_binade);
  }
  if (in.is("scale_rounding", "even")) {
    return power_below((size + power_below(size) * power_of_two(-format.fraction_bits - 1)) /
                       top_binade);
  }
  if (in.is("scale_rounding", "floor") || in.is("scale_format", "e8m0")) {
    return power_below(a.mark("over_binade", size / top_binade));
  }
  return saturated(quotient, layout_of(in.word("scale_format")));
}

Array scale(Arithmetic& a, const Slice& in) {
  return a.mark("result", scale_for(a, in, largest_magnitudes(a, in)));
}

/// Libraries differ on a scale below its format's normal numbers, and on that of a block of zeros.
/// Neither changes much of out · scale.
Array scale_misfit(Arithmetic& a, const Slice& in) {
  const Array amax = largest_magnitudes(a, in);
  const Array wanted = a.mark("result", scale_for(a, in, amax));
  const Array given = in.own_rows("scale");
  const double smallest = in.is("scale_format", "e4m3") ? 0x1p-6 : 0x1p-126;
  Array misfit = given - wanted;
  for (Index i = 0; i < misfit.size(); ++i) {
    const bool is_free =
        amax[i] == 0 ? given[i] >= 0 : given[i] >= wanted[i] && given[i] <= smallest;
    misfit[i] = is_free ? 0 : misfit[i];
    misfit[i] = std::isfinite(given[i]) ? misfit[i] : infinity;
    misfit[i] = std::isfinite(amax[i]) ? misfit[i] : not_a_number;
  }
  return misfit;
}

Array divisors_of(const Slice& in) {
  return spread(in["scale"], in.pair("block"), as_row(in.positions), in["x"].cols()) *
         tensor_scale_of(in);
}

/// A kernel may multiply by an inverse that it computed apart, unless that is a power of two.
Array codes(Arithmetic& a, const Slice& in) {
  const Array divisors = a.mark("divisors", divisors_of(in));
  const Array exact = where(divisors, rows_at(in["x"], in.positions) / divisors, 0);
  const Array scaled = a.store("scaled", where(equal(power_below(divisors), divisors), exact,
                                               a.fp32(exact, half_ulps::composite)));
  const Array rounded = a.mark("rounded", saturated(scaled, layout_of(in.word("format"))));
  return in.is("fp4_order", "high_first") && in.is("format", "e2m1") ? with_pairs_swapped(rounded)
                                                                     : rounded;
}

/// With a scale of zero any number gives zero, and int8 may end at -128.
Array code_misfit(Arithmetic& a, const Slice& in) {
  const Array wanted = codes(a, in);
  const Array divisors = divisors_of(in);
  const Array x = rows_at(in["x"], in.positions);
  const Array& given = in["out"];
  Array misfit = given - wanted;
  for (Index i = 0; i < misfit.size(); ++i) {
    const bool is_lowest = given[i] == -128 && wanted[i] == -127 && x[i] <= -127.5 * divisors[i];
    misfit[i] = divisors[i] == 0 || is_lowest ? 0 : misfit[i];
    misfit[i] = std::isfinite(misfit[i] + given[i]) ? misfit[i] : infinity;
    misfit[i] = is_same(given[i], wanted[i]) ? 0 : misfit[i];
    misfit[i] = std::isfinite(x[i] + divisors[i]) ? misfit[i] : not_a_number;
  }
  return misfit;
}

void derive(Sizes& sizes, const Attributes& attributes) {
  const Slice given{{}, attributes, {}};
  sizes["n"] += given.is("format", "e2m1") ? sizes.at("n") % 2 : 0;
  sizes["row_blocks"] = blocks_in(given.pair("block")[0], sizes.at("rows"));
  sizes["blocks"] = blocks_in(given.pair("block")[1], sizes.at("n"));
}

void adapt(Op& op, const Slice& given) {
  op.output_holds = holding(given.word("format"));
  op.more_outputs.front().holds = holding(given.word("scale_format"));
}

}  // namespace

/// int8 is a format whose values are all subnormal.
Layout quantize::layout_of(const std::string& format) {
  if (format == "int8") {
    return {8, 7, 7, 127, false};
  }
  return format == "e2m1" ? e2m1_layout() : layout(format_of(holding(format), {}));
}

Op quantize_op(const Features& features) {
  using Kind = Attribute::Kind;
  Op op = {
      .name = "quantize",
      .meaning = "a scale for each block, and x / scale rounded to nearest and saturated",
      .offers = {"tensor_scale"},
      .inputs = {{"x", {"rows", "n"}, Role::per_group}},
      .output_dimensions = {"rows", "n"},
      .more_outputs = {{"scale",
                        {"row_blocks", "blocks"},
                        Holds::fp32,
                        scale,
                        quantize::scale_mistakes,
                        scale_misfit,
                        Role::per_group}},
      .size_rule = {.text = "n is even for e2m1, and each block has one scale",
                    .batch = std::vector<std::string>{"rows"},
                    .derived = {"row_blocks", "blocks"},
                    .derive = derive},
      .attributes =
          {{"format", Kind::word, always("e4m3"), {"e4m3", "e5m2", "e2m1", "int8"}, true, "out"},
           {"block", Kind::extents, always(IntegerPair{1, 128}), {}, true},
           {"scale_format", Kind::word, always("fp32"), {"fp32", "e8m0", "e4m3"}, true, "scale"},
           {"scale_rounding", Kind::word, nullptr, {"floor", "up", "ceil", "even"}},
           {"min_amax", Kind::non_negative, nullptr},
           {"fp4_order", Kind::word, nullptr, {"low_first", "high_first"}}},
      .points = {{.name = "quotient", .allowed_by_default = false},
                 {.name = "scaled", .allowed_by_default = false}},
      .recipes = {{"fused", {}}, {"eager", {"quotient", "scaled"}}},
      .formula = codes,
      .misfit = code_misfit,
      .cases = quantize::cases,
      .sweeps = quantize::sweeps(),
      .mistakes = quantize::code_mistakes,
      .precedents = {{"scale_up", "Transformer Engine, DeepGEMM and FlashInfer"},
                     {"cut_to_fp16", "Triton's cast to fp8 for sm_89"},
                     {"scale_ceil", "torchao's CEIL"},
                     {"scale_even", "torchao's EVEN"},
                     {"quotient", "torchao's float8 weights"}},
      .golden_cases = {{"odd", {{"rows", 3}}}, {"mxfp4_odd", {{"rows", 3}}}},
      .bench_sizes = {{"rows", 4096}, {"n", 7168}},
      .adapt = adapt,
  };
  if (features.contains("tensor_scale")) {
    op.attributes.push_back({"tensor_scale", Kind::positive, always(1.0)});
  }
  return op;
}

}  // namespace ulpgate
