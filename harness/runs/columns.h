// Named series, from tables, JSON, TensorBoard or home-made lines, and the choice among them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/runs/run.h"

namespace ulpgate::runs {

enum class Role : std::uint8_t { none, step, epoch, loss, val_loss, time, throughput };

/// What a name says of its series.
struct Meaning {
  Role role = Role::none;
  /// 0 for the plainest name of its role, such as "train/loss", and more for "loss_epoch".
  int remoteness = 0;
  bool is_special = false;      ///< it has words that we do not know, as "moe_aux_loss" does
  double to_ms = 1000;          ///< for a time
  bool may_accumulate = false;  ///< a time that may run on from step to step
};

Meaning meaning_of(std::string_view name);

class Columns {
 public:
  struct Column {
    Meaning meaning;
    Curve curve{};
  };

  /// `series` is the user's choice of the loss: a name, a run's name, or a part of a name.
  explicit Columns(std::string series) : series_(std::move(series)) {}

  /// It lasts as long as this does.
  Column& operator[](std::string_view name);

  /// Starts the next record. Steps that start again in each epoch are made to count on.
  void begin(std::optional<Step> step, std::optional<double> epoch = {});
  /// Keeps a value of the current record, if its column may be wanted. Returns whether it may.
  bool add(Column& column, double value) const;

  /// Notes a record whose step or loss is there and cannot be read.
  void note_unreadable(std::int64_t line);

  /// How many points its best candidate has.
  [[nodiscard]] std::size_t weight() const;
  /// Moves the series into `run`. Throws an Error that lists the candidates if none clearly wins.
  void choose(Run& run);

 private:
  using Entries = std::map<std::string, Column, std::less<>>;
  using Candidates = std::vector<Entries::value_type*>;

  [[nodiscard]] Candidates with_role(Role role, std::optional<std::string_view> run_name = {});
  [[nodiscard]] Candidates loss_candidates();

  std::string series_;
  Entries columns_;
  Column ignored_;
  Step step_ = 0;
  Step offset_ = 0;
  double epoch_ = 0;
  std::int64_t unreadable_ = 0;
  std::int64_t first_unreadable_ = 0;
  bool started_ = false;
  bool has_steps_ = false;
};

/// The time of each step from a clock that runs on. It skips where the clock is reset.
Curve differences_of(const Curve& clock);

}  // namespace ulpgate::runs
