#include "harness/results/report.h"

#include <algorithm>

#include "harness/base/text.h"

namespace ulpgate {

void Report::add(CaseRecord record) {
  const Subject& subject = record.subject;
  const std::array words = {subject.kernel, subject.dtype, subject.arch, record.name};
  const std::string what = stripped(join(words, {}, " "));
  if (record.known_failure.empty()) {
    coverage.add(record.verdict, {what, "its verdict is inconclusive"});
  } else {
    coverage.excused.push_back({what, record.known_failure});
  }
  cases.push_back(std::move(record));
}

void Report::note(const std::string& text) {
  if (!text.empty() && std::ranges::count(notes, text) == 0) {
    notes.push_back(text);
  }
}

void Report::leave_unchecked(const Omission& omission) {
  coverage.unchecked.push_back(omission);
  note("Not checked: " + omission.what + ": " + omission.reason + ".");
}

std::vector<SummaryRow> summarise(const Report& report, bool by_case) {
  std::vector<SummaryRow> rows;
  std::map<Subject, std::size_t> places;
  for (std::size_t place = 0; const CaseRecord& record : report.cases) {
    const auto [known, is_new] = places.try_emplace(record.subject, rows.size());
    const bool has_own_row = is_new || by_case || report.devices.empty();
    SummaryRow& row = has_own_row ? rows.emplace_back() : rows[known->second];
    row.cases.push_back(place++);
    row.verdict = std::max(row.verdict, record.verdict);
    row.figures += record.figures;
    row.is_excused = row.is_excused && !record.is_wrong();
  }
  return rows;
}

}  // namespace ulpgate
