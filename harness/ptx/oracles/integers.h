// For tests: what the oracles of integer, bit and video instructions share.
#pragma once

#include <utility>

#include "harness/ptx/oracles/bench.h"

namespace ulpgate::ptx::oracles {

using Function = std::function<Wide(Wide, Wide, Wide)>;

/// All operands and the result have the type.
inline void expect_arithmetic(const std::string& opcode, const Integer& type, unsigned inputs,
                              const Function& function, const Cases& cases) {
  expect_form(
      opcode + "." + type.name, std::vector(inputs + 1, type.bits), cases, [&](const Operands& in) {
        return type.wrapped(function(type.value(in[0]), type.value(in[1]), type.value(in[2])));
      });
}

inline Wide magnitude(Wide x) {
  return x < 0 ? -x : x;
}

inline Bits bit(Bits word, Bits place) {
  return place < 64 ? word >> place & 1U : 0;
}

inline Bits word32(Bits word) {
  return word & 0xffffffffU;
}

using Relation = std::pair<std::string, std::function<bool(Wide, Wide)>>;

inline std::vector<Relation> relations() {
  return {{"eq", std::equal_to()},   {"ne", std::not_equal_to()}, {"lt", std::less()},
          {"le", std::less_equal()}, {"gt", std::greater()},      {"ge", std::greater_equal()}};
}

}  // namespace ulpgate::ptx::oracles
