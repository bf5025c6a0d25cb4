// How series and alerts are named. All of it is plain text.
#pragma once

#include "harness/history/alerts.h"

namespace ulpgate::dashboard {

/// "sm_90 (simulated)".
std::string place_of(const history::Key& key);
/// Its log or its test report, without the benchmark or the test.
std::string job_of(const history::Key& key);
/// "final loss".
std::string measure_of(const history::Key& key);
std::string title_of(const history::Key& key);
std::string value_text(const history::Key& key, double value);

/// Such as "+10.2%" or "Fails", and then what that is of.
std::pair<std::string, std::string> headline_of(const history::Alert& alert);
/// What one series did: "210 ms to 231 ms (+10%)", or how it failed.
std::string change_text(const history::Alert::Member& member);
/// "1a2b3c4..5d6e7f8". Empty if it has no such range.
std::string range_of(const history::Alert& alert);
/// What the nightly bisection found. Empty if there was none.
std::string culprit_text(const history::Alert& alert);

std::string_view name_of(history::AlertKind kind);
std::string_view name_of(history::AlertState state);

}  // namespace ulpgate::dashboard
