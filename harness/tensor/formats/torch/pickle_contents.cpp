#include "harness/tensor/formats/torch/pickle_contents.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "harness/base/text.h"
#include "harness/tensor/formats/torch/pickle_digest.h"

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
        digests_(sources),
        budget_((16U << 20U) + 4 * graph.bytes + 8 * visit_cost * graph.values.size()) {}

  /// `depth` counts the parts of `name`.
  void walk(const Value& value, const std::string& name, int depth) {
    spend(visit_cost + name.size());
    if (++nesting_ > deepest + 1) {
      throw Error(fmt::format("its pickle contains itself, or is nested over {} deep, at '{}'",
                              deepest, printable(name.substr(0, 60))));
    }
    if (const std::optional<std::string> text = scalar_text(value)) {
      spend(text->size());
      file.add_metadata(name, *text);
      if (value.kind == Kind::long_integer && *text == "<int>") {
        file.digests[name] = digests_.of({&value});
      }
    } else if (value.kind == Kind::sequence) {
      for (std::size_t i = 0; i < value.items.size(); ++i) {
        walk(*value.items[i], inner(name, std::to_string(i), depth), depth + 1);
      }
    } else if (value.callee_name() == "torch.Size" && value.arguments->items.size() == 1 &&
               !hides_tensor({&value})) {
      walk(*value.arguments->items[0], name, depth + 1);
    } else if (!walk_dict(value, name, depth) && !add_tensor(value, name, depth) &&
               !walk_object(value, name, depth)) {
      add_unknown(value, name);
    }
    --nesting_;
  }

  TensorFile file;

 private:
  static std::string inner(const std::string& name, const std::string& key, int depth) {
    return depth == 0 ? key : name + "." + key;
  }

  /// A value may be used any number of times, so a small pickle can stand for a vast tree.
  void spend(std::size_t cost) {
    if (cost > budget_) {
      throw Error("its pickle repeats its values so often that it expands past the size limit");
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
      if (found->tensor.dtype.kind == Dtype::Kind::unsupported) {
        file.digests[name] = digests_.of({&value});
      }
      note_attributes(found->extras, name, depth);
      if (!hides_tensor(found->extras)) {
        std::ranges::for_each(found->extras,
                              [&](const Value* each) { walk_attributes(*each, name, depth); });
      }
    }
    return found.has_value();
  }

  /// Those of a tensor, such as its scale. Names with an underscore are a library's own marks.
  void walk_attributes(const Value& state, const std::string& name, int depth) {
    spend(state.entries.size());
    for (const auto& [key, item] : state.entries) {
      if (key->kind == Kind::text && !key->text.starts_with('_')) {
        walk(*item, name + "." + std::string(key->text), depth + 1);
      }
    }
  }

  void note_attributes(const std::vector<const Value*>& values, const std::string& name,
                       int depth) {
    if (hides_tensor(values)) {
      file.add(inner(name, "__dict__", depth), {unsupported_dtype("a tensor in an attribute"), {}});
      file.digests[inner(name, "__dict__", depth)] = digests_.of(values);
    }
  }

  /// A namespace, or an object with tensors in it, such as a named tuple or a module, is named by
  /// its parts. One that is met again is not, since objects often point back at their owners.
  bool walk_object(const Value& value, const std::string& name, int depth) {
    const std::string_view type = value.callee_name();
    if (type.empty() || is_sign_of_tensor(*value.callee) || type == "_codecs.encode" ||
        !(type.ends_with("Namespace") || hides_tensor({&value})) ||
        !opened_.insert(&value).second) {
      return false;
    }
    const Value* arguments = value.arguments;
    // PyTorch's own named tuples, such as the result of sort(), take (fields, {}).
    if (type.starts_with("torch.return_types.") && !arguments->items.empty()) {
      arguments = arguments->items[0];
    }
    const bool has_entries = !value.entries.empty() || !value.items.empty();
    if (value.state != nullptr) {
      file.add_metadata(inner(name, "__class__", depth), std::string(type));
    }
    const bool is_state_a_dict = value.state != nullptr && value.state->kind == Kind::dict;
    const bool are_arguments_alone = value.state == nullptr && !has_entries;
    walk(*arguments, are_arguments_alone ? name : inner(name, "__args__", depth),
         are_arguments_alone ? depth : depth + 1);
    for (std::size_t i = 0; i < value.items.size(); ++i) {
      walk(*value.items[i], inner(name, std::to_string(i), depth), depth + 1);
    }
    for (std::size_t i = 0; i < value.entries.size(); ++i) {
      const auto& [key, item] = value.entries[i];
      walk(*item, inner(name, key_text(*key).value_or(std::to_string(i)), depth), depth + 1);
    }
    if (value.state != nullptr) {
      const bool is_state_alone = is_state_a_dict && !has_entries;
      walk(*value.state, is_state_alone ? name : inner(name, "__state__", depth),
           is_state_alone ? depth : depth + 1);
    }
    return true;
  }

  void add_unknown(const Value& value, const std::string& name) {
    const std::string type = type_of(value);
    spend(type.size());
    if (hides_tensor({&value})) {
      file.add(name, {unsupported_dtype(fmt::format("a pickled {} with tensors in it", type)), {}});
    } else {
      file.add_metadata(name, fmt::format("<{}>", type));
    }
    file.digests[name] = digests_.of({&value});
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
  PickleDigests digests_;
  std::size_t budget_;
  int nesting_ = 0;
  std::unordered_set<const Value*> opened_;
  std::unordered_set<const Value*> free_of_tensors_;
};

}  // namespace

TensorFile pickle_contents(const pickle::Graph& graph, const PickleSources& sources) {
  Walker walker(graph, sources);
  walker.file.format = FileFormat::torch;
  walker.walk(*graph.root, "", 0);
  return std::move(walker.file);
}

}  // namespace ulpgate
