// What `check` and `judge` find.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/device/device.h"
#include "harness/device/timing.h"
#include "harness/results/coverage.h"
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

/// A kind of fault that no case could have exposed.
struct Untested {
  std::string kernel;
  std::string kind;
  std::string detail;
};

/// What goldens need of a case.
struct Kept {
  Tensor out;
  Array reference;
  std::string identity;  ///< of its job
  std::string inputs_hash;
  std::string toolchain;
  std::string ptx_hash;
  std::string gpu;
};

/// An output beside its golden.
struct Movement {
  std::string state;  ///< same, moved, missing, inputs_changed, recorded or refused
  Path file{};
  Index elements = 0;  ///< whose bits differ
  Index toward_fp64 = 0;
  Index away_from_fp64 = 0;
  /// What else is not as it was, by its name: the old value, and the new one.
  std::map<std::string, std::pair<std::string, std::string>> changes{};
};

/// From `bench`: a time on a GPU, or counts on the simulator.
struct Cost {
  std::optional<Timing> timing;
  std::optional<ptx::Counts> counts;
  double bytes = 0;  ///< of the inputs and the output
  double flops = 0;
};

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
  Path file;           ///< that the inputs came from, if they did
  std::string inputs;  ///< of a function that is no built-in op, and so has no named sizes
  std::string output = "out";

  std::optional<Judgement> judgement;        ///< absent if the kernel gave no output
  std::map<std::string, Judgement> outputs;  ///< of a backward case; `output` decides it
  std::string failure;                       ///< why it gave none
  Path saved;                                ///< the file that replays a failure
  Sizes saved_sizes;                         ///< to which it was shrunk
  Command replay;                            ///< the arguments to ulpgate that do so
  /// On a GPU, when the simulator ran the same arch: the elements and bits in which they differ.
  std::optional<Difference> from_simulator;

  std::string source;  ///< the value of --kernel that finds the kernel again
  std::string target;  ///< that its code was built for, such as sm_90a
  std::vector<Objection> objections;
  std::map<Property, bool> properties;  ///< those that were tested
  std::string known_failure;            ///< the project's reason for letting it fail
  std::optional<Kept> kept;
  std::optional<Movement> movement;
  std::optional<Cost> cost;

  [[nodiscard]] Verdict verdict() const;
  void take(const Judgements& judged);
};

/// One of the parts into which CI jobs split the work.
struct Shard {
  std::size_t number = 1;
  std::size_t count = 1;
};

/// Of a kernel, in the cases that match the other fields that are not empty.
struct KnownFailure {
  std::string kernel;
  std::string dtype;
  std::string arch;
  std::string name;
  std::string reason;
  Index cases = 0;  ///< that it matched
  Index failures = 0;
};

struct Results {
  std::string command = "check";
  std::string golden_rule;  ///< in words, if goldens were verified
  Shard shard;
  std::string plan_hash;  ///< the same for all the shards of one plan
  std::vector<KnownFailure> known_failures;
  Rule rule;
  std::vector<Target> targets;
  std::vector<CaseResult> cases;
  std::vector<std::string> notes;
  std::vector<Untested> untested;
  std::vector<Omission> not_run;  ///< what was expected, and has no case here
  bool at_given_shape = false;
  bool is_from_python = false;  ///< so options are worded as keywords

  std::vector<Omission> left_out;  ///< kernels that were named, and that the options rule out

  /// A known failure is excused.
  [[nodiscard]] Coverage coverage() const;
  [[nodiscard]] Verdict verdict() const { return verdict_of(coverage()); }
};

/// Marks the cases that the project has a reason to let fail.
void excuse(Results& results, std::vector<KnownFailure> known);

/// A result with all that the problem and the rule say.
CaseResult start_result(const Problem& problem, const Rule& rule);

/// The flags that give this rule for `op`.
Command rule_flags(const Rule& rule, const Op& op);

}  // namespace ulpgate
