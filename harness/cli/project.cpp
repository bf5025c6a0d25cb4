#include "harness/cli/project.h"

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <set>

#include "harness/base/error.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"

namespace ulpgate::cli {
namespace {

using Names = std::vector<std::string>;

constexpr const char* usual_name = "ulpgate.yaml";

Error error_at(const YAML::Node& node, const std::string& message) {
  return Error{fmt::format("line {}: {}", node.Mark().line + 1, message)};
}

/// A misspelt key must not pass for one that was left out.
void require_keys(const YAML::Node& node, const Names& known) {
  if (!node.IsMap()) {
    throw error_at(node, "this must be a mapping, with keys among " + join(known));
  }
  std::set<std::string> seen;
  for (const auto& entry : node) {
    const std::string key = entry.first.Scalar();
    if (std::ranges::count(known, key) == 0 || !seen.insert(key).second) {
      throw error_at(
          entry.first,
          fmt::format("the key '{}' is unknown or repeated. The keys are {}.", key, join(known)));
    }
  }
}

std::vector<YAML::Node> items_of(const YAML::Node& node) {
  if (!node || node.IsNull()) {
    return {};
  }
  return node.IsSequence() ? std::vector<YAML::Node>(node.begin(), node.end()) : std::vector{node};
}

Names texts_of(const YAML::Node& node) {
  Names texts;
  for (const YAML::Node& item : items_of(node)) {
    if (!item.IsScalar()) {
      throw error_at(item, "this must be a name, or a list of names");
    }
    texts.push_back(item.Scalar());
  }
  return texts;
}

std::string text_of(const YAML::Node& entry, const char* key, bool is_needed) {
  const Names texts = texts_of(entry[key]);
  if (texts.size() > 1 || (is_needed && (texts.empty() || texts.front().empty()))) {
    throw error_at(entry, fmt::format("this entry needs one '{}'", key));
  }
  return texts.empty() ? "" : texts.front();
}

void read_choices(const YAML::Node& root, Project& project) {
  require_keys(root, {"kernels", "ops", "dtypes", "archs", "device", "goldens", "require",
                      "nvcc_flags", "contracts", "known_failures"});
  Arguments::Values defaults;
  for (const auto& [key, flag] : std::map<std::string, std::string>{{"kernels", "kernel"},
                                                                    {"ops", "op"},
                                                                    {"dtypes", "dtype"},
                                                                    {"archs", "arch"},
                                                                    {"device", "device"},
                                                                    {"require", "require"},
                                                                    {"nvcc_flags", "nvcc-flag"},
                                                                    {"goldens", "dir"}}) {
    // Without it the default would run, which for kernels is ulpgate's own.
    const bool chooses = key == "kernels" || key == "ops" || key == "dtypes" || key == "archs";
    if (chooses && root[key] && texts_of(root[key]).empty() && !project.arguments.has(flag)) {
      throw Error(fmt::format(
          "'{}' is empty, so nothing would be checked. List some, or remove the key.", key));
    }
    for (const std::string& text : texts_of(root[key])) {
      const bool is_path =
          key == "goldens" || (key == "kernels" && text.find_first_of("./") != std::string::npos);
      defaults[flag].push_back(is_path ? (project.file.parent_path() / text).string() : text);
    }
  }
  project.arguments.fill_in(defaults);
  for (const YAML::Node& entry : items_of(root["contracts"])) {
    require_keys(entry, {"kernel", "allow", "forbid"});
    const Names allow = texts_of(entry["allow"]);
    const Names forbid = texts_of(entry["forbid"]);
    project.contracts.push_back({text_of(entry, "kernel", true),
                                 {allow.begin(), allow.end()},
                                 {forbid.begin(), forbid.end()}});
  }
  for (const YAML::Node& entry : items_of(root["known_failures"])) {
    require_keys(entry, {"kernel", "dtype", "arch", "case", "reason"});
    const std::string dtype = text_of(entry, "dtype", false);
    project.known_failures.push_back({text_of(entry, "kernel", true),
                                      dtype.empty() ? "" : std::string(name_of(dtype_named(dtype))),
                                      text_of(entry, "arch", false), text_of(entry, "case", false),
                                      text_of(entry, "reason", true)});
  }
}

/// A project's file that is not read would leave ulpgate's own kernels to pass in place of its
/// ones.
void require_no_overlooked_file() {
  namespace fs = std::filesystem;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(".", ignored)) {
    const std::string name = entry.path().filename();
    const std::string stem = lower_case(name.substr(name.starts_with('.') ? 1 : 0));
    for (const char* extension : {"yaml", "yml", "toml", "yaml.txt"}) {
      if (stem == std::string("ulpgate.") + extension) {
        throw Error(
            fmt::format("{} is not read: a project's file is YAML, and is named {}. Rename "
                        "it, or give it with --config.",
                        name, usual_name));
      }
    }
  }
  // Up to the top of the repository.
  for (Path folder = fs::current_path();
       folder.has_relative_path() && !fs::exists(folder / ".git", ignored);) {
    folder = folder.parent_path();
    if (fs::exists(folder / usual_name, ignored)) {
      throw Error(fmt::format(
          "the project's file is {0}, in a folder above this one. Run there, or give --config {0}.",
          (folder / usual_name).string()));
    }
  }
}

}  // namespace

Project read_project(const Arguments& arguments) {
  Project project{arguments, arguments.single("config").value_or(usual_name)};
  if (!arguments.has("config") &&
      !std::filesystem::exists(std::filesystem::symlink_status(project.file))) {
    if (!arguments.has("kernel")) {
      require_no_overlooked_file();
    }
    return {arguments};
  }
  const std::string text = read_text(project.file);
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(text);
    std::erase_if(documents, [](const YAML::Node& each) { return each.IsNull(); });
    if (documents.size() > 1) {
      throw error_at(documents[1],
                     "a second YAML document starts here. Remove the '---' before it.");
    }
    if (!documents.empty()) {
      read_choices(documents.front(), project);
    }
    if ((documents.empty() || documents.front().size() == 0) && !arguments.has("kernel")) {
      throw Error(
          "it is empty, so it names no kernel. List yours under 'kernels:', or remove the file.");
    }
  } catch (const std::runtime_error& error) {
    throw Error(project.file.string() + ": " + error.what());
  }
  return project;
}

}  // namespace ulpgate::cli
