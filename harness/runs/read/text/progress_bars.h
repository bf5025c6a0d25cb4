// Progress bars, which are drawn many times over: tqdm's, rich's and Keras's.
#pragma once

#include "harness/runs/read/text/plain_lines.h"

namespace ulpgate::runs {

/// One drawing of tqdm's or rich's.
struct Bar {
  std::string_view title;
  Step done = 0;
  Step total = 0;                ///< 0 if it is not known
  std::optional<double> rate{};  ///< in steps a second
  std::string_view rest{};       ///< which may hold metrics
};

std::optional<Bar> bar_in(std::string_view line);

class ProgressBars {
 public:
  explicit ProgressBars(const ReadOptions& options) : fields_(options), columns_(options) {}

  /// Returns whether the line is a bar.
  bool read(std::string_view line);

  /// Of the bars that show a loss.
  [[nodiscard]] Columns& columns() { return columns_; }
  [[nodiscard]] const char* format() const { return epoch_ > 0 ? "keras" : "progress_bar"; }
  [[nodiscard]] double time_resolution_ms() const { return time_resolution_ms_; }
  /// The rates of the shortest bar that shows no loss, and is long enough to have counted `step`.
  [[nodiscard]] Curve rates_up_to(Step step) const;

 private:
  bool read_keras(std::string_view line);
  void read_metrics(const Bar& bar);

  PlainLines fields_;
  Columns columns_;
  std::map<Step, Curve> rates_;  ///< by the bar's total

  Bar last_;  ///< its numbers
  std::optional<double> last_epoch_;
  Step offset_ = 0;                      ///< the steps of earlier epochs
  std::map<std::string, double> shown_;  ///< validation losses, which stay on the bar

  // Of Keras.
  Step epoch_ = 0;
  Step epoch_offset_ = 0;  ///< the epochs of earlier fits
  Step epoch_length_ = 0;
  bool has_epoch_ended_ = false;
  double time_resolution_ms_ = 0;
};

}  // namespace ulpgate::runs
