#include "harness/tensor/formats/torch/pickle_digest.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/hash.h"
#include "harness/base/text.h"

namespace ulpgate {
namespace {

using pickle::Value;

constexpr int max_depth = 400;

/// Unknown if any part is.
std::string combined(const std::vector<std::string>& parts) {
  return std::ranges::any_of(parts, &std::string::empty) ? "" : hash_of(join(parts));
}

}  // namespace

std::string PickleDigests::of(const std::vector<const Value*>& values) {
  std::vector<std::string> parts;
  parts.reserve(values.size());
  for (const Value* value : values) {
    parts.push_back(digest(value, 0));
  }
  return combined(parts);
}

const std::string& PickleDigests::digest(const Value* value, int depth) {
  // What leads back to a value that is still being hashed finds how deep that one is.
  const auto [entry, is_new] = known_.try_emplace(value, fmt::format("cycle {}", depth));
  std::string& result = entry->second;
  if (is_new) {
    result = depth > max_depth ? "" : contents(*value, depth + 1);
  }
  return result;
}

std::string PickleDigests::contents(const Value& value, int depth) {
  if (const std::optional<StorageId> id = about("a tensor", [&] { return storage_id(value); })) {
    std::string& bytes = storages_[id->key];
    if (bytes.empty()) {
      bytes = hash_of(view_of(sources_.storage(*id).bytes));
    }
    return id->dtype.name + bytes;
  }
  std::vector<std::string> items;
  items.reserve(value.items.size());
  // Protocol 2 writes a set as a call with a list. Either way, its order is Python's whim.
  const bool is_set_call =
      value.callee_name().ends_with(".set") || value.callee_name().ends_with(".frozenset");
  const bool has_list = is_set_call && value.arguments->items.size() == 1;
  for (const Value* item : has_list ? value.arguments->items[0]->items : value.items) {
    items.push_back(digest(item, depth));
  }
  if (has_list || value.kind == Value::Kind::set) {
    std::ranges::sort(items);
  }
  std::vector<std::string> entries;
  entries.reserve(value.entries.size());
  for (const auto& [key, item] : value.entries) {
    entries.push_back(combined({digest(key, depth), digest(item, depth)}));
  }
  if (value.kind == Value::Kind::dict) {
    std::ranges::sort(entries);
  }
  return combined({fmt::format("{} {} {}", static_cast<int>(value.kind), value.integer, value.real),
                   hash_of(value.text), combined(items), combined(entries),
                   digest(value.callee, depth), digest(has_list ? nullptr : value.arguments, depth),
                   digest(value.state, depth)});
}

}  // namespace ulpgate
