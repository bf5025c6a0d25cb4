// A Report as the JSON of docs/commands.md. It is written and read here, and nowhere else.
#pragma once

#include "harness/results/report.h"

namespace ulpgate {

std::string json_report(const Report& report);
nlohmann::ordered_json json_of(const CaseRecord& record);
nlohmann::ordered_json json_of(const Coverage& coverage);
/// The recipe that is followed, and the nearest.
void add_recipe_keys(nlohmann::ordered_json& object, const std::vector<RecipeMatch>& recipes);

/// Throws an Error that leaves the file's name to the caller.
Report read_report(const nlohmann::ordered_json& document);
Report parse_report(std::string_view text);

std::string json_error(const std::string& message);

}  // namespace ulpgate
