#include "harness/ptx/oracles/bench.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "harness/ptx/fault.h"
#include "harness/ptx/tests/test_bench.h"
#include "reference/numbers/random.h"

namespace ulpgate::ptx::oracles {
namespace {

constexpr unsigned block_threads = 256;

std::string register_of(unsigned bits, std::size_t number) {
  const char narrow = bits == 32 ? 'r' : 'h';
  return fmt::format("%{}{}", bits == 64 ? 'd' : narrow, number);
}

Bits low_bits(Bits word, unsigned count) {
  return word & (~Bits{0} >> (64 - count));
}

std::string program_for(const std::string& code, unsigned result_bits) {
  std::string text = fmt::format(
      "mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, {}, %thread; mad.wide.u32 %mine, %r0, {}, "
      "%data;",
      block_threads, sizeof(Operands));
  for (std::size_t i = 1; i <= std::tuple_size_v<Operands>; ++i) {
    // The two inversions leave ones above a 16-bit value, which no instruction may see.
    text += fmt::format(
        "ld.global.b64 %d{0}, [%mine+{1}]; ld.global.b32 %r{0}, [%mine+{1}];"
        "ld.global.b16 %h{0}, [%mine+{1}]; not.b16 %h{0}, %h{0}; xor.b16 %h{0}, %h{0}, 0xffff;",
        i, (i - 1) * sizeof(Bits));
  }
  return fmt::format("{}\n{}; st.global.b{} [%mine], {};", text, code, result_bits,
                     register_of(result_bits, 0));
}

/// The test's totals go to its report, for --gtest_output.
void count(std::size_t values) {
  static const ::testing::TestInfo* test = nullptr;
  static std::size_t forms = 0;
  static std::size_t all_values = 0;
  if (const auto* current = ::testing::UnitTest::GetInstance()->current_test_info();
      std::exchange(test, current) != current) {
    forms = all_values = 0;
  }
  ::testing::Test::RecordProperty("forms", std::to_string(++forms));
  ::testing::Test::RecordProperty("values", std::to_string(all_values += values));
}

}  // namespace

void expect_agreement(const std::string& code, unsigned result_bits, const Cases& cases,
                      const Oracle& oracle) {
  constexpr std::size_t case_words = sizeof(Operands) / sizeof(Words::value_type);
  const auto blocks = static_cast<unsigned>((cases.size() + block_threads - 1) / block_threads);
  Words data(std::size_t{blocks} * block_threads * case_words);
  std::memcpy(data.data(), cases.data(), cases.size() * sizeof(Operands));
  try {
    data = run_snippet(program_for(code, result_bits), data,
                       {.grid = {blocks, 1, 1}, .block = {block_threads, 1, 1}}, {.threads = 1});
  } catch (const Fault& fault) {
    FAIL() << code << ": " << fault.what();
  }
  count(cases.size());
  for (std::size_t i = 0; i < cases.size(); ++i) {
    Bits actual = 0;
    std::memcpy(&actual, &data[i * case_words], result_bits / 8);
    if (const Bits expected = low_bits(oracle(cases[i]), result_bits); actual != expected) {
      FAIL() << fmt::format("{} gives {:#x} for {:#x}, and the oracle {:#x}", code, actual,
                            fmt::join(cases[i], ", "), expected);
    }
  }
}

std::string instruction(const std::string& opcode, const std::vector<unsigned>& widths) {
  std::string code = opcode;
  for (std::size_t i = 0; i < widths.size(); ++i) {
    code += (i == 0 ? " " : ", ") + register_of(widths[i], i);
  }
  return code;
}

void expect_form(const std::string& opcode, const std::vector<unsigned>& widths, const Cases& cases,
                 const Oracle& oracle) {
  expect_agreement(instruction(opcode, widths), std::max(widths.front(), 16U), cases, oracle);
}

Cases cases_from(const std::vector<Bits>& edges, const std::function<Operands(Operands)>& draw) {
  Bits counter = 0;
  const auto next = [&] { return random_bits(2024, counter++); };
  Cases cases;
  for (const Bits a : edges) {
    for (const Bits b : edges) {
      cases.push_back({a, b, edges[next() % edges.size()], edges[next() % edges.size()]});
    }
  }
  for (std::size_t left = cases.size(); left > 0; --left) {
    cases.push_back(draw({next(), next(), next(), next()}));
  }
  return cases;
}

Cases integer_cases(unsigned bits) {
  std::vector<Bits> edges = {0, 5, 31, 33, 63, 65, 0x80808080, 0x7f7f7f7f, 0x80007fff, 0x7fff8000};
  for (const unsigned power : {1U, 4U, 5U, 6U, 7U, 8U, 15U, 16U, 23U, 24U, 31U, 32U, 63U}) {
    if (power < bits) {
      edges.insert(edges.end(), {Bits{1} << power, (Bits{1} << power) - 1});
    }
  }
  edges.insert(edges.end(), {~Bits{0}, ~Bits{1}, ~Bits{0x7f}, ~Bits{0x80}, ~Bits{0x8000},
                             (Bits{1} << (bits - 1)) + 1});
  return cases_from(edges, [bits](Operands words) {
    for (Bits& word : words) {
      const Bits choice = random_bits(word, 0);
      const Bits shortened = low_bits(word, 1 + choice / 4 % bits);
      word = std::array{word, word, shortened, ~shortened}[choice % 4];
    }
    return words;
  });
}

Wide Integer::value(Bits word, unsigned index) const {
  const Wide natural = low_bits(word >> (index * bits), bits);
  return natural > most() ? natural - (Wide{1} << bits) : natural;
}

Bits Integer::wrapped(Wide x) const {
  return low_bits(static_cast<Bits>(x), bits);
}

Wide Integer::clamped(Wide x) const {
  return std::clamp(x, least(), most());
}

Integer integer(unsigned bits, bool is_signed) {
  return {(is_signed ? "s" : "u") + std::to_string(bits), bits, is_signed};
}

std::vector<Integer> integers(unsigned min_bits) {
  std::vector<Integer> types;
  for (unsigned bits = min_bits; bits <= 64; bits *= 2) {
    types.insert(types.end(), {integer(bits, false), integer(bits, true)});
  }
  return types;
}

}  // namespace ulpgate::ptx::oracles
