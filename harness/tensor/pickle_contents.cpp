#include "harness/tensor/pickle_contents.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "harness/base/text.h"

namespace ulpgate {
namespace {

using pickle::Value;
using Kind = Value::Kind;
using Entries = std::vector<std::pair<const Value*, const Value*>>;

constexpr int deepest = 100;
/// Roughly the bytes that a name costs in a map, beyond its text.
constexpr std::size_t visit_cost = 64;

std::string decimal(std::string_view twos_complement) {
  constexpr std::size_t longest = 255;
  if (twos_complement.size() > longest) {
    return "<int>";
  }
  const bool is_negative = static_cast<signed char>(twos_complement.back()) < 0;
  std::string digits = "0";  // the lowest first
  for (std::size_t i = twos_complement.size(); i-- > 0;) {
    int carry = static_cast<unsigned char>(twos_complement[i]);
    carry = is_negative ? 255 - carry + static_cast<int>(i == 0) : carry;
    for (char& digit : digits) {
      carry += (digit - '0') * 256;
      digit = static_cast<char>('0' + carry % 10);
      carry /= 10;
    }
    for (; carry > 0; carry /= 10) {
      digits += static_cast<char>('0' + carry % 10);
    }
  }
  return (is_negative ? "-" : "") + std::string(digits.rbegin(), digits.rend());
}

std::optional<std::string> scalar_text(const Value& value) {
  switch (value.kind) {
    case Kind::none:
      return "null";
    case Kind::boolean:
      return value.integer != 0 ? "true" : "false";
    case Kind::integer:
      return std::to_string(value.integer);
    case Kind::long_integer:
      return decimal(value.text);
    case Kind::real:
      return fmt::format("{}", value.real);
    case Kind::text:
    case Kind::global:
      return std::string(value.text);
    default:
      return std::nullopt;
  }
}

std::string type_of(const Value& value) {
  const std::string_view callee = value.callee_name();
  if (value.kind == Kind::bytes || callee == "_codecs.encode") {
    return "bytes";
  }
  if (value.kind == Kind::set || value.kind == Kind::dict) {
    return value.kind == Kind::set ? "set" : "dict";
  }
  return callee.empty() ? "object" : std::string(callee);
}

class Walker {
 public:
  Walker(const pickle::Graph& graph, const PickleSources& sources)
      : sources_(sources),
        budget_((16U << 20U) + 4 * graph.bytes + 8 * visit_cost * graph.values.size()) {}

  void walk(const Value& value, const std::string& name, int depth) {
    spend(visit_cost + name.size());
    if (depth > deepest) {
      throw Error(fmt::format("its pickle contains itself, or is nested over {} deep, at '{}'",
                              deepest, printable(name.substr(0, 60))));
    }
    if (const std::optional<std::string> text = scalar_text(value)) {
      spend(text->size());
      file.add_metadata(name, *text);
    } else if (value.kind == Kind::sequence) {
      for (std::size_t i = 0; i < value.items.size(); ++i) {
        walk(*value.items[i], inner(name, std::to_string(i), depth), depth + 1);
      }
    } else if (value.callee_name() == "torch.Size" && value.arguments->items.size() == 1 &&
               !hides_tensor({&value})) {
      walk(*value.arguments->items[0], name, depth + 1);
    } else if (!walk_dict(value, name, depth) && !add_tensor(value, name, depth)) {
      add_unknown(value, name);
    }
  }

  TensorFile file;

 private:
  static std::string inner(const std::string& name, const std::string& key, int depth) {
    return depth == 0 ? key : name + "." + key;
  }

  /// A value may be used any number of times, so a small pickle can stand for a vast tree.
  void spend(std::size_t cost) {
    if (cost > budget_) {
      throw Error("its pickle repeats its values so often that it expands beyond reason");
    }
    budget_ -= cost;
  }

  /// A scalar, or a tuple of them.
  std::optional<std::string> key_text(const Value& key) {
    const std::vector<const Value*> alone{&key};
    std::vector<std::string> parts;
    for (const Value* part : key.kind == Kind::sequence ? key.items : alone) {
      const std::optional<std::string> text = scalar_text(*part);
      if (!text) {
        return std::nullopt;
      }
      spend(1 + text->size());
      parts.push_back(*text);
    }
    return join(parts, {}, ".");
  }

  std::optional<Entries> entries_of(const Value& value) {
    const std::string_view type = value.callee_name();
    if (value.kind != Kind::dict && type != "collections.OrderedDict" &&
        type != "collections.defaultdict") {
      return std::nullopt;
    }
    Entries entries;
    if (type == "collections.OrderedDict" && !value.arguments->items.empty()) {
      // Python 2 passed the pairs to the constructor.
      const Value& pairs = *value.arguments->items[0];
      const auto is_pair = [](const Value* pair) {
        return pair->kind == Kind::sequence && pair->items.size() == 2;
      };
      spend(pairs.items.size());
      if (value.arguments->items.size() > 1 || pairs.kind != Kind::sequence ||
          !std::ranges::all_of(pairs.items, is_pair)) {
        return std::nullopt;
      }
      for (const Value* pair : pairs.items) {
        entries.emplace_back(pair->items[0], pair->items[1]);
      }
    }
    spend(value.entries.size());
    entries.insert(entries.end(), value.entries.begin(), value.entries.end());
    return entries;
  }

  bool walk_dict(const Value& value, const std::string& name, int depth) {
    const std::optional<Entries> entries = entries_of(value);
    if (!entries || !value.items.empty()) {
      return false;
    }
    std::vector<std::string> keys;
    for (const auto& [key, item] : *entries) {
      const std::optional<std::string> text = key_text(*key);
      if (!text) {
        return false;
      }
      keys.push_back(*text);
    }
    for (std::size_t i = 0; i < keys.size(); ++i) {
      walk(*(*entries)[i].second, inner(name, keys[i], depth), depth + 1);
    }
    // A state_dict keeps its _metadata here.
    const bool has_factory = value.callee_name() == "collections.defaultdict";
    note_attributes({value.state, has_factory ? value.arguments : nullptr}, name, depth);
    return true;
  }

  bool add_tensor(const Value& value, const std::string& name, int depth) {
    const auto found = about(tensor_phrase(name), [&] { return pickled_tensor(value, sources_); });
    if (found) {
      spend(found->copied_bytes + 16 * found->tensor.shape.size());
      file.add(name, found->tensor);
      note_attributes(found->extras, name, depth);
    }
    return found.has_value();
  }

  void note_attributes(const std::vector<const Value*>& values, const std::string& name,
                       int depth) {
    if (hides_tensor(values)) {
      file.add(inner(name, "__dict__", depth), {unsupported_dtype("a tensor in an attribute"), {}});
    }
  }

  void add_unknown(const Value& value, const std::string& name) {
    const std::string type = type_of(value);
    spend(type.size());
    if (hides_tensor({&value})) {
      file.add(name, {unsupported_dtype(fmt::format("a pickled {} with tensors in it", type)), {}});
    } else {
      file.add_metadata(name, fmt::format("<{}>", type));
    }
  }

  bool hides_tensor(std::vector<const Value*> pending) {
    std::unordered_set<const Value*> seen;
    while (!pending.empty()) {
      const Value* value = pending.back();
      pending.pop_back();
      if (value == nullptr || free_of_tensors_.contains(value) || !seen.insert(value).second) {
        continue;
      }
      if (is_sign_of_tensor(*value)) {
        return true;
      }
      spend(4 + value->items.size() + 2 * value->entries.size());
      pending.insert(pending.end(), value->items.begin(), value->items.end());
      for (const auto& [key, item] : value->entries) {
        pending.insert(pending.end(), {key, item});
      }
      pending.insert(pending.end(), {value->state, value->arguments, value->callee});
    }
    free_of_tensors_.merge(seen);
    return false;
  }

  const PickleSources& sources_;
  std::size_t budget_;
  std::unordered_set<const Value*> free_of_tensors_;
};

}  // namespace

TensorFile pickle_contents(const pickle::Graph& graph, const PickleSources& sources) {
  Walker walker(graph, sources);
  walker.walk(*graph.root, "", 0);
  return std::move(walker.file);
}

}  // namespace ulpgate
