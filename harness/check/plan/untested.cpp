#include "harness/check/plan/untested.h"

#include <algorithm>

#include "harness/base/text.h"
#include "harness/check/plan/jobs.h"
#include "harness/check/plan/spacing.h"

namespace ulpgate {
namespace {

using Seen = std::map<std::string, std::set<Index>>;

void note_sizes(const Sizes& sizes, Seen& seen) {
  for (const auto& [dimension, size] : sizes) {
    seen[dimension].insert(size);
  }
}

/// Those that part more than one slice.
void note_spacings(const Job& job, std::set<Spacing>& spacings) {
  for (const Input& input : job.op->inputs) {
    const auto slices = job.spacings.contains(input.name) ? job.sizes.find(input.dimensions.front())
                                                          : job.sizes.end();
    if (slices != job.sizes.end() && slices->second > 1) {
      spacings.insert(job.spacings.at(input.name));
    }
  }
}

bool has_tail(const std::set<Index>& sizes) {
  return std::ranges::any_of(sizes, [](Index size) { return size % 8 != 0; });
}

Seen sizes_in_suite(const Op& op, const KernelInfo& kernel, bool is_backward) {
  Seen seen;
  for (const Case& each : stress_cases_in(
           {.cases = {}, .shape = {}, .settings = {}, .backward = is_backward}, op, Format::fp32)) {
    const auto is_missed = [&](const std::string& feature) {
      return kernel.needs(feature) && !each.features.contains(feature);
    };
    if (undeclared(each.features, kernel).empty() && std::ranges::none_of(op.offers, is_missed)) {
      note_sizes(each.sizes, seen);
    }
  }
  return seen;
}

void add_untested_features(const Op& op, const KernelInfo& kernel, bool is_backward,
                           std::vector<Untested>& found) {
  for (const std::string& feature : op.offers) {
    if (!kernel.declares(feature)) {
      found.push_back({kernel.name, "feature", feature});
    }
  }
  if (!is_backward && kernel.declares(backward_feature)) {
    found.push_back({kernel.name, "gradients", "--backward"});
  }
}

}  // namespace

std::vector<Untested> find_untested(const Kernel& kernel, const std::vector<Job>& jobs) {
  const Op& op = op_named(kernel.info.op);
  Seen tried;
  bool is_backward = false;
  std::set<Spacing> spacings;
  for (const Job& job : jobs) {
    if (std::ranges::count(job.kernels, &kernel) == 0) {
      continue;
    }
    note_sizes(job.sizes, tried);
    is_backward = job.op->is_backward();
    note_spacings(job, spacings);
  }
  if (tried.empty()) {
    return {};
  }
  Seen wanted = sizes_in_suite(op, kernel.info, is_backward);

  std::vector<Untested> found;
  const auto add = [&](const std::string& kind, const std::string& detail) {
    found.push_back({kernel.info.name, kind, detail});
  };
  for (const auto& [dimension, sizes] : tried) {
    if (!has_tail(sizes) && has_tail(wanted[dimension])) {
      add("tail size", dimension + " is always a multiple of 8");
    }
    if (const Index most = *sizes.rbegin();
        wanted[dimension].upper_bound(most) != wanted[dimension].end()) {
      add(most < 1024 ? "long loop" : "index overflow",
          dimension + " is at most " + with_commas(most));
    }
  }
  if (!spacings.contains(Spacing::distant)) {
    add("index overflow", "no offset is past 2^31: huge_index");
  }
  if (!spacings.contains(Spacing::stepped)) {
    add("strides", spacings.contains(Spacing::padded) ? "rows are contiguous: any_strides"
                                                      : "inputs are contiguous: strided");
  }
  add_untested_features(op, kernel.info, is_backward, found);
  return found;
}

}  // namespace ulpgate
