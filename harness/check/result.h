// What `check` and `judge` find.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/device/device.h"
#include "harness/verdict/judgement.h"
#include "harness/verdict/problem.h"

namespace ulpgate {

/// One kernel on one case, dtype and arch, or one judged file.
struct CaseResult {
  // Of a judged file, these three are empty unless its metadata gives them.
  std::string kernel;
  std::string device;
  std::string arch;

  const Op* op = nullptr;
  Format dtype = Format::fp32;
  std::string name;
  Sizes sizes;
  Attributes attributes;
  Points contract;
  Path file;  ///< that the inputs came from, if they did

  std::optional<Judgement> judgement;  ///< absent if the kernel gave no output
  std::string failure;                 ///< why it gave none
  Path saved;                          ///< the file that replays a failure
  Command replay;                      ///< the arguments to ulpgate that do so
  /// On a GPU, when the simulator ran the same arch: the elements and bits in which they differ.
  std::optional<Difference> from_simulator;

  [[nodiscard]] Verdict verdict() const { return judgement ? judgement->verdict : Verdict::fail; }
};

struct Results {
  Rule rule;
  std::vector<Target> targets;
  std::vector<CaseResult> cases;
  std::vector<std::string> notes;
  bool at_given_shape = false;

  /// Checking nothing is no pass.
  [[nodiscard]] Verdict verdict() const;
};

/// A result with all that the problem and the rule say.
CaseResult start_result(const Problem& problem, const Rule& rule);

/// The flags that give this rule for `op`.
Command rule_flags(const Rule& rule, const Op& op);

}  // namespace ulpgate
