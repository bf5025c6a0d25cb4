#include "harness/report/check/costs.h"

#include <fmt/format.h>

#include "harness/base/text.h"
#include "harness/report/table.h"
#include "harness/report/check/wording.h"

namespace ulpgate {
namespace {

std::string shape_text(const CaseResult& result) {
  return join(
      dimensions_of(*result.op),
      [&](const std::string& name) { return fmt::format("{}={}", name, result.sizes.at(name)); },
      ",");
}

std::string table(const std::string& title, const std::vector<TableRow>& rows) {
  return rows.size() < 2 ? ""
                         : "\n" + title + "\n" + join(lay_out(rows, "<<<<<>>>>>"), {}, "\n") + "\n";
}

}  // namespace

std::string benchmark_name(const CaseResult& result) {
  return fmt::format("{} {} {} {} {} {}", result.kernel, name_of(result.dtype), result.device,
                     result.arch, result.name, shape_text(result));
}

std::string duration(double seconds) {
  if (seconds < 1e-3) {
    return figure(seconds * 1e6) + " us";
  }
  return seconds < 1 ? figure(seconds * 1e3) + " ms" : figure(seconds) + " s";
}

std::string cost_table(const Results& results) {
  std::vector<TableRow> times = {
      {"kernel", "dtype", "arch", "case", "shape", "time", "95%", "launches", "GB/s", "TFLOP/s"}};
  std::vector<TableRow> counts = {{"kernel", "dtype", "arch", "case", "shape", "instructions",
                                   "loads", "bytes loaded", "stores", "bytes stored"}};
  const auto whole = [](std::uint64_t count) {
    return with_commas(static_cast<std::int64_t>(count));
  };
  for (const CaseResult& result : results.cases) {
    const Cost cost = result.cost.value_or(Cost());
    TableRow row = {result.kernel, std::string(name_of(result.dtype)), result.arch, result.name,
                    shape_text(result)};
    if (const std::optional<Timing>& timing = cost.timing) {
      row.insert(row.end(),
                 {duration(timing->seconds), fmt::format("+-{:.1f}%", 196 * timing->error),
                  whole(timing->samples), figure(cost.bytes / timing->seconds / 1e9),
                  cost.flops > 0 ? figure(cost.flops / timing->seconds / 1e12) : ""});
      times.push_back(row);
    } else if (const std::optional<ptx::Counts>& each = cost.counts) {
      row.insert(row.end(),
                 {whole(each->instructions), whole(each->loads), whole(each->bytes_loaded),
                  whole(each->stores), whole(each->bytes_stored)});
      counts.push_back(row);
    }
  }
  return table("Median times on the GPU, with a cold L2 cache:", times) +
         table("Counts from the simulator, which are not times:", counts);
}

}  // namespace ulpgate
