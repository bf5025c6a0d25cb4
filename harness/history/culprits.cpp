#include "harness/history/culprits.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "harness/base/error.h"
#include "harness/base/process.h"
#include "harness/base/text.h"
#include "harness/runs/secrets.h"

namespace ulpgate::history {

std::optional<Mark> bisect_alert(const Alert& alert, std::size_t& runs) {
  const std::string path =
      (installation_root() / "bin").string() + ":" + environment("PATH").value_or("");
  const Finished finished =
      run({"sh", "-c", fmt::format("{} --json --max-runs {}", alert.bisect_command(), runs)},
          {.variables = {{"PATH", path}}});
  const auto report = nlohmann::json::parse(finished.out, nullptr, /*allow_exceptions=*/false);
  if (!report.is_object()) {
    throw Error(fmt::format("the bisection {}: {}", describe(finished.ending),
                            last_lines(finished.err, 3)));
  }
  const bool had_enough = report.value("runs", std::size_t{0}) < runs;
  runs -= std::min(runs, report.value("new_runs", std::size_t{1}));
  if (report.value("verdict", "") == "found") {
    const nlohmann::json& culprit = report.at("culprits").at(0);
    // The commit of this repository, and what within it.
    const bool is_inner = !culprit.at("superproject").is_null();
    const std::string inner =
        is_inner ? fmt::format("brings in {:.10} ", culprit.at("commit").get<std::string>()) : "";
    const std::size_t others = report.at("culprits").size() - 1;
    return Mark{.kind = "culprit",
                .commit = culprit.at(is_inner ? "superproject" : "commit").get<std::string>(),
                .text = runs::redacted(inner + culprit.value("subject", "") +
                                       (others == 0 ? "" : fmt::format(" (and {} more)", others)))};
  }
  const std::string why =
      report.value("message", join(report.value("notes", std::vector<std::string>()), {}, " "));
  // An error may be this machine's, such as a shallow clone.
  if (report.value("verdict", "") == "error") {
    fmt::print(stderr, "warning: {}\n", printable_lines(why));
    return std::nullopt;
  }
  return had_enough
             ? std::optional(Mark{.kind = "culprit",
                                  .text = runs::redacted(why.substr(0, why.find(" Its log is")))})
             : std::nullopt;
}

}  // namespace ulpgate::history
