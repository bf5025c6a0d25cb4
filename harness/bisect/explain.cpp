#include "harness/bisect/explain.h"

#include <fmt/format.h>

#include "harness/base/error.h"
#include "harness/base/text.h"

namespace ulpgate::bisect {
namespace {

namespace fs = std::filesystem;

Path trace_of(const Subject& subject, ProbeRunner& prober, const Path& journal) {
  const Path probe = journal / traces_folder / key_of(subject);
  const Path folder = probe / "trace";
  if (!fs::exists(probe / result_file) || !fs::exists(folder) || fs::is_empty(folder)) {
    fs::remove_all(probe);
    fs::create_directories(probe);
    const Path program = installation_root() / "bin/ulpgate";
    prober.run_within(subject, probe,
                      fmt::format("{} trace record --out {} --", shell_quoted(program.string()),
                                  shell_quoted(folder.string())));
  }
  if (!fs::exists(probe / result_file) || !fs::exists(folder)) {
    throw Error("its run under the recorder did not finish. See " + probe.string());
  }
  return folder;
}

}  // namespace

void explain(Result& result, ProbeRunner& prober, const Path& journal) {
  for (Culprit& culprit : result.culprits) {
    try {
      if (!culprit.parent) {
        throw Error("it has no parent");
      }
      const Path before = trace_of(*culprit.parent, prober, journal);
      const Path after = trace_of(culprit.subject, prober, journal);
      culprit.explanation =
          result.seeks_fix ? trace::diff(after, before) : trace::diff(before, after);
    } catch (const Error& error) {
      result.notes.push_back(
          fmt::format("{:.12} is not explained: {}", culprit.label.id, error.what()));
    }
  }
}

}  // namespace ulpgate::bisect
