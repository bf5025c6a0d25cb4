// An op: its signature, its formula, where kernels may round, and the inputs that stress it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "reference/arithmetic.h"
#include "reference/random.h"

namespace ulpgate {

/// Sizes by dimension name.
using Sizes = std::map<std::string, Index, std::less<>>;
using AttributeValue = std::variant<bool, double>;
using Attributes = std::map<std::string, AttributeValue, std::less<>>;

/// The output is seen as rows: its last dimension gives the columns, and the one before it the
/// rows of one group (an attention head, say). This says which part of an input a row needs.
enum class Role : std::uint8_t {
  per_row,    ///< the row with the same index
  per_group,  ///< the matrix of the same group
  shared,     ///< all of it
};

struct Input {
  std::string name;
  std::vector<std::string> dimensions;
  Role role;
};

struct Attribute {
  enum class Kind : std::uint8_t { flag, non_negative, positive };
  std::string name;
  Kind kind;
  std::function<AttributeValue(const Sizes&)> by_default;
};

/// A place where a kernel may round.
struct Point {
  std::string name;
  bool allowed_by_default = true;
  /// A kernel rounds here or at that other point, to the same effect, but not at both.
  std::string instead_of{};
};

/// The rounding order of some framework.
struct Recipe {
  std::string name;  ///< empty for an order that is correct but that nobody is known by
  Points points;
};

/// Some rows of one group, with what they need of each input.
struct Slice {
  std::map<std::string, Array, std::less<>> inputs;
  Attributes attributes;
  std::vector<Index> positions;  ///< of each row, within the group

  const Array& operator[](const std::string& input) const { return inputs.at(input); }
  [[nodiscard]] double number(const std::string& name) const {
    return std::get<double>(attributes.at(name));
  }
  [[nodiscard]] bool flag(const std::string& name) const {
    return std::get<bool>(attributes.at(name));
  }
};

using Filler = std::function<double(const Draw&)>;

/// What a case is for, which decides whether it still means something at a user's shape.
enum class Purpose : std::uint8_t {
  typical,  ///< runs at a user's shape by default
  values,   ///< runs there on request
  sizes,    ///< is nothing but its own shape
};

/// One stress input. What it leaves out is as in the op's plain case.
struct Case {
  std::string name;
  Purpose purpose = Purpose::values;
  Sizes sizes{};
  std::map<std::string, Filler> fillers{};
  Attributes attributes{};
};

/// What a problem is, apart from its values.
struct Setting {
  Sizes sizes;
  Attributes attributes;
  Format storage;
};

struct Mistake;

struct Op {
  std::string name;
  std::vector<Input> inputs;
  std::vector<std::string> output_dimensions;
  std::vector<Attribute> attributes;
  std::vector<Point> points;
  std::vector<Recipe> recipes;
  /// Whether a recipe fixes nearly every output bit. After a matrix product, fp32 noise decides
  /// too many roundings for that.
  bool recipes_fix_bits = false;
  /// The result before its last rounding.
  std::function<Array(Arithmetic&, const Slice&)> formula;
  /// The first case is the plain one, and names every size and filler.
  std::vector<Case> (*cases)(Format dtype);
  /// What a diagnosis tries, beside the wrong casts that any op can have.
  std::vector<Mistake> (*mistakes)(const Setting&);
  /// The cases whose outputs goldens keep, at sizes that keep the files small. Changing one makes
  /// every stored golden of it stale.
  std::map<std::string, Sizes, std::less<>> golden_cases{};
  Sizes bench_sizes{};  ///< at which a GPU is timed by default
  /// The operations of its matrix products, if it has any.
  double (*flops)(const Sizes&, const Attributes&) = nullptr;
};

const std::vector<Op>& all_ops();
/// The same, as a list that can be narrowed.
std::vector<const Op*> every_op();
const Op* find_op(std::string_view name);
const Recipe* find_recipe(const Op& op, std::string_view name);

/// The op's cases, each completed from the plain one.
std::vector<Case> stress_cases(const Op& op, Format dtype);

/// The op's dimension names, in the order in which its inputs first use them.
std::vector<std::string> dimensions_of(const Op& op);

Points default_points(const Op& op);

// Fillers that many cases use.
Filler normal(double scale = 1, double mean = 0);
Filler constant(double value);

// One for each file in ops/.
Op rms_norm_op();
Op attention_op();
Op swiglu_mlp_op();

}  // namespace ulpgate
