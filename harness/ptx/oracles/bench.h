// For tests: runs one form of an instruction on many operands, beside an oracle.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace ulpgate::ptx::oracles {

using Bits = std::uint64_t;
using Operands = std::array<Bits, 4>;
using Cases = std::vector<Operands>;
using Oracle = std::function<Bits(const Operands&)>;
__extension__ using Wide = __int128;

/// Operand i is in %d<i + 1>, and its low bits are in %r<i + 1> and %h<i + 1>. `code` leaves its
/// result in register 0 of `result_bits` bits. Fails the test at the first case that differs.
void expect_agreement(const std::string& code, unsigned result_bits, const Cases& cases,
                      const Oracle& oracle);

/// The same for one instruction, whose operands have these widths, the result's first.
void expect_form(const std::string& opcode, const std::vector<unsigned>& widths, const Cases& cases,
                 const Oracle& oracle);
std::string instruction(const std::string& opcode, const std::vector<unsigned>& widths);

/// All pairs of the edges, with edges drawn at random as the other operands; and then as many cases
/// again from `draw`, which gets random bits.
Cases cases_from(const std::vector<Bits>& edges, const std::function<Operands(Operands)>& draw);
/// Powers of two and their neighbours, and random values of every length.
Cases integer_cases(unsigned bits);

struct Integer {
  std::string name;
  unsigned bits;
  bool is_signed;

  [[nodiscard]] Wide least() const { return is_signed ? -(Wide{1} << (bits - 1)) : 0; }
  [[nodiscard]] Wide most() const { return least() + (Wide{1} << bits) - 1; }
  /// What element number `index` of a word stands for.
  [[nodiscard]] Wide value(Bits word, unsigned index = 0) const;
  [[nodiscard]] Bits wrapped(Wide x) const;
  [[nodiscard]] Wide clamped(Wide x) const;
};

Integer integer(unsigned bits, bool is_signed);
/// Signed and unsigned, from `min_bits` to 64.
std::vector<Integer> integers(unsigned min_bits);

}  // namespace ulpgate::ptx::oracles
