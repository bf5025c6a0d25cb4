#include "harness/history/junit.h"

#include <fmt/format.h>

#include <pugixml.hpp>

#include "harness/base/error.h"
#include "harness/base/strings.h"
#include "harness/runs/read/source.h"

namespace ulpgate::history {

std::optional<std::vector<Sample>> samples_of_junit(const Path& path, const std::string& name) {
  if (!std::filesystem::is_regular_file(path)) {
    return std::nullopt;
  }
  runs::Source source(path);
  if (const std::string_view head = source.peek(4096).substr(0, 4096);
      !trimmed(head, " \t\r\n").starts_with('<') || !contains(head, "<testsuite")) {
    return std::nullopt;
  }
  pugi::xml_document document;
  if (const pugi::xml_parse_result parsed = document.load_file(path.c_str()); !parsed) {
    throw Error(fmt::format("{}: its XML is cut short or damaged: {}", path.string(),
                            parsed.description()));
  }
  std::vector<Sample> samples;
  for (const pugi::xpath_node& found : document.select_nodes("//testcase")) {
    const pugi::xml_node test = found.node();
    const pugi::xml_node fault = test.select_node("failure|error").node();
    const std::string group = test.attribute("classname").value();
    Sample sample{{.metric = "test",
                   .name = fmt::format("{}: {}{}{}", name, group, group.empty() ? "" : ".",
                                       test.attribute("name").value())}};
    if (!fault.empty()) {
      sample.verdict = "fail";
      sample.detail =
          std::string(fault.attribute("message").as_string(fault.child_value())).substr(0, 1000);
    } else if (!test.child("skipped").empty()) {
      continue;  // it did not run, which is news if it used to
    }
    samples.push_back(std::move(sample));
  }
  if (samples.empty()) {
    throw Error(path.string() + ": it holds no test that ran");
  }
  return merged(std::move(samples));
}

}  // namespace ulpgate::history
