// Two config files, the settings in which they differ, and the files between them.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/base/file.h"

namespace ulpgate::bisect {

struct Setting {
  std::string name;  ///< its keys, joined by dots
  /// As JSON or YAML, on one line and without secrets. Nothing where the file lacks it.
  std::optional<std::string> good{};
  std::optional<std::string> bad{};
};

class ConfigPair {
 public:
  /// Each is YAML or JSON. Throws an Error if either is no mapping, or if they do not differ.
  ConfigPair(const Path& good, const Path& bad);

  [[nodiscard]] const std::vector<Setting>& differences() const { return differences_; }

  /// The good file with these of the differences as the bad file has them. With none, or all, it is
  /// that file's own text.
  [[nodiscard]] std::string mixed(const std::set<std::size_t>& taken) const;
  /// The reverse.
  [[nodiscard]] std::set<std::size_t> taken_in(const std::string& text) const;

 private:
  struct Trees;
  std::shared_ptr<Trees> trees_;
  std::vector<Setting> differences_;
};

}  // namespace ulpgate::bisect
