// Named series, from tables, JSON, TensorBoard, MLflow or home-made lines.
#pragma once

#include <map>
#include <span>

#include "harness/runs/read/ranks.h"
#include "harness/runs/run.h"

namespace ulpgate::runs {

class Columns {
 public:
  struct Column {
    Meaning meaning;
    std::string_view name{};
    Curve curve{};
    NanKeeper nans{};
    Curve blanks{};                ///< the steps of records that should have had a value
    std::uint64_t bit = 0;         ///< stands for it in a set of columns; several may share one
    std::uint64_t companions = 0;  ///< the columns of the last record that had a value
  };
  /// A row's, or a JSON object's. With neither a number nor a text it is blank.
  struct Cell {
    Column* column = nullptr;
    std::optional<double> number{};
    std::string_view text{};
  };

  explicit Columns(ReadOptions options) : options_(std::move(options)) {}

  /// It lasts as long as this does.
  Column& operator[](std::string_view name);
  /// With what the user has said of it.
  [[nodiscard]] Meaning meaning(std::string_view name) const;

  /// Starts the next record. Steps that start again in each epoch are made to count on. `source`
  /// is its line, and must last until the record ends.
  void begin(std::optional<Step> step, std::optional<double> epoch = {},
             std::string_view source = {});
  /// Keeps a value of the current record, if its column is a measurement.
  void add(Column& column, double value);
  /// A whole record, in which a key may name the value and a split may mark it as validation.
  /// Returns whether it has a measurement.
  bool add_record(std::span<const Cell> cells, std::optional<Step> step,
                  std::optional<double> epoch);
  /// Notes a record whose loss is there and cannot be read.
  void note_unreadable(std::int64_t line);

  [[nodiscard]] bool has_loss() const { return has_loss_; }
  [[nodiscard]] bool has_values_of(std::string_view name) const {
    const auto found = columns_.find(name);
    return found != columns_.end() && !found->second.curve.empty();
  }
  /// How many points its best candidate has.
  [[nodiscard]] std::size_t weight() const { return weight_; }
  /// Moves the series into `run`. Throws an Error that lists the candidates if no loss clearly
  /// wins.
  void choose(Run& run);

 private:
  using Candidates = std::vector<Column*>;
  Column& renamed(const Cell& cell, const std::map<Role, std::string>& labels);
  [[nodiscard]] Candidates with_role(Role role, std::optional<std::string_view> run_name = {});
  [[nodiscard]] Candidates loss_candidates();
  void choose_speeds(Run& run, std::optional<std::string_view> run_name);

  ReadOptions options_;
  std::map<std::string, Column, std::less<>> columns_;
  Column ignored_;
  std::string_view source_;
  std::size_t weight_ = 0;
  Step step_ = 0;
  Step offset_ = 0;
  double epoch_ = 0;
  std::int64_t unreadable_ = 0;
  std::int64_t first_unreadable_ = 0;
  bool started_ = false;
  bool has_loss_ = false;
  bool has_steps_ = false;
};

}  // namespace ulpgate::runs
