#include "harness/base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "harness/report/styled.h"
#include "harness/report/trace/report.h"

namespace ulpgate {
namespace {

using trace::Deviation;
using trace::Origin;

std::string share_text(double share) {
  return share < 1e-4 ? fmt::format("{:.1e}", share) : fmt::format("{:.3g}%", 100 * share);
}

std::string size_of(const Deviation& each) {
  if (each.distance.makes_nan) {
    return each.tensor + " has NaN in one run alone";
  }
  if (each.distance.whole == 0) {
    return each.tensor + " differs in a few last bits";
  }
  const double scale = each.distance.scale;
  if (each.origin == Origin::fault && std::abs(scale) < 1 &&
      each.distance.residue < std::abs(scale) / 2) {
    return fmt::format("{} is {:.4g} times what it was", each.tensor,
                       scale > 0 ? 1 / (1 - scale) : 1 + scale);
  }
  return fmt::format("{} differs by {}", each.tensor, share_text(each.distance.whole));
}

std::string set_up_text(const Deviation& each, const trace::Diff& diff) {
  const std::string place = place_of(each, diff);
  if (each.origin == Origin::seed) {
    return place + " draws other random numbers: the seed differs, or what drew from it before";
  }
  return fmt::format(
      "the runs {}: {}, in {}",
      each.origin == Origin::data ? "get different data" : "start from different weights",
      size_of(each), place);
}

}  // namespace

std::string headline(const trace::Diff& diff) {
  const std::string extent =
      counted(static_cast<std::int64_t>(diff.steps), "step") +
      (diff.processes > 1 ? fmt::format(" of {} processes", diff.processes) : "");
  std::set<std::string> modules;
  for (const Deviation& fault : diff.faults) {
    modules.insert(fault.module);
  }
  switch (diff.verdict) {
    case trace::Verdict::identical:
      return fmt::format("IDENTICAL  {} have the same bits, over {}.",
                         counted(diff.tensors, "tensor"), extent);
    case trace::Verdict::rounding:
      return fmt::format(
          "ROUNDING  the runs differ, but by no more than rounding explains, over {}.", extent);
    case trace::Verdict::fault:
      return fmt::format(
          "FAULT  {} more error than rounding explains, over {}.",
          counted(std::ssize(modules), "module") + (modules.size() == 1 ? " adds" : " add"),
          extent);
    case trace::Verdict::inconclusive:
      break;
  }
  return fmt::format("INCONCLUSIVE  no fault in {}, but {}.", extent,
                     diff.set_up.empty() ? "not all could be compared"
                                         : fmt::format("the runs differ in their {}",
                                                       name_of(diff.set_up.front().origin)));
}

std::string place_of(const Deviation& difference, const trace::Diff& diff) {
  std::string name = difference.module;
  if (name.empty()) {
    name = difference.class_name.empty() ? "the code outside the modules" : "the model";
  }
  return fmt::format("{}{}, {}, step {}{}", name,
                     difference.class_name.empty() || difference.class_name == "Parameter"
                         ? ""
                         : " (" + difference.class_name + ")",
                     name_of(difference.phase), difference.step,
                     diff.processes > 1 ? fmt::format(", rank {}", difference.rank) : "");
}

std::vector<TableRow> facts_of(const Deviation& difference) {
  std::string why =
      size_of(difference) + (difference.given == 0
                                 ? ", from equal inputs"
                                 : ", from inputs that differ by " + share_text(difference.given));
  if (difference.excess.ratio() > 1 && difference.excess.explained > 1e-8) {
    why += fmt::format(". Rounding explains {}{}", share_text(difference.excess.explained),
                       difference.excess.is_of_scale ? " of its size" : "");
  }
  std::vector<TableRow> facts = {{"why", why}};
  for (const std::string& cause : difference.causes) {
    facts.push_back({"likely", cause});
  }
  return facts;
}

std::vector<TableRow> remarks_of(const trace::Diff& diff) {
  std::vector<TableRow> remarks;
  if (diff.first) {
    remarks.push_back(
        {"first",
         fmt::format("{}: {} ({})", place_of(*diff.first, diff), size_of(*diff.first),
                     diff.first->origin == Origin::rounding && diff.first->excess.ratio() > 1
                         ? "not judged"
                         : name_of(diff.first->origin))});
  }
  for (const Deviation& each : diff.set_up) {
    remarks.push_back({std::string(name_of(each.origin)), set_up_text(each, diff)});
  }
  for (const std::string& text : diff.unchecked) {
    remarks.push_back({"unchecked", text});
  }
  for (const std::string& text : diff.notes) {
    remarks.push_back({"note", text});
  }
  return remarks;
}

std::string text_report(const trace::Diff& diff) {
  constexpr std::size_t max_faults = 8;
  std::string text = headline(diff) + "\n";
  for (const TableRow& remark : remarks_of(diff)) {
    text += detail(remark[0], remark[1]);
  }
  for (const Deviation& fault :
       std::span(diff.faults).first(std::min(diff.faults.size(), max_faults))) {
    text += "\n" + printable(place_of(fault, diff)) + "\n";
    for (const TableRow& fact : facts_of(fault)) {
      text += detail(fact[0], fact[1]);
    }
  }
  if (diff.faults.size() > max_faults) {
    text += fmt::format("\nand {} more, which --json and --html list\n",
                        diff.faults.size() - max_faults);
  }
  return printable_lines(text);
}

}  // namespace ulpgate
