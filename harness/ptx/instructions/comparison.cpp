// Comparisons and selection.
#include <algorithm>

#include "harness/ptx/instructions/all.h"

namespace ulpgate::ptx {
namespace {

using U32 = std::uint32_t;

constexpr U32 less = 1;
constexpr U32 equal = 2;
constexpr U32 greater = 4;
constexpr U32 unordered = 8;

template <class T>
void compare_as(Lowering& l, Register result, Register a, Register b, U32 outcomes) {
  const auto holds = [](T x, T y, U32 wanted) {
    const U32 outcome = (x < y ? less : 0) | (x == y ? equal : 0) | (x > y ? greater : 0);
    return ((outcome == 0 ? unordered : outcome) & wanted) != 0 ? 1U : 0U;
  };
  l.assign(result, holds, a, b, l.constant(outcomes));
  l.last_step().decisive_bits = 8 * sizeof(T);
}

/// Operand 1 or 2 in a type that `compare` takes: 16-bit floating-point elements become fp32.
Registers comparands(Lowering& l, std::size_t operand, const Type& type, bool flushes) {
  const Register value = l.source(operand, type);
  if (!type.is_floating() || layout(type.format).bits > 16) {
    Lowering::require(!type.is_pair());
    return {value};
  }
  const Register settled = flushes ? flush_fp16(l, value) : value;
  Registers elements;
  for (unsigned index = 0; index < type.bits / 16; ++index) {
    elements.push_back(l.temporary());
    widen_half(l, elements.back(), settled, type.format, index);
  }
  Lowering::require(!elements.empty());
  return elements;
}

ULPGATE_VECTORISED void copy_two(Warp& warp, const Step& step) {
  warp.write(step.operands[0], warp.read<U32>(step.operands[2]));
  warp.write(step.operands[1], warp.read<U32>(step.operands[3]));
}

void combine(Lowering& l, Register result, std::string_view logic, Register a, Register b) {
  if (logic == "and") {
    l.assign(result, [](U32 x, U32 y) { return x & y; }, a, b);
  } else if (logic == "or") {
    l.assign(result, [](U32 x, U32 y) { return x | y; }, a, b);
  } else {
    l.assign(result, [](U32 x, U32 y) { return x ^ y; }, a, b);
  }
}

/// The predicates of a set or setp: one for each element, or the result and its opposite.
void compare_into(Lowering& l, const Registers& results, const Type& type) {
  const U32 outcomes = take_comparison(l);
  const std::string_view logic = l.take_any({"and", "or", "xor"});
  const bool flushes = (type.name == "f32" || type.format == Format::fp16) && l.take_flush();
  const Registers a = comparands(l, 1, type, flushes);
  const Registers b = comparands(l, 2, type, flushes);
  const Type compared = type.is_floating() && !type.is_wide() ? type_named("f32") : type;
  Lowering::require(results.size() <= 2);
  // Either of two results may be the third operand or the guard, so both are written at once.
  const Registers computed =
      results.size() == 1 ? results : Registers{l.temporary(), l.temporary()};
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::size_t element = type.is_pair() ? i : 0;
    const Register plain = logic.empty() ? computed[i] : l.temporary();
    compare(l, plain, compared, a[element], b[element], i == element ? outcomes : ~outcomes);
    if (!logic.empty()) {
      combine(l, computed[i], logic, plain, l.source(3));
    }
  }
  if (results.size() == 2) {
    l.emit(copy_two, results, computed);
  }
}

void choose(Lowering& l, Register result, Register yes, Register no, Register predicate) {
  with_word(type_named(result.wide ? "b64" : "b32"), [&]<class T>(T) {
    l.assign(result, [](T a, T b, U32 p) { return (p & 1U) != 0 ? a : b; }, yes, no, predicate);
  });
}

void set_predicate(Lowering& l) {
  compare_into(l, l.targets(), l.take_type());
}

void set_value(Lowering& l) {
  const Type result = l.take_type();
  const Type type = l.take_type();
  Registers values = {l.temporary()};
  if (type.is_pair()) {
    values.push_back(l.temporary());
  }
  compare_into(l, values, type);
  const Register yes =
      l.constant(result.is_floating() ? encode(layout(result.format), 1) : ~U32{0});
  for (const Register value : values) {
    choose(l, value, yes, l.constant(0), value);
  }
  l.copy(l.target(), type.is_pair() ? pack(l, values[0], values[1], 16) : values[0]);
}

void select(Lowering& l) {
  const Type type = l.take_type();
  choose(l, l.target(), l.source(1, type), l.source(2, type), l.source(3));
}

void select_by_sign(Lowering& l) {
  const Type type = l.take_type();
  const Type tested = l.take_type();
  if (tested.is_floating()) {
    l.take_flush();
  }
  const Register takes_first = l.temporary();
  compare(l, takes_first, tested, l.source(3, tested), l.constant(0), greater | equal);
  choose(l, l.target(), l.source(1, type), l.source(2, type), takes_first);
}

void test_zero(Lowering& l) {
  const Type type = l.take_type();
  const Register is_zero = l.temporary();
  compare(l, is_zero, type, l.source(1, type), l.constant(0, type.is_wide()), equal);
  l.copy(l.target(), is_zero);
}

// The classes that testp tells apart. Zero counts as normal.
constexpr U32 normal = 1;
constexpr U32 subnormal = 2;
constexpr U32 infinite = 4;
constexpr U32 no_number = 8;

template <class T, class Bits>
void test_class_as(Lowering& l, Register x, U32 classes) {
  const auto is_among = [](T value, Bits wanted) {
    const T size = std::abs(value);
    const U32 if_finite = size < std::numeric_limits<T>::min() && size > 0 ? subnormal : normal;
    const U32 otherwise = std::isnan(value) ? no_number : infinite;
    return ((size <= std::numeric_limits<T>::max() ? if_finite : otherwise) & wanted) != 0;
  };
  l.assign(l.target(), is_among, x, l.constant(classes, sizeof(T) == 8));
  l.last_step().decisive_bits = 8 * sizeof(T);
}

void test_class(Lowering& l) {
  constexpr auto tests = std::to_array<std::pair<std::string_view, U32>>({
      {"finite", normal | subnormal},
      {"infinite", infinite},
      {"number", normal | subnormal | infinite},
      {"notanumber", no_number},
      {"normal", normal},
      {"subnormal", subnormal},
  });
  const Type type = l.take_type();
  const auto* test = std::ranges::find_if(tests, [&](auto each) { return l.take(each.first); });
  Lowering::require(test != tests.end() && (type.name == "f32" || type.name == "f64"));
  if (type.is_wide()) {
    test_class_as<double, std::uint64_t>(l, l.source(1, type), test->second);
  } else {
    test_class_as<float, U32>(l, l.source(1, type), test->second);
  }
}

}  // namespace

std::uint32_t take_comparison(Lowering& l) {
  constexpr auto comparisons = std::to_array<std::pair<std::string_view, U32>>({
      {"lt", less},
      {"lo", less},
      {"le", less | equal},
      {"ls", less | equal},
      {"eq", equal},
      {"ne", less | greater},
      {"gt", greater},
      {"hi", greater},
      {"ge", greater | equal},
      {"hs", greater | equal},
      {"num", less | equal | greater},
      {"nan", unordered},
  });
  for (const auto& [name, outcomes] : comparisons) {
    if (l.take(name)) {
      return outcomes;
    }
    if (l.take(std::string(name) + "u")) {
      return outcomes | unordered;
    }
  }
  Lowering::refuse();
}

void compare(Lowering& l, Register result, const Type& type, Register a, Register b,
             std::uint32_t outcomes) {
  if (!type.is_floating()) {
    with_integer(type, [&]<class T>(T) { compare_as<T>(l, result, a, b, outcomes); });
  } else if (type.is_wide()) {
    compare_as<double>(l, result, a, b, outcomes);
  } else {
    compare_as<float>(l, result, a, b, outcomes);
  }
}

Opcodes comparison_opcodes() {
  return {{"setp", set_predicate},  {"set", set_value},  {"selp", select},
          {"slct", select_by_sign}, {"cnot", test_zero}, {"testp", test_class}};
}

}  // namespace ulpgate::ptx
