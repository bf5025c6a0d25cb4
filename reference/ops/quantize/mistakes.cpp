// Other conventions of quantisers, and known ways of getting one wrong.
#include <algorithm>

#include "reference/ops/quantize/parts.h"

namespace ulpgate::quantize {
namespace {

Layout layout_in(const Setting& setting) {
  return layout_of(std::get<std::string>(setting.attributes.at("format")));
}

/// `whole` takes a magnitude in ULPs to a whole number of them.
Change rounded_by(Layout format, double (*whole)(double)) {
  return [=](const Array& /*z*/, const Slice& seen) {
    return map(seen["scaled"], [&](double x) {
      const double ulp = ulp_at(format, x);
      return std::copysign(std::min(whole(std::abs(x) / ulp) * ulp, format.largest), x);
    });
  };
}

}  // namespace

std::vector<Mistake> scale_mistakes(const Setting& setting) {
  const double largest = layout_in(setting).largest;
  const Change signed_values = [](const Array& /*z*/, const Slice& seen) { return seen["values"]; };
  const Change inverted = [](const Array& z, const Slice& seen) {
    return rounding_to(Format::fp32)(1 / z, seen);
  };
  const Change of_quotient = [](const Array& /*z*/, const Slice& seen) { return seen["quotient"]; };
  const auto rounding = [](const std::string& word, const std::string& text) {
    return following("scale_" + word, "the scale is " + text, "scale_rounding", word);
  };
  std::vector<Mistake> all = {
      rounding("up", "amax / the largest value, rounded up to a power of two"),
      rounding("floor", "that of the OCP specification, a power of two from floor(log2 amax)"),
      rounding("ceil", "a power of two from ceil(log2 amax)"),
      rounding("even", "a power of two from amax rounded to the format's digits"),
      {"other_scale",
       "amax / the largest value is rounded down to a power of two",
       {{"over_binade", of_quotient}}},
      {"other_scale", "amax ignores negative values", {{"magnitudes", signed_values}}},
      {"other_scale", "it returns the inverse, which multiplies x", {{"result", inverted}}},
      {"no_upcast", "amax goes through bf16", {{"magnitudes", rounding_to(Format::bf16)}}}};
  // Those of e4m3fnuz, and of int8's whole range.
  for (const double other : largest == 127 ? std::array{127.5, 128.0} : std::array{240.0, 224.0}) {
    all.push_back({"other_scale",
                   "the largest value is taken to be " + std::to_string(other).substr(0, 5),
                   {{"largest", set_to(other)}}});
  }
  for (const char* least : {"1e-4", "1e-6", "1e-8", "1e-10", "1e-12"}) {
    all.push_back({.name = "min_amax",
                   .text = std::string("amax is at least ") + least,
                   .prepare = with_attribute("min_amax", std::stod(least)),
                   .setting = std::string("min_amax=") + least});
  }
  return all;
}

std::vector<Mistake> code_mistakes(const Setting& setting) {
  const Layout format = layout_in(setting);
  const Change unclamped = [=](const Array& /*z*/, const Slice& seen) {
    return map(seen["scaled"], [&](double x) { return round_to(format, x); });
  };
  const Change flushed = [=](const Array& z, const Slice& /*seen*/) {
    return map(z,
               [&](double x) { return std::abs(x) < power_of_two(format.min_exponent) ? 0 : x; });
  };
  const Change cut_to_fp16 = [](const Array& z, const Slice& /*seen*/) {
    return map(z, [](double x) {
      const double ulp = ulp_at(layout(Format::fp16), x);
      return std::trunc(x / ulp) * ulp;
    });
  };
  const auto rounding = [&](const char* name, const char* text, double (*whole)(double)) {
    return Mistake{name, text, {{"rounded", rounded_by(format, whole)}}};
  };
  return {rounding("truncation", "the cast truncates, and does not round to nearest",
                   [](double x) { return std::floor(x); }),
          rounding("other_ties", "ties round away from zero, and not to even",
                   [](double x) { return std::round(x); }),
          rounding("other_ties", "ties round toward zero, and not to even",
                   [](double x) { return std::ceil(x - 0.5); }),
          {"no_saturation", "values past the largest are not clamped", {{"rounded", unclamped}}},
          {"flush_to_zero", "subnormal codes are flushed to zero", {{"rounded", flushed}}},
          {"double_rounding",
           "x / scale goes through fp16 first",
           {{"scaled", rounding_to(Format::fp16)}}},
          {"cut_to_fp16", "x / scale is first cut to fp16", {{"scaled", cut_to_fp16}}},
          following("fp4_order", "the first of each pair of fp4 is in the high half of its byte",
                    "fp4_order", "high_first")};
}

}  // namespace ulpgate::quantize
