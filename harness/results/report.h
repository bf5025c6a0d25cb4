// The one record of a check. Text, JUnit, Markdown, `merge` and the history are all made from it.
#pragma once

#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>

#include "harness/results/coverage.h"
#include "harness/results/figures.h"

namespace ulpgate {

/// JSON keys that are passed on as they are, since nothing here computes with them.
using Details = std::shared_ptr<const nlohmann::ordered_json>;

/// What one row of a summary is about. A judged file may not say its kernel, device or arch.
struct Subject {
  std::string kernel;
  std::string op;
  std::string dtype;
  std::string device;
  std::string arch;

  auto operator<=>(const Subject&) const = default;
};

struct CaseRecord {
  Subject subject;
  std::string name;
  Verdict verdict = Verdict::inconclusive;
  Figures figures{};
  std::string message{};        ///< why it did not pass, or what a pass could not have seen
  std::string file{};           ///< that the inputs came from
  std::string source{};         ///< the value of --kernel that finds the kernel again
  std::string replay{};         ///< a shell command
  std::string known_failure{};  ///< the user's reason for letting it fail
  Details details{};

  [[nodiscard]] bool is_wrong() const { return verdict != Verdict::pass && known_failure.empty(); }
};

/// From `bench`: a time on a GPU, or else counts from the simulator.
struct BenchmarkRecord {
  Subject subject;
  std::string name;  ///< which tells it from all others, here and in other reports
  std::string case_name;
  std::map<std::string, std::int64_t> shape;
  std::string source;
  double seconds = 0;
  double error = 0;  ///< the relative standard error
  std::int64_t samples = 0;
  double bytes_per_second = 0;
  double flops_per_second = 0;
  std::map<std::string, std::int64_t> counts{};
};

/// One of the parts into which CI jobs split the work.
struct Shard {
  std::size_t number = 1;
  std::size_t count = 1;
  std::string plan{};  ///< a hash, which is the same for all the shards of one check
};

/// A kernel's cases that may fail: those that match the fields which are not empty.
struct KnownFailure {
  std::string kernel;
  std::string dtype;
  std::string arch;
  std::string name;
  std::string reason;
  std::int64_t cases = 0;  ///< that it matched
  std::int64_t failures = 0;
};

/// A kind of fault that no case could have exposed.
struct Untested {
  std::string kernel;
  std::string kind;
  std::string detail;

  auto operator<=>(const Untested&) const = default;
};

struct DeviceRecord {
  std::string device;
  std::string arch;
  std::string gpu;

  auto operator<=>(const DeviceRecord&) const = default;
};

struct RuleRecord {
  std::optional<double> ulp{};
  std::string recipe{};
  std::string text{};

  bool operator==(const RuleRecord&) const = default;
};

struct Report {
  std::string command = "check";
  RuleRecord rule;
  Shard shard;
  std::vector<DeviceRecord> devices;  ///< none if it judged files
  std::vector<CaseRecord> cases;
  std::vector<BenchmarkRecord> benchmarks;
  Coverage coverage;
  std::vector<std::string> notes;
  std::vector<Untested> untested;
  std::vector<KnownFailure> known_failures;

  [[nodiscard]] Verdict verdict() const { return verdict_of(coverage); }
  /// Counts it in the coverage too.
  void add(CaseRecord record);
  /// Once, however often it is given.
  void note(const std::string& text);
  /// Something that was expected, and has no case here.
  void leave_unchecked(const Omission& omission);
};

struct SummaryRow {
  std::vector<std::size_t> cases;  ///< their places in the report
  Verdict verdict = Verdict::pass;
  Figures figures;
  bool is_excused = true;  ///< every case that does not pass is a known failure
};

/// A row for each subject, or else for each case. Judged files always have one each.
std::vector<SummaryRow> summarise(const Report& report, bool by_case = false);

}  // namespace ulpgate
