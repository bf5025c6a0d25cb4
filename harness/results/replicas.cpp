#include "harness/results/replicas.h"

#include <fmt/format.h>

#include <set>

#include "harness/results/json_values.h"

namespace ulpgate {

void compare_replicas(Report& report) {
  using json::Json;
  if (report.coverage.failed > 0) {
    return;  // any fault may part them
  }
  // By the hash of all the weights before an update, the first rank's case that has it.
  std::map<std::string, CaseRecord> firsts;
  std::set<std::string> modules;
  std::vector<CaseRecord> parted;
  for (const CaseRecord& record : report.cases) {
    if (!record.details || !record.details->contains("weights_before")) {
      continue;
    }
    const Json& own = *record.details;
    const Json& first =
        *firsts.try_emplace(own["weights_before"].dump(), record).first->second.details;
    const Json weights = own.value("weights_after", Json::array());
    const Json others = first.value("weights_after", Json::array());
    for (std::size_t place = 0; place < weights.size() && weights.size() == others.size();
         ++place) {
      const Json& weight = weights[place];
      const std::string module = weight.value("module", "");
      if (own.value("rank", 0) == first.value("rank", 0) || weight == others[place] ||
          !modules.insert(module).second) {
        continue;
      }
      const bool is_of_gradient =
          weight.value("gradient", "") != others[place].value("gradient", "");
      const std::string phase = is_of_gradient ? "backward" : "optimizer";
      CaseRecord& added = parted.emplace_back(
          CaseRecord{record.subject, fmt::format("{} {}", module, phase), Verdict::fail});
      added.message =
          fmt::format("ranks {} and {} had the same weights, and {} differs after the update{}",
                      first.value("rank", 0), own.value("rank", 0), weight.value("name", ""),
                      is_of_gradient ? ": its gradient was not all-reduced" : "");
      added.details = std::make_shared<Json>(Json{{"module", module},
                                                  {"phase", phase},
                                                  {"rank", own.value("rank", 0)},
                                                  {"level", "module"}});
    }
  }
  for (CaseRecord& record : parted) {
    report.add(std::move(record));
  }
}

}  // namespace ulpgate
