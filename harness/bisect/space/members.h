// The repositories of one bisection, and where each is at the two ends.
#pragma once

#include <map>
#include <memory>

#include "harness/bisect/space/repository.h"

namespace ulpgate::bisect {

struct Member {
  std::string name;  ///< empty if the user gave none
  std::shared_ptr<const Repository> repository;
  /// Of the first repository, if this one is at the commit named there. The nearest to the top
  /// first.
  std::vector<std::string> pin_files{};

  /// Its name, as a part of a variable's.
  [[nodiscard]] std::string variable() const;
  /// The commit that the first repository's worktree pins, or else the one that was the latest at
  /// `time`.
  [[nodiscard]] std::string pinned_in(const Path& worktree, std::int64_t time) const;
};

/// Commands run in the first.
using Members = std::vector<Member>;

/// Each is DIR or NAME=DIR.
Members open_members(const std::vector<std::string>& words);

/// Splits NAME=TEXT, if NAME is a member's. Otherwise the text is the whole, and the member none.
std::pair<std::optional<std::size_t>, std::string> for_member(const Members& members,
                                                              const std::string& word);

/// A commit for each member, or an empty text for one that follows a pin.
using Commits = std::vector<std::string>;

struct Ends {
  Commits good;  ///< empty for --good auto
  Commits bad;
};

/// Each word is a revision or a date, with or without NAME=. A member that no word names gets its
/// `pin_files`, or else goes by the others' dates.
Ends resolve_ends(Members& members, const std::vector<std::string>& good,
                  const std::vector<std::string>& bad);

}  // namespace ulpgate::bisect
