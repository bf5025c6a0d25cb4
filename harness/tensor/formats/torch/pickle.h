// Python's pickle, protocols 2 to 5, parsed into a graph. Nothing is imported and nothing is
// called: a call is a value that records its callee and arguments.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "harness/tensor/formats/bytes.h"

namespace ulpgate::pickle {

struct Value {
  enum class Kind : std::uint8_t {
    none,
    boolean,
    integer,
    long_integer,  ///< too wide for `integer`; `text` is its two's complement, little-endian
    real,
    text,
    bytes,
    sequence,  ///< a tuple or a list
    set,
    dict,
    global,      ///< `text` is "module.name"
    call,        ///< of `callee`, or an instance of it
    persistent,  ///< something outside the pickle, which `arguments` identifies
  };
  Kind kind = Kind::none;
  std::int64_t integer = 0;
  double real = 0;
  std::string_view text{};
  /// A call too has the items and entries that were put into its result.
  std::vector<const Value*> items{};
  std::vector<std::pair<const Value*, const Value*>> entries{};
  const Value* callee = nullptr;
  const Value* arguments = nullptr;
  const Value* state = nullptr;

  /// The name of the global that this is a call of, or nothing.
  [[nodiscard]] std::string_view callee_name() const {
    return kind == Kind::call && callee->kind == Kind::global ? callee->text : "";
  }
};

/// The values may form cycles, and their texts point into the parsed bytes.
struct Graph {
  Graph() = default;
  Graph(Graph&&) = default;  // NOLINT(performance-noexcept-move-constructor): a deque's may throw

  const Value* root = nullptr;
  std::deque<Value> values;
  std::deque<std::string> names;  ///< of the globals
  std::size_t bytes = 0;          ///< that were parsed
};

/// Reads one pickle from the front of `cursor`.
Graph parse(Cursor& cursor);

/// These throw a predicate that lacks only its subject, if the value is of another kind.
std::int64_t as_integer(const Value* value);
std::string_view as_text(const Value* value);
const std::vector<const Value*>& as_sequence(const Value* value, std::size_t least = 0);
std::vector<std::int64_t> as_sizes(const Value* value);

}  // namespace ulpgate::pickle
