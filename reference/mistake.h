// Known ways of getting an op wrong, and other conventions, each as a change to its formula.
#pragma once

#include "reference/arithmetic/narrow_sums.h"
#include "reference/op.h"

namespace ulpgate {

/// What a kernel holds in place of `z`. `seen` has the inputs, and each value marked so far.
using Change = std::function<Array(const Array& z, const Slice& seen)>;

/// The place of the result, before its last rounding.
inline constexpr const char* result_place = "out";

/// How much of an output's errors a mistake predicts. A diagnosis tries them in this order.
enum class Evidence : std::uint8_t {
  errors,     ///< each of them
  sums,       ///< the same, by a slow sum
  direction,  ///< each row's, up to a factor that the order of a sum decides
  size,       ///< only that the output passes if its point is allowed
};

struct Mistake {
  std::string name;  ///< shared by variants of one mistake
  std::string text;  ///< completes "it matches if"
  /// By the name of a rounding point or a mark.
  std::map<std::string, Change, std::less<>> changes{};
  std::function<void(Slice&)> prepare{};  ///< changes the inputs or attributes first
  std::string point{};                    ///< set if allowing this point makes it correct
  std::string setting{};                  ///< set if this NAME=VALUE does
  Evidence evidence = Evidence::errors;
  std::optional<NarrowAccumulator> accumulator{};
  Formula formula{};  ///< in place of the op's own, for another op with the same inputs
};

/// The op as a kernel with that mistake computes it.
Op with_mistake(Op op, const Mistake& mistake);

/// The op's own, and those that any op can have where it may round. `allowed` is the contract.
std::vector<Mistake> mistakes_of(const Op& op, const Setting& setting, const Points& allowed);

// Parts that many mistakes use.
Change rounding_to(Format format);
Change set_to(double value);
std::function<void(Slice&)> with_input(std::string name, std::function<Array(const Array&)> change);
std::function<void(Slice&)> with_attribute(std::string name, AttributeValue value);
/// No mistake, but another value of a convention.
Mistake following(const std::string& name, const std::string& text, const std::string& convention,
                  const std::string& word);
/// The first `count` columns, and zeros for the rest.
Array first_columns(const Array& z, Index count);
/// The lengths to which a loop with no tail, or one that stops short, cuts `length`.
std::set<Index> shortened(Index length);
/// The lengths to which tiles of the usual sizes pad it.
std::set<Index> padded(Index length);
/// "the last key", "the last 3 keys".
std::string the_last(Index count, const std::string& noun);

}  // namespace ulpgate
