// Applies the table of line formats.
#pragma once

#include <map>

#include "harness/runs/read/ranks.h"
#include "harness/runs/read/text/line_formats.h"
#include "harness/runs/run.h"

namespace ulpgate::runs {

class KnownLines {
 public:
  /// Tries only the row that fitted last, which is nearly always the one. These return whether the
  /// line is a known format's own, so that no other reader should see it.
  bool read_again(std::string_view line);
  bool read(std::string_view line);

  /// Whether a line that has no metric word may yet fit a row, because that row needs none.
  [[nodiscard]] bool may_fit_without_hint(std::string_view line) const;

  /// How many points the best format has.
  [[nodiscard]] std::size_t weight() const;
  /// Moves that format's series into `run`.
  void choose(Run& run);

 private:
  struct Reading {
    Run run;
    Curve clock;
    Curve grad_norm;  ///< of the steps that were taken; it starts at the first that is not finite
    NanKeeper nan_losses;
    NanKeeper nan_gradients;
    Step latest = 0;
    std::size_t weight = 0;  ///< lines that it has claimed

    /// Whether a step that was taken lacks its loss, or has a NaN gradient.
    void note_update(const LineFormat& row, std::string_view line, Step step, bool has_loss);
  };

  bool apply(const LineFormat& row, std::string_view line);
  void read_progress_bar(std::string_view line);
  void take_steps_from_bars(Run& run) const;

  static std::vector<std::string_view> markers_without_hint();

  std::vector<std::string_view> unhinted_markers_ = markers_without_hint();
  std::map<std::string_view, Reading> readings_;
  const LineFormat* last_row_ = nullptr;
  /// For lines without steps: the step that tqdm's bar shows just after each.
  std::vector<Step> bar_steps_;
  bool awaits_bar_ = false;
};

}  // namespace ulpgate::runs
