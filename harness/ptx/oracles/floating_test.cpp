// Floating-point arithmetic and comparisons, against MPFR.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>

#include "harness/ptx/oracles/real.h"
#include "harness/ptx/tests/test_bench.h"

namespace ulpgate::ptx::oracles {
namespace {

using Values = std::array<double, 3>;
using Compute = int (*)(mpfr_ptr, mpfr_srcptr, mpfr_srcptr, mpfr_srcptr, mpfr_rnd_t);

struct Operation {
  std::string name;
  unsigned inputs;
  Compute compute;
};

template <auto Function>
int unary(mpfr_ptr d, mpfr_srcptr a, mpfr_srcptr /*b*/, mpfr_srcptr /*c*/, mpfr_rnd_t mode) {
  return Function(d, a, mode);
}

template <auto Function>
int binary(mpfr_ptr d, mpfr_srcptr a, mpfr_srcptr b, mpfr_srcptr /*c*/, mpfr_rnd_t mode) {
  return Function(d, a, b, mode);
}

int reciprocal(mpfr_ptr d, mpfr_srcptr a, mpfr_rnd_t mode) {
  return mpfr_ui_div(d, 1, a, mode);
}

/// These have forms for pairs, for 16 bits and with .sat.
std::vector<Operation> sums_and_products() {
  return {{"add", 2, binary<mpfr_add>},
          {"sub", 2, binary<mpfr_sub>},
          {"mul", 2, binary<mpfr_mul>},
          {"fma", 3, mpfr_fma}};
}

double exactly(const Operation& operation, const Real& real, const Values& x, mpfr_rnd_t mode) {
  Number a(x[0]);
  Number b(x[1]);
  Number c(x[2]);
  return real.result_of(
      [&](mpfr_ptr d) { return operation.compute(d, a.get(), b.get(), c.get(), mode); }, mode);
}

struct Shape {
  Real real;
  unsigned elements = 1;

  [[nodiscard]] std::string name() const {
    return fmt::format("{}{}", real.name, elements == 2 ? "x2" : "");
  }
  [[nodiscard]] unsigned bits() const { return elements * real.bits(); }
};

const Cases& cases_of(const Shape& shape) {
  static std::map<std::string, Cases> known;
  const auto [entry, is_new] = known.try_emplace(shape.name());
  if (is_new) {
    entry->second = shape.real.cases(shape.elements == 2);
  }
  return entry->second;
}

bool has(const std::string& opcode, std::string_view modifier) {
  return (opcode + ".").find(fmt::format(".{}.", modifier)) != std::string::npos;
}

Values values_of(const Real& real, const Operands& in, unsigned index, bool flushes) {
  Values x{};
  for (std::size_t i = 0; i < x.size(); ++i) {
    x[i] = flushes ? real.flushed(real.value(in[i], index)) : real.value(in[i], index);
  }
  return x;
}

/// `function` on each element, with the .ftz, .sat and .relu that `opcode` carries.
void expect_elementwise(const std::string& opcode, const Shape& shape, unsigned inputs,
                        const std::function<double(const Values&)>& function) {
  const Real& real = shape.real;
  const bool flushes = has(opcode, "ftz");
  const bool saturates = has(opcode, "sat");
  const bool rectifies = has(opcode, "relu");
  std::string code =
      instruction(opcode + "." + shape.name(), std::vector(inputs + 1, shape.bits()));
  code += real.bits() == 64 ? settle_nan : "";
  expect_agreement(code, shape.bits(), cases_of(shape), [&](const Operands& in) {
    Bits result = 0;
    for (unsigned index = 0; index < shape.elements; ++index) {
      double y = function(values_of(real, in, index, flushes));
      y = flushes ? real.flushed(y) : y;
      y = saturates ? saturated(y) : y;
      result |= real.bits_of(rectifies ? rectified(y) : y) << (index * real.bits());
    }
    return result;
  });
}

void expect_rounded(const Operation& operation, const Rounding& rounding,
                    const std::vector<std::string>& modifiers, const Shape& shape) {
  for (const std::string& each : modifiers) {
    // An H100 flushes a product of fp32 by what it is in 24 bits, with no bound on the exponent.
    const bool skips_subnormals =
        operation.name == "mul" && shape.real.name == "f32" && has(each, "ftz");
    constexpr Real unbounded = {"", 11, 23};
    expect_elementwise(operation.name + "." + rounding.name + each, shape, operation.inputs,
                       [&](const Values& x) {
                         const double y = exactly(operation, shape.real, x, rounding.mode);
                         return skips_subnormals && std::abs(y) == 0x1p-126
                                    ? f32.flushed(exactly(operation, unbounded, x, rounding.mode))
                                    : y;
                       });
  }
}

std::vector<Shape> half_shapes() {
  return {{f16}, {f16, 2}, {bf16}, {bf16, 2}};
}

std::vector<std::string> flush_choices(const Real& real) {
  if (real.name == "f32" || real.name == "f16") {
    return {"", ".ftz"};
  }
  return {""};
}

TEST(FloatingOracle, SingleAndDoubleRoundInEveryDirection) {
  for (const Rounding& rounding : roundings()) {
    for (const Operation& operation : sums_and_products()) {
      expect_rounded(operation, rounding, {"", ".ftz", ".sat", ".ftz.sat"}, {f32});
      expect_rounded(operation, rounding, {"", ".ftz"}, {f32, 2});
      expect_rounded(operation, rounding, {""}, {f64});
    }
    for (const Operation& operation : std::vector<Operation>{{"mad", 3, mpfr_fma},
                                                             {"div", 2, binary<mpfr_div>},
                                                             {"rcp", 1, unary<reciprocal>},
                                                             {"sqrt", 1, unary<mpfr_sqrt>}}) {
      expect_rounded(operation, rounding, {"", ".ftz"}, {f32});
      expect_rounded(operation, rounding, {""}, {f64});
    }
  }
}

TEST(FloatingOracle, HalvesRoundOnce) {
  for (const Shape& shape : half_shapes()) {
    for (const Operation& operation : sums_and_products()) {
      for (const std::string& flush : flush_choices(shape.real)) {
        std::vector<std::string> modifiers = {flush};
        if (shape.real.name == "f16") {
          modifiers.push_back(flush + ".sat");
        }
        if (operation.name == "fma") {
          modifiers.push_back(flush + ".relu");
        }
        expect_rounded(operation, roundings().front(), modifiers, shape);
      }
    }
  }
}

TEST(FloatingOracle, MixedPrecisionWidensAllButTheLastOperand) {
  for (const Real& narrow : {f16, bf16}) {
    for (const Operation& operation : sums_and_products()) {
      const std::size_t last = operation.inputs - 1;
      Cases cases = cases_of({narrow});
      for (std::size_t i = 0; i < cases.size(); ++i) {
        cases[i][last] = cases_of({f32})[i][1];
      }
      std::vector<unsigned> widths(operation.inputs + 1, 16);
      widths.front() = widths.back() = 32;
      for (const Rounding& rounding :
           operation.name == "mul" ? std::vector<Rounding>() : roundings()) {
        expect_form(fmt::format("{}.{}.f32.{}", operation.name, rounding.name, narrow.name), widths,
                    cases, [&](const Operands& in) {
                      Values x = values_of(narrow, in, 0, false);
                      x[last] = f32.value(in[last]);
                      return f32.bits_of(exactly(operation, f32, x, rounding.mode));
                    });
      }
    }
  }
}

TEST(FloatingOracle, AProductIsFusedWithItsOnlySumUnlessItNamesARounding) {
  const Operation fma = sums_and_products().back();
  std::vector<Shape> shapes = half_shapes();
  shapes.insert(shapes.end(), {{f32}, {f64}});
  for (const Shape& shape : shapes) {
    const Real& real = shape.real;
    const auto expect = [&](std::string_view pattern, const auto& function) {
      const std::string kind = instruction("", {shape.bits()}).substr(1, 2);
      std::string code = fmt::format(fmt::runtime(pattern), shape.name(), kind);
      code += real.bits() == 64 ? settle_nan : "";
      expect_agreement(code, shape.bits(), cases_of(shape), [&](const Operands& in) {
        Bits result = 0;
        for (unsigned index = 0; index < shape.elements; ++index) {
          const Values x = function(values_of(real, in, index, false));
          result |= real.bits_of(exactly(fma, real, x, MPFR_RNDN)) << (index * real.bits());
        }
        return result;
      });
    };
    expect("mul.{0} {1}5, {1}1, {1}2; add.{0} {1}0, {1}3, {1}5", [](Values x) { return x; });
    expect("mul.{0} {1}5, {1}1, {1}2; sub.{0} {1}0, {1}5, {1}3",
           [](Values x) { return Values{x[0], x[1], -x[2]}; });
    expect("mul.{0} {1}5, {1}1, {1}2; sub.{0} {1}0, {1}3, {1}5",
           [](Values x) { return Values{-x[0], x[1], x[2]}; });
    expect("mul.rn.{0} {1}5, {1}1, {1}2; add.{0} {1}0, {1}3, {1}5", [&](Values x) {
      return Values{exactly(fma, real, {x[0], x[1], -0.0}, MPFR_RNDN), 1, x[2]};
    });
  }
}

void expect_extreme(const Operation& operation, const std::string& modifiers, const Shape& shape,
                    unsigned inputs) {
  const bool keeps_nan = has(modifiers, "NaN");
  const bool of_magnitudes = has(modifiers, "abs");
  const bool xors_signs = has(modifiers, "xorsign");
  expect_elementwise(operation.name + modifiers, shape, inputs, [&](const Values& x) -> double {
    double best = NAN;
    for (unsigned i = 0; i < inputs; ++i) {
      if (keeps_nan && std::isnan(x[i])) {
        return NAN;
      }
      best = exactly(operation, f64, {best, of_magnitudes ? std::abs(x[i]) : x[i]}, MPFR_RNDN);
    }
    return xors_signs && std::signbit(x[0]) != std::signbit(x[1]) ? -best : best;
  });
}

TEST(FloatingOracle, MinimaAndMaxima) {
  std::vector<Shape> shapes = half_shapes();
  shapes.push_back({f32});
  for (const Operation& operation :
       std::vector<Operation>{{"min", 2, binary<mpfr_min>}, {"max", 2, binary<mpfr_max>}}) {
    expect_extreme(operation, "", {f64}, 2);
    for (const Shape& shape : shapes) {
      for (const std::string& flush : flush_choices(shape.real)) {
        for (const char* rest : {"", ".NaN", ".xorsign.abs", ".NaN.xorsign.abs"}) {
          expect_extreme(operation, flush + rest, shape, 2);
        }
      }
    }
    for (const char* modifiers : {"", ".ftz", ".NaN", ".abs", ".ftz.NaN.abs"}) {
      expect_extreme(operation, modifiers, {f32}, 3);
    }
  }
}

TEST(FloatingOracle, Signs) {
  std::vector<Shape> shapes = half_shapes();
  shapes.insert(shapes.end(), {{f32}, {f64}});
  for (const Shape& shape : shapes) {
    for (const std::string& flush : flush_choices(shape.real)) {
      expect_elementwise("abs" + flush, shape, 1, [](const Values& x) { return std::abs(x[0]); });
      expect_elementwise("neg" + flush, shape, 1, [](const Values& x) { return -x[0]; });
    }
  }
  for (const Real& real : {f32, f64}) {
    const Bits sign = Bits{1} << (real.bits() - 1);
    expect_form(fmt::format("copysign.{}", real.name), std::vector(3, real.bits()),
                cases_of({real}),
                [&](const Operands& in) { return in[0] / sign * sign + in[1] % sign; });
  }
}

/// The PTX ISA's bound on a result's error is `relative` times its size, or `absolute` if more.
struct Bounded {
  std::string opcode;
  Operation operation;
  Real real;
  double relative;
  double absolute;
};

// numerics/special_functions_test.cpp has the bits of these, and the fp32 forms' bounds are in
// tests/instructions_test.cpp.
TEST(FloatingOracle, ApproximateHalvesKeepTheirBoundsWithAndWithoutASeed) {
  const Operation exp2 = {"ex2", 1, unary<mpfr_exp2>};
  const Operation tanh = {"tanh", 1, unary<mpfr_tanh>};
  // An H100's own tanh of bf16 is beyond the ISA's 2^-8, by 0.007%.
  for (const Bounded& form : {Bounded{"ex2.approx.f16", exp2, f16, std::exp2(-9.9), 0x1p-24},
                              Bounded{"ex2.approx.ftz.bf16", exp2, bf16, 0x1p-7, 0x1p-126},
                              Bounded{"tanh.approx.f16", tanh, f16, 0, std::exp2(-10.987)},
                              Bounded{"tanh.approx.bf16", tanh, bf16, 0, 0x1.001p-8}}) {
    const std::string code =
        "mov.u32 %r1, %ctaid.x; mad.wide.u32 %mine, %r1, 4096, %mine;"
        "ld.global.b16 %h0, [%mine];" +
        form.opcode + " %h0, %h0; st.global.b16 [%mine], %h0;";
    const Launch launch = {.grid = {64, 1, 1}, .block = {1024, 1, 1}};
    const Words plain = run_snippet(code, counting(65536), launch);
    const Words seeded = run_snippet(code, counting(65536), launch, {.approx_seed = 5});
    EXPECT_NE(plain, seeded) << form.opcode;
    double worst = 0;
    for (std::size_t x = 0; x < plain.size(); ++x) {
      const double exact = exactly(form.operation, f64, {form.real.value(x)}, MPFR_RNDN);
      const double bound = std::max(form.relative * std::abs(exact), form.absolute);
      if (std::abs(exact) <= form.real.largest()) {
        for (const Bits result : {plain[x], seeded[x]}) {
          const double share = std::abs(form.real.value(result) - exact) / bound;
          worst = share <= worst ? worst : share;
        }
      }
    }
    EXPECT_LE(worst, 1) << form.opcode;
  }
}

struct Comparison {
  std::string name;
  int (*ordered)(mpfr_srcptr, mpfr_srcptr);
  bool if_unordered;

  [[nodiscard]] bool holds(const Values& x) const {
    Number a(x[0]);
    Number b(x[1]);
    return mpfr_unordered_p(a.get(), b.get()) != 0 ? if_unordered : ordered(a.get(), b.get()) != 0;
  }
};

std::vector<Comparison> comparisons() {
  std::vector<Comparison> all = {{"eq", mpfr_equal_p, false},   {"ne", mpfr_lessgreater_p, false},
                                 {"lt", mpfr_less_p, false},    {"le", mpfr_lessequal_p, false},
                                 {"gt", mpfr_greater_p, false}, {"ge", mpfr_greaterequal_p, false}};
  for (std::size_t i = all.size(); i-- > 0;) {
    all.push_back({all[i].name + "u", all[i].ordered, true});
  }
  all.push_back({"num", [](mpfr_srcptr, mpfr_srcptr) { return 1; }, false});
  all.push_back({"nan", mpfr_unordered_p, true});
  return all;
}

void expect_comparison(const Comparison& comparison, const std::string& flush, const Shape& shape) {
  const Real& real = shape.real;
  const auto each_element = [&](Bits yes) {
    return [&, yes](const Operands& in) {
      Bits result = 0;
      for (unsigned index = 0; index < shape.elements; ++index) {
        result |=
            comparison.holds(values_of(real, in, index, !flush.empty())) ? yes << (16 * index) : 0;
      }
      return result;
    };
  };
  const std::string modifiers = comparison.name + flush;
  const std::string sources = instruction("", std::vector(3, shape.bits())).substr(4);
  expect_agreement(fmt::format("setp.{}.{} {}{}; selp.u32 %r0, 1, 0, %p0{}", modifiers,
                               shape.name(), shape.elements == 2 ? "%p0|%p1" : "%p0", sources,
                               shape.elements == 2 ? "; @%p1 or.b32 %r0, %r0, 0x10000" : ""),
                   32, cases_of(shape), each_element(1));
  const Shape result = real.bits() == 16 ? shape : Shape{f32};
  // PTX has no comparison of bf16 that gives one bf16.
  if (shape.name() != "bf16") {
    expect_form(fmt::format("set.{}.{}.{}", modifiers, result.name(), shape.name()),
                {result.bits(), shape.bits(), shape.bits()}, cases_of(shape),
                each_element(result.real.bits_of(1)));
  }
  expect_form(fmt::format("set.{}.u32.{}", modifiers, shape.name()),
              {32, shape.bits(), shape.bits()}, cases_of(shape),
              each_element(shape.elements == 2 ? 0xffff : 0xffffffff));
}

TEST(FloatingOracle, Comparisons) {
  std::vector<Shape> shapes = half_shapes();
  shapes.insert(shapes.end(), {{f32}, {f64}});
  for (const Shape& shape : shapes) {
    for (const std::string& flush : flush_choices(shape.real)) {
      for (const Comparison& comparison : comparisons()) {
        expect_comparison(comparison, flush, shape);
      }
    }
  }
  for (const std::string& flush : flush_choices(f32)) {
    expect_form("slct" + flush + ".b32.f32", {32, 32, 32, 32}, cases_of({f32}),
                [&](const Operands& in) {
                  return values_of(f32, in, 0, !flush.empty())[2] >= 0 ? in[0] : in[1];
                });
  }
}

TEST(FloatingOracle, Classes) {
  for (const Real& real : {f32, f64}) {
    const auto expect = [&](std::string_view name, const std::function<bool(double)>& holds) {
      const std::string code = fmt::format("testp.{}.{} %p0, %{}1; selp.u32 %r0, 1, 0, %p0", name,
                                           real.name, real.bits() == 64 ? 'd' : 'r');
      expect_agreement(code, 32, cases_of({real}),
                       [&](const Operands& in) { return holds(real.value(in[0])) ? 1 : 0; });
    };
    expect("finite", [](double x) { return std::isfinite(x); });
    expect("infinite", [](double x) { return std::isinf(x); });
    expect("number", [](double x) { return !std::isnan(x); });
    expect("notanumber", [](double x) { return std::isnan(x); });
    expect("normal", [&](double x) { return std::isfinite(x) && real.flushed(x) == x; });
    expect("subnormal", [&](double x) { return x != 0 && real.flushed(x) == 0; });
  }
}

}  // namespace
}  // namespace ulpgate::ptx::oracles
