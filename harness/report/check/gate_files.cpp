#include "harness/report/check/gate_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/report/check/costs.h"
#include "harness/results/json_values.h"
#include "harness/report/markup.h"
#include "harness/report/check/wording.h"

namespace ulpgate {
namespace {

using json::Json;

std::string text_at(const Json& object, const char* key) {
  if (!object.contains(key) || object[key].is_null()) {
    return "";
  }
  return object[key].is_string() ? object[key].get<std::string>() : object[key].dump();
}

std::string line_of(const Json& row) {
  std::vector<std::string> words = {text_at(row, text_at(row, "kernel").empty() ? "op" : "kernel"),
                                    text_at(row, "dtype"), text_at(row, "device"),
                                    text_at(row, "arch")};
  std::erase(words, "");
  return join(words, {}, " ");
}

bool is_wrong(const Json& row) {
  return row.at("verdict") != "pass" && text_at(row, "known_failure").empty();
}

std::string headline(const Json& report) {
  const Json& cases = report.at("cases");
  const auto wrong = std::ranges::count_if(cases, is_wrong);
  return fmt::format(
      "ulpgate {}: {}, {}", text_at(report, "command"), upper_case(text_at(report, "verdict")),
      wrong == 0 ? counted(std::ssize(cases), "case")
                 : fmt::format("{} of {}", wrong, counted(std::ssize(cases), "case")));
}

std::vector<TableRow> summary_rows(const Json& report) {
  std::vector<TableRow> rows = {{"verdict", "kernel", "cases", "max ULP", "budget"}};
  for (const Json& row : report.at("summary")) {
    const Json& used = row.at("budget_used");
    rows.push_back(
        {upper_case(text_at(row, "verdict")), line_of(row), text_at(row, "cases"),
         text_at(row, "max_ulp"),
         used.is_number() ? budget_cell(used.get<double>()) : text_at(row, "budget_used")});
  }
  return rows;
}

/// The first case of each line that does not pass, for as many lines as a comment has room for.
std::string failures(const Json& report) {
  constexpr std::size_t most = 30;
  std::set<std::string> seen;
  std::string text;
  for (const Json& row : report.at("cases")) {
    if (is_wrong(row) && seen.insert(line_of(row)).second && seen.size() <= most) {
      const std::string replay = text_at(row, "replay");
      text += printable(fmt::format("{} {}, {}: {}", upper_case(text_at(row, "verdict")),
                                    line_of(row), text_at(row, "case"), text_at(row, "message")));
      text += replay.empty() ? "\n" : "\n  " + printable(replay) + "\n";
    }
  }
  return seen.size() > most ? text + fmt::format("and {} more\n", seen.size() - most) : text;
}

std::vector<std::string> notes_of(const Json& report) {
  auto notes = report.value("notes", std::vector<std::string>());
  if (std::ranges::any_of(report.at("cases"),
                          [](const Json& row) { return text_at(row, "device") == "sim"; })) {
    notes.insert(notes.end(), {simulator_note, untested_on_simulator});
  }
  for (const Json& known : report.value("known_failures", Json::array())) {
    if (known.at("failures") > 0 ||
        (known.at("cases") > 0 && report.at("shard").at("count") == 1)) {
      notes.push_back(describe_known_failure(
          text_at(known, "kernel"), known.at("failures").get<Index>(), text_at(known, "reason")));
    }
  }
  return notes;
}

std::vector<TableRow> benchmark_rows(const Json& report) {
  std::vector<TableRow> rows = {{"benchmark", "measured"}};
  for (const Json& row : report.value("benchmarks", Json::array())) {
    rows.push_back({text_at(row, "name"),
                    row.contains("seconds") ? duration(row["seconds"].get<double>())
                                            : fmt::format("counts: {} instructions, {} loads",
                                                          text_at(row.at("counts"), "instructions"),
                                                          text_at(row.at("counts"), "loads"))});
  }
  return rows;
}

struct Suite {
  std::string cases;
  std::map<std::string, int> counts;

  void add(const std::string& line, const std::string& name, const std::string& kind,
           const std::string& message, const std::string& body) {
    ++counts[kind];
    ++counts["all"];
    cases +=
        fmt::format(R"(    <testcase classname="{}" name="{}">)", escaped(line), escaped(name));
    cases += kind.empty() ? ""
                          : fmt::format(R"(<{0} message="{1}">{2}</{0}>)", kind, escaped(message),
                                        escaped(body));
    cases += "</testcase>\n";
  }
};

std::string document(std::map<std::string, Suite>& suites) {
  std::string text = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"ulpgate\">\n";
  for (auto& [name, suite] : suites) {
    text +=
        fmt::format(R"(  <testsuite name="{}" tests="{}" failures="{}" errors="{}" skipped="{}">)",
                    escaped(name), suite.counts["all"], suite.counts["failure"],
                    suite.counts["error"], suite.counts["skipped"]);
    text += "\n" + suite.cases + "  </testsuite>\n";
  }
  return text + "</testsuites>\n";
}

}  // namespace

std::string junit_report(const std::string& json) {
  const Json report = Json::parse(json);
  std::map<std::string, Suite> suites;
  for (const Json& row : report.at("cases")) {
    // What could not be decided is an error, since CI takes a skipped test for no harm.
    const std::map<std::string, std::string> kinds = {{"pass", ""}, {"fail", "failure"}};
    const std::string verdict = text_at(row, "verdict");
    const std::string known = text_at(row, "known_failure");
    const std::string kind = kinds.contains(verdict) ? kinds.at(verdict) : "error";
    suites[line_of(row)].add(line_of(row), text_at(row, "case"), known.empty() ? kind : "skipped",
                             known.empty() ? text_at(row, "message") : "known failure: " + known,
                             text_at(row, "replay"));
  }
  if (report.at("verdict") != "pass" && std::ranges::none_of(report.at("cases"), is_wrong)) {
    suites["ulpgate"].add("ulpgate", "everything ran", "error", "something was not checked",
                          join(notes_of(report), {}, "\n"));
  }
  return document(suites);
}

std::string junit_error(const std::string& message) {
  std::map<std::string, Suite> suites;
  suites["ulpgate"].add("ulpgate", "everything ran", "error", message, "");
  return document(suites);
}

std::string markdown_error(const std::string& message) {
  return "## ulpgate: ERROR\n\n" + markdown_block(message, "text");
}

std::string markdown_report(const std::string& json) {
  const Json report = Json::parse(json);
  const std::string wrong = failures(report);
  std::string text = "## " + markdown_text(headline(report)) + "\n\n" +
                     (wrong.empty() ? "" : markdown_block(wrong, "text") + "\n");
  text += markdown_table(summary_rows(report));
  if (const std::vector<TableRow> rows = benchmark_rows(report); rows.size() > 1) {
    text += "\n" + markdown_table(rows);
  }
  for (const std::string& note : notes_of(report)) {
    text += "\n" + markdown_text(note) + "\n";
  }
  return text;
}

std::string plain_report(const std::string& json) {
  const Json report = Json::parse(json);
  return printable_lines(fmt::format("{}\n\n{}\n\n{}\n{}", printable(headline(report)),
                                     join(lay_out(summary_rows(report), "<<>>>"), {}, "\n"),
                                     join(notes_of(report), printable, "\n"), failures(report)));
}

}  // namespace ulpgate
