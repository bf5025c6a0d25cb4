#include "reference/numbers/format.h"

#include <utility>

namespace ulpgate {
namespace {

// The first name of each format is ours.
constexpr std::array<std::pair<std::string_view, Format>, 15> names = {{
    {"fp64", Format::fp64},
    {"fp32", Format::fp32},
    {"fp16", Format::fp16},
    {"bf16", Format::bf16},
    {"e4m3", Format::e4m3},
    {"e5m2", Format::e5m2},
    {"float64", Format::fp64},
    {"double", Format::fp64},
    {"float32", Format::fp32},
    {"float", Format::fp32},
    {"float16", Format::fp16},
    {"half", Format::fp16},
    {"bfloat16", Format::bf16},
    {"float8_e4m3fn", Format::e4m3},
    {"float8_e5m2", Format::e5m2},
}};

}  // namespace

std::string_view name_of(Format format) {
  constexpr std::array<std::string_view, 6> others = {"bool", "int32", "int64",
                                                      "e2m1", "e8m0",  "int8"};
  const auto number = static_cast<std::size_t>(format);
  return is_real(format) ? names.at(number).first : others.at(number - all_formats.size());
}

std::optional<Format> parse_format(std::string_view name) {
  constexpr std::string_view prefix = "torch.";
  if (name.starts_with(prefix)) {
    name.remove_prefix(prefix.size());
  }
  for (const auto& [known, format] : names) {
    if (known == name) {
      return format;
    }
  }
  return std::nullopt;
}

}  // namespace ulpgate
