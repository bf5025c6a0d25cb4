// The stress cases of quantize: each of its awkward inputs, in each of the usual formats and
// blocks.
#include "reference/cases/fillers.h"
#include "reference/ops/quantize/parts.h"

namespace ulpgate::quantize {
namespace {

/// Each is named by the prefix of its cases' names.
std::vector<Case> kinds() {
  const auto kind = [](const char* prefix, const char* format, IntegerPair block,
                       const char* scale_format) {
    return Case{
        .name = prefix,
        .attributes = {{"format", format}, {"block", block}, {"scale_format", scale_format}}};
  };
  Case two_levels = kind("two_levels_", "e2m1", {1, 16}, "e4m3");
  two_levels.attributes["tensor_scale"] = 0.013;
  two_levels.features = {"tensor_scale"};
  return {kind("", "e4m3", {1, 128}, "fp32"),         kind("tiles_", "e4m3", {128, 128}, "fp32"),
          kind("columns_", "e4m3", {128, 1}, "fp32"), kind("tokens_", "e4m3", {1, -1}, "fp32"),
          kind("e5m2_", "e5m2", {-1, -1}, "fp32"),    kind("int8_", "int8", {1, -1}, "fp32"),
          kind("mxfp8_", "e4m3", {1, 32}, "e8m0"),    kind("mxfp4_", "e2m1", {1, 32}, "e8m0"),
          kind("nvfp4_", "e2m1", {1, 16}, "e4m3"),    two_levels};
}

/// Neighbouring blocks differ in size, so that one block's scale does not do for another.
double uneven(const Draw& d) {
  return std::ldexp(d.normal(), static_cast<int>((d.row + d.col / 16 + d.row / 128 * 2) % 5) - 2);
}

double zero_blocks(const Draw& d) {
  return d.col < 128 || d.row % 3 == 1 ? 0 : d.normal();
}

/// Over 20 binades, so that some codes are subnormal or zero.
double wide_range(const Draw& d) {
  return std::ldexp(d.normal(), -static_cast<int>(20 * d.uniform()));
}

/// Each block's scale is 1/16, and many values lie halfway between two codes.
Filler ties(const Layout& format) {
  return [=](const Draw& d) {
    const double code = round_to(format, format.largest * d.uniform() * d.uniform() * 0.8);
    const double size =
        d.col % 8 == 0 || d.row % 16 == 0 ? format.largest : code + ulp_at(format, code) / 2;
    return std::copysign(size, d.normal()) / 16;
  };
}

/// Each row's amax is a power of two, or a little to either side of one.
double near_powers(const Draw& d) {
  const double near_one =
      std::array{1.0, 1 - 0x1p-8, 1 + 0x1p-7, 1 - 0x1p-23, 1.75, 1.5, 1.8}.at(d.row % 7);
  return std::ldexp(d.col % 8 == 3 ? -near_one : d.uniform() - 0.5,
                    static_cast<int>(d.row % 9) - 3);
}

std::vector<Case> awkward_inputs(Format dtype, const Layout& format) {
  using enum Purpose;
  const bool is_half = dtype == Format::fp16;
  return {
      {"normal", typical, {{"rows", 40}, {"n", 384}}, {{"x", uneven}}},
      {"outliers", values, {}, {{"x", with_outliers}}},
      {"negative", values, {}, {{"x", normal(1, -3)}}},
      {"zero_blocks", values, {}, {{"x", zero_blocks}}},
      {"wide_range", values, {}, {{"x", wide_range}}},
      {"ties", values, {}, {{"x", ties(format)}}},
      {"near_powers", values, {}, {{"x", near_powers}}},
      {"tiny", values, {}, {{"x", normal(is_half ? 1e-5 : 1e-13)}}},
      {"huge", values, {}, {{"x", normal(is_half ? 1e4 : 1e30)}}},
      {"odd", sizes, {{"rows", 131}, {"n", 139}}},
      {"one_row", sizes, {{"rows", 1}, {"n", 16416}}},
      {"many_rows", sizes, {{"rows", 1031}, {"n", 32}}},
  };
}

}  // namespace

std::vector<Case> cases(Format dtype) {
  std::vector<Case> all;
  for (const Case& kind : kinds()) {
    for (Case each :
         awkward_inputs(dtype, layout_of(std::get<std::string>(kind.attributes.at("format"))))) {
      each.name = kind.name + each.name;
      each.attributes = kind.attributes;
      each.features = kind.features;
      all.push_back(std::move(each));
    }
  }
  return all;
}

std::vector<SizeSweep> sweeps() {
  std::vector<SizeSweep> all;
  for (const Case& kind : kinds()) {
    all.push_back({"n", {0, 8192}, {}, {kind}, "rows", 1 << 13, 16});
  }
  return all;
}

}  // namespace ulpgate::quantize
