#include "harness/check/compare/compare_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "harness/base/error.h"
#include "harness/base/text.h"

namespace ulpgate {
namespace {

bool has(const TensorFile& file, const std::string& name) {
  return file.holds(name) || file.metadata.contains(name);
}

/// A tensor of one element stands for a number, which another program may have saved as one.
std::optional<std::string> value_named(const TensorFile& file, const std::string& name) {
  if (!file.holds(name)) {
    return file.metadata.at(name);
  }
  const StoredTensor& tensor = file.tensors.at(name);
  if (tensor.dtype.kind == Dtype::Kind::unsupported || tensor.size() != 1) {
    return std::nullopt;
  }
  const long double value = value_at(tensor, 0);
  switch (tensor.dtype.kind) {
    case Dtype::Kind::floating:
      return fmt::format("{}", static_cast<double>(value));
    case Dtype::Kind::boolean:
      return value == 0 ? "false" : "true";
    default:
      return fmt::format("{:.0f}", value);
  }
}

/// With all but its verdict.
Compared described(const std::string& name, const TensorFile& expected, const TensorFile& actual) {
  Compared item{.name = "", .is_tensor = expected.holds(name) || actual.holds(name)};
  for (const auto& [file, dtype] :
       {std::pair(&expected, &item.expected_dtype), {&actual, &item.actual_dtype}}) {
    if (file->holds(name)) {
      *dtype = file->tensors.at(name).dtype.name;
      item.shape = file->tensors.at(name).shape;
      item.comparison.elements = file->tensors.at(name).size();
    }
  }
  return item;
}

Compared failed(Compared item, std::string reason) {
  item.verdict = Verdict::fail;
  item.reason = std::move(reason);
  item.comparison.mismatches = item.comparison.elements;
  item.comparison.max_ulp = infinity;
  return item;
}

/// What one side or both hold in a form that is not read can still be the same, byte for byte.
Compared compare_unread(const std::string& name, const TensorFile& expected,
                        const TensorFile& actual, std::optional<double> ulp) {
  Compared item = described(name, expected, actual);
  const auto digest = [&](const TensorFile& file) {
    return file.digests.contains(name) ? file.digests.at(name) : "";
  };
  const TensorFile& unread = actual.digests.contains(name) ? actual : expected;
  const std::string what =
      unread.holds(name) ? unread.tensors.at(name).dtype.name : unread.metadata.at(name);
  const bool are_comparable =
      expected.format == actual.format && !digest(expected).empty() && !digest(actual).empty();
  const bool are_alike =
      item.expected_dtype == item.actual_dtype &&
      (item.actual_dtype.empty() || expected.tensors.at(name).shape == item.shape);
  if (are_comparable && are_alike && digest(expected) == digest(actual)) {
    item.shows_nothing = item.comparison.elements == 0;
    return item;
  }
  if (are_comparable && !ulp) {
    return failed(item, fmt::format("its bytes differ; it is {}", what));
  }
  item.verdict = Verdict::inconclusive;
  item.reason = fmt::format("it is {}, which is not read{}", what,
                            are_comparable ? ", and its bytes differ" : "");
  return item;
}

}  // namespace

std::vector<std::string> names_in(const TensorFile& expected, const TensorFile& actual) {
  std::vector<std::string> all;
  for (const TensorFile* file : {&expected, &actual}) {
    std::ranges::copy(std::views::keys(file->tensors), std::back_inserter(all));
    std::ranges::copy(std::views::keys(file->metadata), std::back_inserter(all));
  }
  std::ranges::sort(all, is_naturally_before);
  all.insert(all.begin(), actual.order.begin(), actual.order.end());
  all.insert(all.begin(), expected.order.begin(), expected.order.end());
  std::set<std::string> seen;
  std::vector<std::string> names;
  std::ranges::copy_if(all, std::back_inserter(names),
                       [&](const std::string& name) { return seen.insert(name).second; });
  return names;
}

Compared compare_named(const std::string& name, const TensorFile& expected,
                       const TensorFile& actual, std::optional<double> ulp) {
  if (!has(expected, name) || !has(actual, name)) {
    return failed(
        described(name, expected, actual),
        fmt::format("it is on the {} side alone", has(actual, name) ? "actual" : "expected"));
  }
  if (expected.digests.contains(name) || actual.digests.contains(name)) {
    // Raw bytes need only --dtype, which the error says.
    for (const TensorFile* file : {&expected, &actual}) {
      if (file->holds(name) && file->tensors.at(name).dtype.name.starts_with("void") &&
          file->tensors.at(name).dtype.bytes <= 2) {
        static_cast<void>(file->stored(name));
      }
    }
    return compare_unread(name, expected, actual, ulp);
  }
  if (!expected.holds(name) || !actual.holds(name)) {
    const std::optional<std::string> ours = value_named(expected, name);
    const std::optional<std::string> theirs = value_named(actual, name);
    return ours && theirs
               ? compared_values(*ours, *theirs, ulp)
               : failed(described(name, expected, actual), "it is a tensor on one side only");
  }
  const StoredTensor& ours = expected.stored(name);
  const StoredTensor& theirs = actual.stored(name);
  if (ours.shape != theirs.shape) {
    throw Error(fmt::format("{}: {} has shape {}, but in {} it has {}", actual.path.string(),
                            tensor_phrase(name), to_string(theirs.shape), expected.path.string(),
                            to_string(ours.shape)));
  }
  return compared_tensors(ours, theirs, ulp);
}

bool is_label(const std::string& name, const TensorFile& expected, const TensorFile& actual) {
  const auto holds_values = [](const TensorFile& file) {
    return file.format != FileFormat::safetensors && file.format != FileFormat::npy;
  };
  const auto is_number = [&](const TensorFile& file) {
    return file.metadata.contains(name) && number_in(file.metadata.at(name));
  };
  return !expected.holds(name) && !actual.holds(name) &&
         !(holds_values(expected) && holds_values(actual)) &&
         !(is_number(expected) && is_number(actual));
}

}  // namespace ulpgate
