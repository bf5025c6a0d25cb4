// What one kernel's earlier cases have shown, so that each distinct failure is diagnosed and shrunk
// once.
#pragma once

#include <set>

#include "harness/check/result.h"

namespace ulpgate {

class FailureHistory {
 public:
  [[nodiscard]] std::vector<Cause> causes_in(const std::string& output) const;
  /// Returns whether no earlier failure was like it.
  bool add(const CaseResult& failure);

 private:
  std::map<std::string, std::vector<Cause>> causes_;
  std::set<std::string> manners_;
};

/// A failure's text up to its first number.
std::string leading_words(const std::string& text);

}  // namespace ulpgate
