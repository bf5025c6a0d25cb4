#include "harness/bisect/rerun.h"

#include <fmt/format.h>

#include "harness/base/text.h"
#include "harness/runs/secrets.h"

namespace ulpgate::bisect {
namespace {

std::string commit_words(std::string_view flag, const Subject& subject, const Members& members) {
  std::string words;
  for (std::size_t member = 0; member < members.size(); ++member) {
    const std::string& name = members[member].name;
    if (const std::string& commit = subject.checkouts[member].commit; !commit.empty()) {
      words += fmt::format(" {} {}{}{:.12}", flag, name, name.empty() ? "" : "=", commit);
    }
  }
  return words;
}

std::string ends_of_commit(const Culprit& culprit, const Subject& parent, const Members& members,
                           bool seeks_fix) {
  const auto [older, newer] = culprit.outer.value_or(std::pair(parent, culprit.subject));
  return commit_words("--good", seeks_fix ? newer : older, members) +
         commit_words("--bad", seeks_fix ? older : newer, members) +
         (culprit.outer ? fmt::format(" --within {0:.12}~..{0:.12}", culprit.label.id) : "") +
         (culprit.is_merge || culprit.outer ? " --first-parent" : "");
}

}  // namespace

std::string rerun_command(const Culprit& culprit, const Result& result, const Members& members,
                          const CommandWords& words, const std::string& config_name) {
  if (!culprit.parent) {
    return "";
  }
  std::string ends;
  if (culprit.label.is_commit) {
    ends = ends_of_commit(culprit, *culprit.parent, members, result.seeks_fix) + words.for_commits;
  } else if (config_name.empty()) {
    ends = fmt::format(" --values {} --good {}{}",
                       shell_quoted(culprit.parent->value + "," + culprit.subject.value),
                       shell_quoted((result.seeks_fix ? culprit.subject : *culprit.parent).value),
                       words.for_values);
  } else if (!culprit.log.empty()) {
    ends = fmt::format(" --good-config {} --bad-config {}{}",
                       shell_quoted((culprit.parent_log.parent_path() / config_name).string()),
                       shell_quoted((culprit.log.parent_path() / config_name).string()),
                       words.for_values);
  }
  return ends.empty() ? "" : runs::redacted("ulpgate bisect" + ends + words.for_any + " --fresh");
}

}  // namespace ulpgate::bisect
