#pragma once

#include <nlohmann/json_fwd.hpp>

#include "harness/report/table.h"
#include "harness/trace/diff.h"

namespace ulpgate {

/// "FAULT  1 module adds more error than ...".
std::string headline(const trace::Diff& diff);
/// "blocks.1.attention (Attention), forward, step 0, rank 1".
std::string place_of(const trace::Deviation& difference, const trace::Diff& diff);
/// Each is a label and its text.
std::vector<TableRow> facts_of(const trace::Deviation& difference);
/// All that is said beside the faults, likewise.
std::vector<TableRow> remarks_of(const trace::Diff& diff);

std::string text_report(const trace::Diff& diff);
/// With its verdict.
nlohmann::ordered_json json_of(const trace::Diff& diff);
std::string json_report(const trace::Diff& diff);
std::string html_report(const trace::Diff& diff);

}  // namespace ulpgate
