// Home-made lines such as "step 10 loss 2.31", and lines that the user describes with a pattern.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "harness/runs/read/columns.h"
#include "harness/runs/read/text/line_template.h"

namespace re2 {
class RE2;
}

namespace ulpgate::runs {

class PlainLines {
 public:
  explicit PlainLines(const ReadOptions& options) : stepped_(options), unstepped_(options) {}

  struct Field {
    std::string name;
    double value = 0;
    std::size_t place = 0;  ///< of the number, in its line
    Columns::Column* column = nullptr;
    double scale = 1;  ///< from the unit in the line to that of the column
    double total = 0;  ///< of a count with no name, as in "[10/500]"
  };
  /// The labelled numbers of a text that have a role. They last until the next call.
  const std::vector<Field>& fields_in(std::string_view line);

  /// Returns whether the line reports a step.
  bool read(std::string_view line);
  /// The same, but only for a line that is like one of the last few that did.
  bool read_again(std::string_view line);
  /// Whether the line goes on with the step that an earlier one named, as an indented one does.
  [[nodiscard]] bool continues_step(std::string_view line) const {
    return heading_ && (line.starts_with("  ") || line.starts_with('\t'));
  }

  /// The step that a line names, if it does.
  std::optional<Step> step_in(std::string_view line);
  std::optional<double> epoch_in(std::string_view line) {
    return counter(fields_in(line), Role::epoch);
  }

  /// Lines that name their step count for more than those that do not.
  [[nodiscard]] Columns& columns() {
    return (stepped_.weight() > 1 && stepped_.has_loss()) || unstepped_.weight() < 2 ? stepped_
                                                                                     : unstepped_;
  }

 private:
  /// A kind of line, and those of its fields that have a role.
  struct Form {
    LineTemplate line_template;
    std::vector<Field> fields;
  };

  void mark_validation(std::string_view line);
  void keep_field(std::string_view label, std::string_view unit, double value, std::size_t place,
                  double total);
  static std::optional<double> counter(std::span<const Field> fields, Role role);
  /// Counts of batches start again in each epoch, and validation has its own.
  void place_by_batch(std::span<const Field> fields, bool is_training, std::optional<Step>& step,
                      std::optional<double>& epoch);
  void add_all(std::span<const Field> fields, Columns& columns);
  bool record(std::span<const Field> fields, std::string_view line);

  Columns stepped_;
  Columns unstepped_;
  std::vector<Field> fields_;  ///< of the current line, that have a role
  std::array<Form, 4> forms_;
  std::size_t next_form_ = 0;
  std::vector<double> values_;
  std::optional<Step> heading_;  ///< the step that the last line which is not indented names
  Step last_batch_ = 0;
  Step batch_stride_ = 1;
  double epochs_ = 0;       ///< as counted, where no line names them
  bool has_steps_ = false;  ///< until then, epochs stand in for them
};

/// A regular expression whose one group is a value, or whose two are the step and the value.
class PatternLines {
 public:
  /// `flag` names it in errors. An empty pattern reads nothing.
  PatternLines(const std::string& pattern, std::string flag);

  bool read(std::string_view line, PlainLines& plain);
  /// Puts what it has read in place of `curve`. Throws an Error if the pattern matched no line.
  void replace(Curve& curve);
  [[nodiscard]] bool is_given() const { return pattern_ != nullptr; }
  [[nodiscard]] bool counts_lines() const { return counts_lines_; }

 private:
  std::shared_ptr<re2::RE2> pattern_;
  std::string flag_;
  Curve curve_;
  Step count_ = 0;
  bool counts_lines_ = false;
};

}  // namespace ulpgate::runs
