#include "harness/report/commands/simulate.h"

#include <fmt/format.h>

#include "harness/base/text.h"

namespace ulpgate {
namespace {

std::string_view remedy_for(std::string_view check) {
  if (check == "endless loop") {
    return "if it is only slow, raise --instruction-limit. It cannot wait for the host or for a "
           "later launch here";
  }
  if (check == "race") {
    return "if the race is intended, pass --skip-check race";
  }
  if (check == "uninitialised") {
    return "if the program never uses that value, pass --skip-check uninitialised";
  }
  return check == "unchecked launch"
             ? "the kernel never ran, and the program did not call cudaGetLastError"
             : "";
}

std::string described(const sim::Simulation::Finding& finding) {
  std::string text = detail("finding", finding.text);
  if (const std::string_view remedy = remedy_for(finding.check); !remedy.empty()) {
    text += detail("hint", std::string(remedy));
  }
  if (finding.text.find("PTX line") != std::string::npos) {
    text += detail("hint", "build with -lineinfo to see the line of your source");
  }
  return text;
}

}  // namespace

std::string text_report(const sim::Simulation& simulation, const std::string& program,
                        const ptx::Arch& arch, const TextStyle& style) {
  std::string text;
  for (const std::string& note : simulation.notes) {
    text += printable("note: " + note) + "\n";
  }
  if (simulation.ending.signal != 0) {
    text += printable(fmt::format("note: {} {}", program, describe(simulation.ending))) + "\n";
  }
  for (const std::string& lack : simulation.lacks) {
    text += printable("error: " + lack) + "\n";
  }
  for (const sim::Simulation::Finding& finding : simulation.findings) {
    const std::string line = fmt::format("{}  {}  sim {}  {}", heading(Verdict::fail), program,
                                         arch.name(), finding.check);
    text += painted(line, Verdict::fail, style) + described(finding);
  }
  return text;
}

}  // namespace ulpgate
