// Logs that are JSON: whole documents, and JSON Lines.
#pragma once

#include "harness/runs/read/columns.h"

namespace ulpgate::runs {

inline constexpr std::size_t largest_json = std::size_t{256} << 20U;

/// Whether a file that starts so is one JSON document, and not lines of JSON or of text.
bool starts_json_document(std::string_view head);

/// Megatron's golden values, trainer_state.json, benchmarks' reports, or a list of records.
Run read_json_document(std::string_view text, const ReadOptions& options);

/// Returns whether the line is a JSON object with a value that may be wanted.
bool read_json_line(std::string_view line, std::int64_t number, Columns& columns);

}  // namespace ulpgate::runs
