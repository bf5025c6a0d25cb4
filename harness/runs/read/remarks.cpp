#include "harness/runs/read/remarks.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>

#include "harness/runs/read/scan.h"
#include "harness/runs/secrets.h"

namespace ulpgate::runs {
namespace {

constexpr std::size_t max_lines = 20000;
constexpr std::size_t longest_remark = 400;

struct Mask {
  RE2 pattern;
  const char* replacement;

  Mask(const char* from, const char* to) : pattern(from, RE2::Latin1), replacement(to) {}
};

std::string masked(std::string text) {
  static const std::array<Mask, 9> masks = {{
      {R"((\d{4}[-/]\d\d[-/]\d\d[ T_]?|\b[IWE]\d{4} |\b[A-Z][a-z]{2} [A-Z][a-z]{2} +\d+ )?\b\d\d?:\d\d(:\d\d)?([.,]\d+)?Z?( \d{4,}\b)?)",
       "<time>"},
      {R"(\b\d{4}-?\d\d-?\d\d[-_T][\d_-]+|\d{4}-\d\d-\d\d)", "<time>"},
      {R"((^|[\s='"(\[,:])(~|\.{1,2}|[\w-]+:/)?/[\w.@+-]+/[\w./@+=-]*)", R"(\1<path>)"},
      {R"(\b0x[0-9a-fA-F]{6,}\b|\b[0-9a-f]{8}-[0-9a-f-]{27}\b|\b\d+\.\d+\.\d+\.\d+:\d+)", "<id>"},
      {R"((?i)\b(pid|port|job|job.?id|rank)([ =:_]*)\d+)", R"(\1\2<id>)"},
      {R"(\b\d[\d.,]*(e-?\d+)? ?(us|ms|s|secs?|seconds|min|minutes|[KMG]i?B|W|C|it/s)\b|[\d.]+%)",
       "<measure>"},
      {R"((?i)((time|took|elapsed|seconds|allocated|reserved|usage)[^\d<]{0,30})\d+\.\d+)",
       R"(\1<measure>)"},
      {R"(\.{3,}|-{4,}|={4,})", " "},
      {R"(\s+)", " "},
  }};
  for (const Mask& mask : masks) {
    RE2::GlobalReplace(&text, mask.pattern, mask.replacement);
  }
  return std::string(trimmed(text));
}

/// "use_flash_attn True" and "use_flash_attn False" are one setting.
std::string subject_of(const std::string& text) {
  const std::size_t space = text.rfind(' ');
  return space == std::string::npos ? text : text.substr(0, space);
}

using ByShape = std::map<std::string_view, const Remark*>;

ByShape by_shape(const Run& run) {
  ByShape result;
  for (const Remark& remark : run.remarks) {
    result[remark.shape] = &remark;
  }
  return result;
}

bool is_telling(const Change& change) {
  static const RE2 telling(
      R"((?i)version|back.?end|kernel|fused|flash|fall.?back|using|dtype|precision|\d\.\d+\.\d)",
      RE2::Latin1);
  return RE2::PartialMatch(change.baseline + " " + change.candidate, telling);
}

/// Ranks that print at once, and schedulers that split lines, leave a piece of a line that the
/// other run has whole, or such a line with more stuck to it.
bool looks_torn(const std::string& text, const Run& other) {
  constexpr std::size_t min_length = 8;
  return !text.empty() && std::ranges::any_of(other.remarks, [&](const Remark& remark) {
    return contains(remark.text, text) ||
           (remark.text.size() >= min_length && contains(text, remark.text));
  });
}

std::vector<Change> by_interest(const std::vector<Change>& changes, const Run& baseline,
                                const Run& candidate) {
  constexpr std::size_t max_searched = 1000;
  std::multimap<std::array<bool, 3>, Change, std::greater<>> ranked;
  for (const Change& change : changes) {
    const bool is_torn =
        changes.size() <= max_searched &&
        (looks_torn(change.baseline, candidate) || looks_torn(change.candidate, baseline));
    ranked.insert(
        {{!is_torn, is_telling(change), !change.baseline.empty() && !change.candidate.empty()},
         change});
  }
  std::vector<Change> result;
  result.reserve(ranked.size());
  for (const auto& [rank, change] : ranked) {
    result.push_back(change);
  }
  return result;
}

}  // namespace

void RemarkCollector::read(std::string_view line) {
  if (++lines_ > max_lines || contains(line, "%|")) {
    return;
  }
  static const RE2 number(R"([-+]?\d[\d.,]*(e[-+]?\d+)?)", RE2::Latin1);
  Remark remark;
  const std::string safe = redacted(std::string(line.substr(0, 2 * longest_remark)));
  remark.text =
      masked(std::string(split_prefix(std::string_view(safe).substr(0, longest_remark)).text));
  remark.shape = remark.text;
  RE2::GlobalReplace(&remark.shape, number, "#");
  if (std::ranges::none_of(remark.shape, is_letter)) {
    return;
  }
  const auto [known, is_new] = places_.try_emplace(remark.shape, remarks_.size());
  if (is_new) {
    remarks_.push_back(std::move(remark));
  } else if (Remark& first = remarks_[known->second]; first.text != remark.text) {
    first.varies = true;
  }
}

std::vector<Change> changes_between(const std::vector<Run>& baselines, const Run& candidate) {
  std::vector<ByShape> theirs;
  std::ranges::transform(baselines, std::back_inserter(theirs), by_shape);
  const ByShape ours = by_shape(candidate);
  std::vector<Change> changes;
  std::multimap<std::string, std::size_t> removed;
  for (const Remark& remark : baselines.front().remarks) {
    const auto agrees = [&](const ByShape& run) {
      const auto found = run.find(remark.shape);
      return found != run.end() &&
             (remark.varies || found->second->varies || found->second->text == remark.text);
    };
    if (!std::ranges::all_of(theirs, agrees) || agrees(ours)) {
      continue;
    }
    const auto found = ours.find(remark.shape);
    if (found == ours.end()) {
      removed.emplace(subject_of(remark.shape), changes.size());
    }
    changes.push_back({remark.text, found == ours.end() ? "" : found->second->text});
  }
  for (const Remark& remark : candidate.remarks) {
    if (std::ranges::any_of(theirs,
                            [&](const ByShape& run) { return run.contains(remark.shape); })) {
      continue;
    }
    if (const auto old = removed.find(subject_of(remark.shape)); old != removed.end()) {
      changes[old->second].candidate = remark.text;
      removed.erase(old);
    } else {
      changes.push_back({"", remark.text});
    }
  }
  return by_interest(changes, baselines.front(), candidate);
}

}  // namespace ulpgate::runs
