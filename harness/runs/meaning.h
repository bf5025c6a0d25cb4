// What the name of a series says of it. Every format asks here.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace ulpgate::runs {

enum class Role : std::uint8_t {
  none,
  // These place a record.
  step,
  epoch,
  rank,
  split,  ///< says whether the record is of training or of validation
  key,    ///< names the series of the record's `value`
  run,    ///< of several in one table of keys
  // These are measurements.
  loss,
  val_loss,
  grad_norm,
  loss_scale,
  time,   ///< of a step
  clock,  ///< a time that runs on from step to step
  throughput,
};

constexpr bool is_measurement(Role role) {
  return role >= Role::loss;
}

struct Meaning {
  Role role = Role::none;
  /// 0 for the plainest name of its role, such as "train/loss", and more for "loss_epoch".
  int remoteness = 0;
  bool is_special = false;  ///< it has words that we do not know, as "moe_aux_loss" does
  double to_ms = 1000;      ///< for a time or a clock
  bool is_unsure = false;   ///< only its values can tell a time from a clock
  bool is_part = false;     ///< the time of a part of a step, such as its backward pass
  bool is_value = false;    ///< the column "value", which a `key` may name
};

Meaning meaning_of(std::string_view name);
/// A role as the user names it. Throws an Error that lists them if there is none such.
Role role_named(std::string_view name);

/// Such as "val" and "Evaluation".
bool names_validation(std::string_view text);
/// Of a unit such as "us" or "seconds".
std::optional<double> ms_in(std::string_view unit);
/// In ms, of a text such as "250ms", "1 min 3.5 s" or "0:01:03".
std::optional<double> duration_in(std::string_view text);

/// The same in a series' own unit, if that series is a time or a clock.
std::optional<double> time_in(std::string_view text, const Meaning& meaning);

/// W&B writes "run - metric".
std::pair<std::string_view, std::string_view> run_and_metric(std::string_view name);

}  // namespace ulpgate::runs
