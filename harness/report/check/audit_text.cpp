#include "harness/report/check/audit_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "harness/base/text.h"
#include "harness/report/check/summary_text.h"
#include "harness/results/json_values.h"

namespace ulpgate {
namespace {

constexpr std::size_t max_entries = 10;

std::string text_at(const CaseRecord& record, const char* key) {
  const auto found = record.details->find(key);
  return found != record.details->end() && found->is_string() ? found->get<std::string>() : "";
}

std::string module_of(const CaseRecord& record) {
  const std::string module = text_at(record, "module");
  return module.empty() ? "the model" : module;
}

/// Cases that say the same, each with the first of them.
struct Group {
  const CaseRecord* first = nullptr;
  std::set<std::string> modules;
};

/// Those to which `key_of` gives a text, in the order of their first cases.
std::vector<Group> groups_by(const Report& report,
                             const std::function<std::string(const CaseRecord&)>& key_of) {
  std::vector<Group> groups;
  std::map<std::string, std::size_t> places;
  for (const CaseRecord& record : report.cases) {
    if (const std::string key = key_of(record); !key.empty()) {
      const auto [known, is_new] = places.try_emplace(key, groups.size());
      Group& group = is_new ? groups.emplace_back(Group{&record, {}}) : groups[known->second];
      group.modules.insert(module_of(record));
    }
  }
  return groups;
}

std::string place_of(const Group& group) {
  const CaseRecord& record = *group.first;
  const json::Json rank = record.details->value("rank", json::Json());
  const auto others = std::ssize(group.modules) - 1;
  return fmt::format("{}  {}  {}  {}{}{}", module_of(record), text_at(record, "phase"),
                     record.subject.kernel, record.subject.dtype,
                     rank.is_null() ? "" : "  rank " + rank.dump(),
                     others > 0 ? "  and " + counted(others, "more module") : "");
}

std::string entries(const std::vector<Group>& groups,
                    const std::function<std::string(const Group&)>& entry) {
  const std::size_t shown = std::min(groups.size(), max_entries);
  return join(std::span(groups).first(shown), std::cref(entry), "") +
         (shown < groups.size() ? fmt::format("and {} more\n", groups.size() - shown) : "");
}

std::string problem_entry(const Group& group, const TextStyle& style) {
  const CaseRecord& record = *group.first;
  std::string text =
      "\n" + painted(heading(record.verdict) + "  " + place_of(group), record.verdict, style);
  text += detail("why", record.message);
  for (const json::Json& cause : record.details->value("likely", json::Json::array())) {
    text += detail("likely", cause.value("text", ""));
  }
  return text;
}

std::string phase_table(const Report& report) {
  std::vector<TableRow> rows = {{"phase", "operations", "modules", "failed", "not judged"}};
  for (const char* phase : {"forward", "backward", "optimizer"}) {
    std::array<std::int64_t, 4> counts{};
    for (const CaseRecord& record : report.cases) {
      if (text_at(record, "phase") == phase) {
        ++counts.at(text_at(record, "level") == "module" ? 1 : 0);
        counts[2] += record.verdict == Verdict::fail ? 1 : 0;
        counts[3] += record.verdict == Verdict::inconclusive ? 1 : 0;
      }
    }
    TableRow& row = rows.emplace_back(TableRow{phase});
    for (const std::int64_t count : counts) {
      row.push_back(count == 0 ? "" : with_commas(count));
    }
  }
  return "\n  " + join(lay_out(rows, "<>>>>"), {}, "\n  ") + "\n";
}

}  // namespace

std::string audit_text(const Report& report, const TextStyle& style) {
  std::string text = painted(headline(report), report.verdict(), style) + phase_table(report);
  for (const Verdict verdict : {Verdict::fail, Verdict::inconclusive}) {
    const auto key_of = [&](const CaseRecord& record) {
      const std::string what = verdict == Verdict::fail ? module_of(record) : record.subject.kernel;
      return record.verdict == verdict ? what + " " + text_at(record, "phase") : "";
    };
    text += entries(groups_by(report, key_of),
                    [&](const Group& each) { return problem_entry(each, style); });
  }
  const std::vector<Group> findings = groups_by(report, [](const CaseRecord& record) {
    const std::string kind = text_at(record, "precision");
    return kind.empty() ? "" : kind + " " + record.subject.kernel;
  });
  text += findings.empty() ? "" : "\nHere each step is right, but the recipe loses precision:\n";
  text += entries(findings, [](const Group& each) {
    return printable("  " + place_of(each)) + "\n" + printable("    " + each.first->message) + "\n";
  });
  return text + "\n" + join(notes_of(report), printable, "\n") + "\n";
}

}  // namespace ulpgate
