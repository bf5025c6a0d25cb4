#include "harness/report/trace/report.h"
#include "harness/results/json_values.h"

namespace ulpgate {
namespace {

using json::Json;

Json json_of(const trace::Deviation& each) {
  return {{"module", each.module},
          {"phase", name_of(each.phase)},
          {"step", each.step},
          {"rank", each.rank},
          {"class", json::text_or_null(each.class_name)},
          {"kind", name_of(each.origin)},
          {"tensor", each.tensor},
          {"difference", json::number(each.distance.whole)},
          {"typical", json::number(each.distance.typical)},
          {"scale", json::number(each.distance.scale)},
          {"inputs_difference", json::number(each.given)},
          {"error", json::number(each.excess.error)},
          {"explained", json::number(each.excess.explained)},
          {"likely", each.causes}};
}

Json json_of(const std::vector<trace::Deviation>& differences) {
  Json list = Json::array();
  for (const trace::Deviation& each : differences) {
    list.push_back(json_of(each));
  }
  return list;
}

}  // namespace

Json json_of(const trace::Diff& diff) {
  return {{"verdict", name_of(diff.verdict)},
          {"message", headline(diff)},
          {"first_difference", diff.first ? json_of(*diff.first) : Json()},
          {"faults", json_of(diff.faults)},
          {"set_up", json_of(diff.set_up)},
          {"not_checked", diff.unchecked},
          {"notes", diff.notes},
          {"steps", diff.steps},
          {"tensors", diff.tensors},
          {"good", diff.good.string()},
          {"bad", diff.bad.string()},
          {"by_depth", json_of(diff.by_depth)}};
}

std::string json_report(const trace::Diff& diff) {
  return json::finish(name_of(diff.verdict), json_of(diff));
}

}  // namespace ulpgate
