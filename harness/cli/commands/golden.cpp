#include "harness/modes/golden/golden.h"

#include "harness/cli/present.h"
#include "harness/cli/shared_options.h"

namespace ulpgate::cli {
namespace {

int golden_main(const Arguments& arguments, const std::string& action) {
  const Project project = read_project(arguments);
  const Path folder = project.arguments.single("dir").value_or("goldens");
  const CheckRequest request = read_check_request(project);
  const bool covers_all_kernels = !arguments.has("kernel") && request.plan.ops.empty() &&
                                  request.plan.dtypes.empty() && request.plan.rule.recipe.empty();
  Results results = action == "record"
                        ? record_goldens(request, folder, project.known_failures,
                                         arguments.has("prune"), progress_on_stderr())
                        : verify_goldens(request, folder, covers_all_kernels, progress_on_stderr());
  results.report.command = "golden " + action;
  return present(std::move(results), project);
}

}  // namespace

Subcommand golden_command(const std::string& action) {
  const std::map<std::string, std::string> summaries = {
      {"record", "Keep the outputs of kernels that pass and repeat"},
      {"verify", "Say whether outputs are as recorded: bit for bit, or within --ulp N"},
      {"diff", "Show, case by case, how outputs moved and what else changed"}};
  Options own = {{"dir", "DIR", "where the goldens are (default: goldens)"}, device_option()};
  if (action == "record") {
    own.push_back({"prune", "", "drop the other cases from the files that these go into"});
  }
  return {"golden " + action,
          summaries.at(action),
          "",
          own + check_options(),
          "ulpgate golden " + action + " --arch sm_80,sm_90",
          [action](const Arguments& arguments) { return golden_main(arguments, action); }};
}

}  // namespace ulpgate::cli
