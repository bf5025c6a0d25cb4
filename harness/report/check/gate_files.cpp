#include "harness/report/check/gate_files.h"

#include <algorithm>
#include <pugixml.hpp>
#include <sstream>

#include "harness/base/text.h"
#include "harness/report/check/summary_text.h"
#include "harness/report/markup.h"

namespace ulpgate {
namespace {

class JUnit {
 public:
  JUnit() { document_.append_child("testsuites").append_attribute("name") = "ulpgate"; }

  /// `outcome` is failure, error or skipped, or empty for a pass.
  void add(const std::string& suite_name, const std::string& name, const std::string& outcome,
           const std::string& message, const std::string& body) {
    pugi::xml_node& suite = suites_[suite_name];
    if (suite.empty()) {
      suite = document_.document_element().append_child("testsuite");
      set(suite, "name", suite_name);
      for (const char* count : {"tests", "failures", "errors", "skipped"}) {
        suite.append_attribute(count) = 0;
      }
    }
    pugi::xml_node test = suite.append_child("testcase");
    set(test, "classname", suite_name);
    set(test, "name", name);
    count_one(suite, "tests");
    if (!outcome.empty()) {
      count_one(suite, outcome == "skipped" ? outcome : outcome + "s");
      const pugi::xml_node remark = test.append_child(outcome.c_str());
      set(remark, "message", message);
      remark.text() = well_formed(body).c_str();
    }
  }

  [[nodiscard]] std::string text() const {
    std::ostringstream stream;
    document_.save(stream, "  ");
    return stream.str();
  }

 private:
  static void set(pugi::xml_node node, const char* name, const std::string& text) {
    node.append_attribute(name) = well_formed(text).c_str();
  }
  static void count_one(pugi::xml_node suite, const std::string& name) {
    suite.attribute(name.c_str()) = suite.attribute(name.c_str()).as_int() + 1;
  }

  pugi::xml_document document_;
  std::map<std::string, pugi::xml_node> suites_;
};

}  // namespace

std::string junit_report(const Report& report) {
  // What could not be decided is an error, since CI takes a skipped test for no harm.
  const std::array<std::string, 3> outcomes = {"", "error", "failure"};
  JUnit junit;
  for (const CaseRecord& record : report.cases) {
    const bool is_known = !record.known_failure.empty();
    junit.add(describe(record.subject), record.name,
              is_known ? "skipped" : outcomes.at(static_cast<std::size_t>(record.verdict)),
              is_known ? "known failure: " + record.known_failure : record.message, record.replay);
  }
  if (report.verdict() != Verdict::pass &&
      std::ranges::none_of(report.cases, &CaseRecord::is_wrong)) {
    junit.add("ulpgate", "everything ran", "error", "something was not checked",
              join(notes_of(report), {}, "\n"));
  }
  return junit.text();
}

std::string junit_error(const std::string& message) {
  JUnit junit;
  junit.add("ulpgate", "everything ran", "error", message, "");
  return junit.text();
}

std::string markdown_report(const Report& report) {
  const std::string wrong = failure_lines(report);
  std::string text = "## " + markdown_text("ulpgate " + report.command + ": " + headline(report)) +
                     "\n\n" + (wrong.empty() ? "" : markdown_block(wrong, "text") + "\n");
  text += markdown_table(without_empty_columns(summary_table(report, summarise(report))));
  if (!report.benchmarks.empty()) {
    text += "\n" + markdown_table(without_empty_columns(benchmark_table(report)));
  }
  for (const std::string& note : notes_of(report)) {
    text += "\n" + markdown_text(note) + "\n";
  }
  return text;
}

std::string markdown_error(const std::string& message) {
  return "## ulpgate: ERROR\n\n" + markdown_block(message, "text");
}

}  // namespace ulpgate
