// Comparisons and selection.
#include "harness/ptx/instructions/all.h"

namespace ulpgate::ptx {
namespace {

using U32 = std::uint32_t;

// A comparison is the set of outcomes for which it is true.
constexpr U32 less = 1;
constexpr U32 equal = 2;
constexpr U32 greater = 4;
constexpr U32 unordered = 8;

U32 take_comparison(Lowering& l) {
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

template <class T>
void compare_as(Lowering& l, Register result, Register a, Register b, U32 outcomes) {
  const auto compare = [](T x, T y, U32 wanted) {
    const U32 outcome = (x < y ? less : 0) | (x == y ? equal : 0) | (x > y ? greater : 0);
    return ((outcome == 0 ? unordered : outcome) & wanted) != 0 ? 1U : 0U;
  };
  l.assign(result, compare, a, b, l.constant(outcomes));
}

/// Compares operands 1 and 2, or the elements `index` of each.
void compare(Lowering& l, Register result, const Type& type, U32 outcomes, unsigned index) {
  const Register a = l.source(1, type);
  const Register b = l.source(2, type);
  if (!type.is_floating()) {
    with_integer(type, [&]<class T>(T) { compare_as<T>(l, result, a, b, outcomes); });
  } else if (type.format == Format::fp32) {
    compare_as<float>(l, result, a, b, outcomes);
  } else if (type.format == Format::fp64) {
    compare_as<double>(l, result, a, b, outcomes);
  } else {
    const Register wide_a = widen(l, a, type.format, index);
    compare_as<double>(l, result, wide_a, widen(l, b, type.format, index), outcomes);
  }
}

/// The predicates of a set or setp: one for each element, or the result and its opposite.
void compare_into(Lowering& l, const Registers& results, const Type& type) {
  const U32 outcomes = take_comparison(l);
  const std::string_view logic = l.take_any({"and", "or", "xor"});
  if (type.name == "f32") {
    l.take_flush();
  }
  if (logic.empty() && results.size() == 1) {
    compare(l, results[0], type, outcomes, 0);
    return;
  }
  // The third operand may be one of the results, so all are computed before any is written.
  Registers computed;
  for (unsigned i = 0; i < results.size(); ++i) {
    Register value = l.temporary();
    compare(l, value, type, i == 0 || type.is_pair() ? outcomes : ~outcomes, i);
    if (logic == "and") {
      value = l.apply([](U32 x, U32 y) { return x & y; }, value, l.source(3));
    } else if (logic == "or") {
      value = l.apply([](U32 x, U32 y) { return x | y; }, value, l.source(3));
    } else if (logic == "xor") {
      value = l.apply([](U32 x, U32 y) { return x ^ y; }, value, l.source(3));
    }
    computed.push_back(value);
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    l.copy(results[i], computed[i]);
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

void test_class(Lowering& l) {
  const Type type = l.take_type();
  const std::string_view test = l.take_any({"finite", "infinite", "number", "notanumber"});
  Lowering::require(!test.empty());
  Register x = l.source(1, type);
  x = type.is_wide() ? l.apply([](double a) { return std::abs(a); }, x)
                     : l.apply([](float a) { return std::abs(double{a}); }, x);
  const U32 of_numbers = test == "finite" ? less : equal;
  const U32 of_all = test == "number" ? less | equal : unordered;
  compare_as<double>(l, l.target(), x, l.constant(std::bit_cast<std::uint64_t>(infinity), true),
                     test.ends_with("finite") ? of_numbers : of_all);
}

}  // namespace

Opcodes comparison_opcodes() {
  return {{"setp", set_predicate}, {"set", set_value}, {"selp", select}, {"testp", test_class}};
}

}  // namespace ulpgate::ptx
