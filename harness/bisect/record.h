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

/// Puts the line `to` in place of the line `from`, which moves a pin.
struct Edit {
  std::string file;
  std::string from;
  std::string to;

  auto operator<=>(const Edit&) const = default;
};

/// One repository's part of a subject.
struct Checkout {
  std::string commit{};  ///< empty for one that is at the commit which the first one pins
  std::map<std::string, std::string> pins{};  ///< submodules to hold at other commits, by path
  std::vector<Edit> edits{};
  std::string reverted{};     ///< a commit to undo
  std::string reverted_in{};  ///< the path of its submodule, if it is in one

  auto operator<=>(const Checkout&) const = default;
};

/// A commit of each repository, a value or a config.
struct Subject {
  std::vector<Checkout> checkouts{};
  std::string value{};
  std::string config{};  ///< the file's text

  auto operator<=>(const Subject&) const = default;
};

enum class Status : std::uint8_t { ran, timed_out, not_built, not_checked_out };

/// Why a run was ended before its own end.
enum class Cut : std::uint8_t { none, at_step, at_nan, hung_at_nan };

/// So many in a row end a run, unless some run has recovered from one.
inline constexpr std::size_t lasting_nans = 3;

/// When a run is ended.
struct Cutoff {
  std::optional<runs::Step> last_step{};
  std::size_t nan_points = 0;  ///< so many losses in a row are not finite; 0 for never
  std::size_t min_points = 0;  ///< before which only a hang ends it at a NaN

  [[nodiscard]] bool is_set() const { return last_step || nan_points > 0; }
};

struct ProbeOptions {
  bool is_timed = false;
  Cutoff cutoff{};
  std::vector<std::string> benchmarks{};  ///< the only ones that matter, if any are named
};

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
  Cut cut = Cut::none;
  double build_seconds = 0;  ///< 0 if it needed no build

  [[nodiscard]] bool has_run() const { return status <= Status::timed_out; }
  /// A run that ends at its NaN has nothing more to show.
  [[nodiscard]] bool is_whole() const { return cut != Cut::at_step; }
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
  virtual bool measure(const std::vector<Subject>& subjects, const ProbeOptions& options) = 0;
  /// Whether it could run this now with no build.
  [[nodiscard]] virtual bool has_build(const Subject&) const { return false; }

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
