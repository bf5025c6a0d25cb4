// An op: its signature, its formula, where kernels may round, and the inputs that stress it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "reference/arithmetic/arithmetic.h"
#include "reference/numbers/random.h"

namespace ulpgate {

using IntegerPair = std::array<std::int64_t, 2>;
using AttributeValue = std::variant<bool, double, std::int64_t, std::string, IntegerPair>;
using Attributes = std::map<std::string, AttributeValue, std::less<>>;
/// What a kernel declares in order to be given more than an op's plain form.
using Features = std::set<std::string, std::less<>>;

/// With this feature, an op also takes `grad_out`, and gives a gradient for each real input.
inline constexpr const char* backward_feature = "backward";

/// The output is seen as rows: its last dimension gives the columns, and the one before it the
/// rows of one group (an attention head, say). This says which part of an input a row needs.
enum class Role : std::uint8_t {
  per_row,    ///< the row with the same index
  per_group,  ///< the matrix of the same group
  shared,     ///< all of it
};

enum class Holds : std::uint8_t {
  tested_dtype,
  fp32,
  fp8,  ///< e4m3, unless a case or a file has e5m2
  e5m2,
  e2m1,
  e8m0,
  bf16,
  indices,  ///< in int64
  int32,
  int8,
  flags
};

/// Of a tensor in a test of `dtype`.
Format format_of(Holds holds, Format dtype);
/// By the name of a format.
Holds holding(std::string_view format);

struct Slice;

struct Input {
  std::string name;
  /// One such as "batch+1" is one longer than "batch", and "1" has that size. A per_row input with
  /// fewer than the op's first has one number for each row, which it finds by their names.
  std::vector<std::string> dimensions;
  Role role;
  Holds holds = Holds::tested_dtype;
  bool broadcasts = false;  ///< a user's may have size 1 in any dimension
  /// What a file that lacks it means, given its indices.
  Array (*otherwise)(const Slice&) = nullptr;

  [[nodiscard]] bool has_indices() const {
    return holds == Holds::indices || holds == Holds::int32;
  }
};

/// The dimension along which a group's rows lie, in tensors where that is not the last but one, or
/// where groups differ in length.
struct RowAxis {
  std::string dimension;
  std::string length{};     ///< the name under which a slice's sizes give its own group's
  std::string sequences{};  ///< the dimension that counts the parts which `ends` cuts it into
  std::string ends{};       ///< the input with each one's end. It may start with a 0
  /// If it is a page: the inputs with each sequence's pages, and with its length.
  std::string table{};
  std::string lengths{};
};

struct Attribute {
  enum class Kind : std::uint8_t {
    flag,
    real,
    non_negative,
    positive,
    share,
    integer,
    count,
    word,
    bounds,  ///< two integers, each 0 or more, or else -1
    extents  ///< two integers, each 1 or more, or else -1
  };
  std::string name;
  Kind kind;
  std::function<AttributeValue(const Sizes&)> by_default;
  std::vector<std::string> words{};
  /// A kernel is written for few of its values. Setting one picks the cases that have it, and
  /// changes the cases only if none has.
  bool picks_cases = false;
  std::string format_of{};  ///< the tensor whose dtype a file that does not set it means

  /// A convention has no default value. It says how a kernel is judged, and is not passed to it.
  [[nodiscard]] bool is_convention() const { return !by_default; }
};

/// A default that is the same at any size.
std::function<AttributeValue(const Sizes&)> always(AttributeValue value);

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
  Sizes sizes{};
  Index group = 0;  ///< its number

  const Array& operator[](const std::string& input) const { return inputs.at(input); }
  [[nodiscard]] bool has(const std::string& name) const {
    return inputs.contains(name) || attributes.contains(name);
  }
  /// The rows at `positions` of an input that has the output's shape.
  [[nodiscard]] Array own_rows(const std::string& input) const {
    return has(input + "_rows") ? inputs.at(input + "_rows") : rows_at(inputs.at(input), positions);
  }
  [[nodiscard]] bool is(const std::string& name, const std::string& word) const {
    return attributes.contains(name) && attributes.at(name) == AttributeValue(word);
  }
  [[nodiscard]] std::int64_t integer(const std::string& name) const {
    return std::get<std::int64_t>(attributes.at(name));
  }
  [[nodiscard]] double number(const std::string& name) const {
    return std::get<double>(attributes.at(name));
  }
  [[nodiscard]] bool flag(const std::string& name) const {
    return std::get<bool>(attributes.at(name));
  }
  [[nodiscard]] const std::string& word(const std::string& name) const {
    return std::get<std::string>(attributes.at(name));
  }
  [[nodiscard]] IntegerPair pair(const std::string& name) const {
    return std::get<IntegerPair>(attributes.at(name));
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
  Features features{};
  std::map<std::string, Format> formats{};  ///< of fp8 inputs that are not e4m3
  std::string swept{};                      ///< for a case of a SizeSweep: its dimension
};

/// Kernels choose their path by size, so this takes one dimension through every band between two
/// powers of two, with odd and even sizes in each.
struct SizeSweep {
  struct Reach {
    Index thorough;  ///< bands up to this size get five sizes; the others an odd and an even one
    Index last;      ///< the top of the last band
  };

  std::string dimension;
  Reach forward;
  Reach backward;
  /// What the cases take in turn. Their attributes are unusual, and a name is a prefix.
  std::vector<Case> variants;
  /// Another dimension, which goes down through its bands so that their product stays near `area`.
  std::string partner{};
  Index area = 0;
  Index first = 2;  ///< the lowest band starts above this
};

/// Libraries that are known to make a mistake or follow a convention, by its name.
using Precedents = std::map<std::string, std::string, std::less<>>;

/// What a problem is, apart from its values.
struct Setting {
  Sizes sizes;
  Attributes attributes;
  Format storage;
  Features features{};
};

struct Mistake;

using Formula = std::function<Array(Arithmetic&, const Slice&)>;
using MistakeList = std::vector<Mistake> (*)(const Setting&);

/// What the gradient of a shared input needs of each row that it sums over, such as a norm's
/// 1 / rms, in a few columns. A large problem computes them first, so that the gradient can then
/// be taken a few of its rows at a time; or if it is a vector, a few of its columns.
struct Statistics {
  Formula formula{};
  /// The costly part of that, whose result `formula` finds as the input "forward". A large problem
  /// replays it only a few times.
  Formula forward{};
  bool come_first = false;  ///< at any size, since the formula that takes them needs nothing else
};

/// The slice's own input "row_statistics", if it has that.
Array statistics_of(Arithmetic& a, const Slice& in, const Statistics& statistics);

/// Its slices hold rows of the gradient. Where `input` is shared by rows or by a group, they hold
/// all of the tensors that it is shared among.
struct Gradient {
  std::string input;
  Formula formula;
  MistakeList mistakes = nullptr;
  /// The gradients of one op's per_group inputs all have the same, or none.
  std::optional<Statistics> statistics{};
  std::optional<Role> role{};  ///< if not its input's
  bool is_optional = false;    ///< many kernels take its input for a constant
};

/// An output after an op's first.
struct Output {
  std::string name;
  std::vector<std::string> dimensions;
  Holds holds;
  Formula formula;
  MistakeList mistakes = nullptr;
  /// See Op::misfit. The slices of the op's other outputs then have the kernel's own, in `role`.
  Formula misfit{};
  Role role = Role::per_row;
};

struct Backward {
  std::vector<Gradient> gradients;
  std::vector<Point> points{};    ///< beside those of the forward pass
  std::vector<Points> orders{};   ///< that are correct, beside rounding nowhere and everywhere
  std::vector<Recipe> recipes{};  ///< more of those, which have names
  Precedents precedents{};        ///< beside the op's own
  /// Cases that would take too long at their own sizes.
  std::map<std::string, Sizes, std::less<>> smaller{};
  /// Cases in which the gradients are nothing but noise, or overflow.
  std::set<std::string> left_out{};
  std::vector<Case> more_cases{};
  /// The output and all gradients of one whole group, each below the last. It spares a small
  /// problem the steps that they share. Not for groups that share an input.
  Formula joint{};
  std::vector<Input> inputs{};            ///< after `grad_out`
  std::optional<Holds> grad_out_holds{};  ///< if not what the output does
};

/// How an op's dimensions depend on each other.
struct SizeRule {
  /// Each of these keeps its ratio to another, unless it is given.
  std::map<std::string, std::string> followers{};
  void (*settle)(Sizes&) = nullptr;  ///< makes them keep the rule
  std::string text{};
  /// The dimensions whose members are independent, if not those of the output's rows or groups.
  std::optional<std::vector<std::string>> batch{};
  /// These follow from the others and the attributes, by `derive`, which may also raise a size that
  /// the attributes rule out.
  std::vector<std::string> derived{};
  void (*derive)(Sizes&, const Attributes&) = nullptr;
};

struct Op {
  std::string name;
  std::string meaning{};
  std::vector<std::string> offers{};  ///< features
  std::vector<Features> clashes{};    ///< of features that do not go together
  std::vector<Input> inputs;
  std::vector<RowAxis> row_axes{};
  bool is_elementwise = false;  ///< so a file's tensors may have any shape
  std::string output = "out";
  std::vector<std::string> output_dimensions;
  Holds output_holds = Holds::tested_dtype;
  std::optional<Holds> output_may_hold{};  ///< in place of that, from a Python function
  Role output_role = Role::per_row;
  std::vector<Output> more_outputs{};
  SizeRule size_rule{};
  /// Why inputs that hold indices are out of range, if they are. It sees those alone.
  std::string (*find_bad_index)(const Slice&) = nullptr;
  std::vector<Attribute> attributes;
  std::vector<Point> points;
  std::vector<Recipe> recipes;
  /// Whether a recipe fixes nearly every output bit. After a matrix product, fp32 noise decides
  /// too many roundings for that.
  bool recipes_fix_bits = false;
  /// The result before its last rounding.
  Formula formula;
  /// For an output that is a choice among few values, such as an index or a quantised code, and has
  /// no budget. The slice has the kernel's choice under the output's name. An element is right if
  /// this is 0 in some arithmetic or between two, and cannot be judged if it is NaN.
  Formula misfit{};
  std::optional<Statistics> statistics{};
  /// Adds exact values that all replays share. It first gets the shared inputs and all indices, and
  /// then each slice.
  void (*precompute)(Slice&) = nullptr;
  /// The first case is the plain one, and names every size and filler.
  std::vector<Case> (*cases)(Format dtype);
  /// A typical case with just these features, for a combination that has none among those.
  Case (*case_with)(const Features&) = nullptr;
  std::vector<SizeSweep> sweeps{};
  /// What a diagnosis tries, beside the wrong casts that any op can have.
  MistakeList mistakes;
  Precedents precedents{};
  Backward backward{};
  /// The cases whose outputs goldens keep, at sizes that keep the files small. Changing one makes
  /// every stored golden of it stale.
  std::map<std::string, Sizes, std::less<>> golden_cases{};
  Sizes bench_sizes{};  ///< at which a GPU is timed by default
  /// The operations of its matrix products, if it has any.
  double (*flops)(const Sizes&, const Attributes&) = nullptr;
  /// Drops the parts of a slice that its rows' results do not depend on, to save time.
  void (*trim)(Slice&) = nullptr;
  /// The places in the slice of the rows that a convention leaves out of the verdict.
  std::vector<Index> (*ignored_rows)(const Slice&) = nullptr;
  /// Changes the signature to suit the attributes that are words, as `reduction` does a loss's.
  void (*adapt)(Op&, const Slice&) = nullptr;

  // An op's file leaves the rest as it is.
  Features features{};  ///< that this form of it has
  /// The other outputs, and the gradients, each as an op of its own with the same inputs.
  std::vector<Op> others{};
  std::vector<Op> gradients{};
  std::vector<Input> choices{};  ///< the kernel's own outputs that its slices have too

  [[nodiscard]] bool is_backward() const { return features.contains(backward_feature); }
  /// Every op with a matrix product may cut its factors to tf32.
  [[nodiscard]] bool has_products() const;
  /// Whether the output has one element for each row.
  [[nodiscard]] bool gives_column() const { return is_column(output_dimensions, output_role); }
  [[nodiscard]] bool is_column(const std::vector<std::string>& dimensions, Role role) const {
    return role == Role::per_row && dimensions.size() < inputs.front().dimensions.size();
  }
  /// What a row of this output needs of it.
  [[nodiscard]] Role role_of(const Input& input) const { return std::max(input.role, output_role); }
  /// This, its others, and then its gradients.
  [[nodiscard]] std::vector<const Op*> outputs() const;
};

/// In their plain forms.
const std::vector<Op>& all_ops();
/// The same, as a list that can be narrowed.
std::vector<const Op*> every_op();
/// The form that has these features, which are the op's own or `backward_feature`, and suits these
/// attributes. Null if the features do not go together.
const Op* find_form(const Op& op, const Features& features, const Attributes& attributes = {});
/// The plain form, and those with one feature, each followed by its backward form if it has one.
std::vector<const Op*> main_forms(const Op& op);
const Op* find_op(std::string_view name);
const Recipe* find_recipe(const Op& op, std::string_view name);

/// The op's cases of any features, each completed from the plain one. They are backward if it is.
/// Those of its sweeps come last. Each of `combinations` gets a typical case if it has none.
std::vector<Case> stress_cases(const Op& op, Format dtype,
                               const std::vector<Features>& combinations = {});
/// "gqa+window".
std::string name_of(const Features& combination);

/// "batch" and 1 for "batch+1", and no name and 1 for "1"; otherwise the name itself, and 0.
std::pair<std::string, Index> base_of(const std::string& dimension);
/// The op's dimension names but the derived ones, in the order in which its inputs first use them.
std::vector<std::string> dimensions_of(const Op& op);
Sizes with_derived(const Op& op, Sizes sizes, const Attributes& attributes);

/// The sizes after `given` has replaced some, with the others kept to the op's rule.
Sizes resized(const Op& op, Sizes sizes, const Sizes& given);

Points default_points(const Op& op);

// One for each file in ops/. Each gives the form that has those features.
Op rms_norm_op(const Features& features);
Op attention_op(const Features& features);
Op swiglu_mlp_op(const Features& features);
Op swiglu_op(const Features& features);
Op layer_norm_op(const Features& features);
Op linear_op(const Features& features);
Op rope_op(const Features& features);
Op softmax_op(const Features& features);
Op cross_entropy_op(const Features& features);
Op add_rms_norm_op(const Features& features);
Op geglu_op(const Features& features);
Op linear_cross_entropy_op(const Features& features);
Op quantize_op(const Features& features);
Op grouped_linear_op(const Features& features);
Op moe_route_op(const Features& features);
Op adamw_op(const Features& features);

}  // namespace ulpgate
