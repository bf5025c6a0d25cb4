// What a check finds, stage by stage.
#pragma once

#include "harness/base/process.h"
#include "harness/results/report.h"
#include "harness/verdict/output_judges.h"

namespace ulpgate {

/// A reason beyond the rule for which a case does not pass.
struct Objection {
  Verdict verdict = Verdict::fail;
  std::string message;
};

/// What is reported of every kernel, and can be required of it.
enum class Property : std::uint8_t {
  deterministic,
  batch_invariant,
  propagates_nan,  ///< a NaN or an infinity in an input reaches the output
  backward_twice,  ///< a second backward pass over one graph is right, or raises
};
inline constexpr std::array all_properties = {Property::deterministic, Property::batch_invariant,
                                              Property::propagates_nan, Property::backward_twice};

/// Whether a sentence can say that a kernel is, or is not, the property's name.
constexpr bool is_adjective(Property property) {
  return property == Property::deterministic || property == Property::batch_invariant;
}

constexpr std::string_view name_of(Property property) {
  constexpr std::array<std::string_view, all_properties.size()> names = {
      "deterministic", "batch-invariant", "propagates-nan", "backward-twice"};
  return names.at(static_cast<std::size_t>(property));
}

/// Throws an Error that lists them.
Property property_named(std::string given);

/// What the plan says: one kernel on one case, dtype and arch, or one judged file.
struct PlannedCase {
  // Of a judged file, these three are empty unless its metadata gives them.
  std::string kernel;
  std::string device;
  std::string arch;

  const Op* op = nullptr;
  Format dtype = Format::fp32;
  std::string name;
  std::size_t job = 0;  ///< its place in the plan
  Sizes sizes;
  Attributes attributes;
  Points contract;
  Path file;           ///< that the inputs came from, if they did
  std::string inputs;  ///< of a function that is no built-in op, and so has no named sizes
  std::string source;  ///< the value of --kernel that finds the kernel again
  std::string target;  ///< that its code was built for, such as sm_90a
};

/// What the Checker finds.
struct Findings {
  std::string output = "out";
  std::optional<Judgement> judgement;        ///< absent if the kernel gave no output
  std::map<std::string, Judgement> outputs;  ///< if it has several; `output` decides the verdict
  std::string failure;                       ///< why it gave none
  std::vector<Objection> objections;
  std::map<Property, bool> properties;  ///< those that were tested

  [[nodiscard]] Verdict verdict() const;
  void take(const Judgements& judged);
};

/// A failure in a file.
struct SavedFailure {
  Path file;
  Sizes sizes;            ///< to which it was shrunk
  bool is_first = false;  ///< of the failures that are like it, of which only that one is shrunk
  Command replay;         ///< the arguments with which ulpgate shows it again
};

/// What a mode, such as `golden`, adds to a case's report.
struct Annotation {
  std::vector<std::pair<std::string, std::string>> lines;  ///< under a failure: a label and a text
  Details details;
  Figures figures;  ///< `moved` and `from_simulator`
};

// NOLINTNEXTLINE(misc-multiple-inheritance): both are plain data
struct CaseResult : PlannedCase, Findings {
  SavedFailure saved;
  Annotation annotation;
  std::string known_failure;  ///< the project's reason for letting it fail

  [[nodiscard]] Subject subject() const {
    return {kernel, op->name, std::string(name_of(dtype)), device, arch};
  }
};

struct Results {
  Report report;  ///< without its cases, which report_of words
  Rule rule;
  std::vector<CaseResult> cases;
  bool at_given_shape = false;
  bool is_from_python = false;  ///< so options are worded as keywords
};

/// Marks the cases that the project has a reason to let fail.
void excuse(Results& results, std::vector<KnownFailure> known);

/// A result with all that the problem and the rule say.
CaseResult start_result(const Problem& problem, const Rule& rule);

/// The flags that give this rule for `op`.
Command rule_flags(const Rule& rule, const Op& op);

}  // namespace ulpgate
