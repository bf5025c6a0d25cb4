#pragma once

#include <string>

namespace ulpgate::bisect {

/// How a node is shown: a commit's id and subject, or a value.
struct Label {
  std::string id;
  std::string title{};
  std::string repo{};  ///< its name, where the user has given one or a pin led there
  bool is_commit = false;
};

/// With its repository, and without any secret.
std::string short_id(const Label& label);
std::string line_of(const Label& label);

}  // namespace ulpgate::bisect
