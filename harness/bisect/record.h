// What is run, what came of it, and the place where runs are made.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "harness/base/process.h"
#include "harness/runs/run.h"

namespace ulpgate::bisect {

/// A commit, a value or a config.
struct Subject {
  std::string commit{};
  std::map<std::string, std::string> pins{};  ///< submodules to hold at other commits, by path
  std::string value{};
  std::string config{};  ///< the file's text

  auto operator<=>(const Subject&) const = default;
};

enum class Status : std::uint8_t { ran, timed_out, not_built, not_checked_out };

struct Record {
  Subject subject{};
  Status status = Status::ran;
  Ending ending{};
  double seconds = 0;
  std::string machine{};
  int invocation = 0;
  bool had_company = false;  ///< other probes may have been on its machine
  Path folder{};             ///< with its logs
  std::string remark{};      ///< such as a patch that did not apply
  std::string last_words{};  ///< of the build or the run, if it failed
  /// Its curves, its crash and its other lines. Whatever the log lacks is empty.
  runs::Run run{};
  std::string unread{};  ///< why the log gave no metric

  [[nodiscard]] bool has_run() const { return status <= Status::timed_out; }
};

class Prober {
 public:
  Prober() = default;
  Prober(const Prober&) = delete;
  Prober& operator=(const Prober&) = delete;
  virtual ~Prober() = default;

  /// In the order in which they were started. A record never moves.
  [[nodiscard]] virtual const std::deque<Record>& records() const = 0;
  /// How many probes it makes at once.
  [[nodiscard]] virtual std::size_t width(bool is_timed) const = 0;
  /// Adds a record for each subject. Returns false if it was interrupted before it had them all.
  virtual bool measure(const std::vector<Subject>& subjects, bool is_timed) = 0;

  /// How often the command has run.
  [[nodiscard]] std::size_t runs() const {
    std::size_t count = 0;
    for (const Record& record : records()) {
      count += record.has_run() ? 1 : 0;
    }
    return count;
  }
};

}  // namespace ulpgate::bisect
