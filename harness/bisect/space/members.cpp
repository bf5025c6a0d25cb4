#include "harness/bisect/space/members.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/process.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/bisect/space/pins.h"
#include "harness/runs/date.h"

namespace ulpgate::bisect {
namespace {

namespace fs = std::filesystem;

std::string pinned_by(const Member& member, const std::string& file, const std::string& text) {
  for (const Pin& pin : pins_in(file, text)) {
    if (std::string commit = pin.commit_in(*member.repository, member.name); !commit.empty()) {
      return commit;
    }
  }
  return "";
}

/// Adds the files that pin the member at a commit of the first repository.
void add_pin_files(const Repository& first, const std::string& commit, Member& member) {
  const std::string name = replaced(member.variable(), "_", "[-_.]");
  for (const std::string& file :
       first.files_with(commit, "[0-9a-f]{40}|^[0-9a-f]{7,}.?$|^v?[0-9]+[.][0-9]|" + name)) {
    if (may_hold_pins(file) && std::ranges::count(member.pin_files, file) == 0 &&
        !pinned_by(member, file, first.text_of(commit, file)).empty()) {
      member.pin_files.push_back(file);
    }
  }
  std::ranges::stable_sort(member.pin_files, {}, [](const std::string& file) {
    return std::pair(std::ranges::count(file, '/'), file.size());
  });
}

/// A tag may look like a date, and is then the tag.
bool is_date(const Member& member, const std::string& text) {
  static const RE2 start(R"(^\d{4}-\d\d-\d\d)");
  return RE2::PartialMatch(text, start) && member.repository->find(text).empty();
}

std::string last_before(const Member& member, const std::string& tip, std::int64_t time) {
  const std::vector<Commit> line = member.repository->first_parents(tip);
  const auto found =
      std::ranges::find_if(line, [&](const Commit& each) { return each.time < time; });
  if (found == line.end()) {
    throw Error(fmt::format("{} has no commit before {}: its first is of {}.{}",
                            member.name.empty() ? "the repository" : member.name,
                            runs::day_of(time), runs::day_of(line.back().time),
                            member.repository->is_shallow()
                                ? " It is a shallow clone: run `git fetch --unshallow`."
                                : ""));
  }
  return found->id;
}

/// What the user has said of each member. A date, or "auto", with no name is for all.
std::vector<std::string> words_by_member(const Members& members,
                                         const std::vector<std::string>& words, const char* flag) {
  std::vector<std::string> own(members.size() + 1);  // the last is for all
  for (const std::string& word : words) {
    const auto [member, text] = for_member(members, word);
    const bool is_common =
        !member && (is_date(members.front(), text) ||
                    (text == "auto" && members.front().repository->find(text).empty()));
    std::string& place = own[is_common ? members.size() : member.value_or(0)];
    if (!place.empty() || text.empty()) {
      throw Error(fmt::format(
          "{} takes one revision or date for each repository, as REV or NAME=REV", flag));
    }
    place = text;
  }
  const std::string common = own.back();
  own.pop_back();
  std::ranges::replace(own, std::string(), common);
  return own;
}

/// Fills in the members that no word names, as they were at the latest of the others' commits.
void follow_by_date(const Members& members, const Commits& tips, Commits& commits) {
  std::int64_t time = 0;
  for (std::size_t member = 0; member < members.size(); ++member) {
    time = commits[member].empty()
               ? time
               : std::max(time, members[member].repository->commit(commits[member]).time);
  }
  for (std::size_t member = 0; member < members.size(); ++member) {
    if (commits[member].empty() && members[member].pin_files.empty()) {
      commits[member] = last_before(members[member], tips[member], time + 1);
    }
  }
}

/// Dates count back from `tips`.
Commits resolve_named(const Members& members, const std::vector<std::string>& words,
                      const Commits& tips) {
  Commits commits(members.size());
  for (std::size_t place = 0; place < members.size(); ++place) {
    const Member& member = members[place];
    if (!words[place].empty()) {
      commits[place] = is_date(member, words[place])
                           ? last_before(member, tips[place], runs::parse_date(words[place]))
                           : member.repository->resolve(words[place]);
    }
  }
  return commits;
}

}  // namespace

std::string Member::variable() const {
  return replaced(replaced(name, "-", "_"), ".", "_");
}

std::string Member::pinned_in(const Path& worktree, std::int64_t time) const {
  for (const std::string& file : pin_files) {
    const std::string text = fs::exists(worktree / file) ? read_text(worktree / file) : "";
    if (std::string commit = pinned_by(*this, file, text); !commit.empty()) {
      return commit;
    }
    // To take another commit for one that is pinned would test what never was.
    for (const Pin& pin : pins_in(file, text)) {
      if (pin.is_named(name)) {
        throw Error(fmt::format(
            "{} pins {} to {}, which its repository lacks. Run `git fetch --tags` there.", file,
            name, pin.revision));
      }
    }
  }
  return last_before(*this, repository->resolve("HEAD"), time + 1);
}

Members open_members(const std::vector<std::string>& words) {
  static const RE2 named(R"(([A-Za-z_][\w.-]*)=(.+))", RE2::Latin1);
  Members members;
  for (const std::string& word : words.empty() ? std::vector<std::string>{"."} : words) {
    std::string name;
    std::string folder = word;
    if ((fs::exists(word) || !RE2::FullMatch(word, named, &name, &folder)) && !members.empty()) {
      throw Error("give each repository after the first a name: --repo NAME=" + word);
    }
    // A shell expands no tilde after the equals sign.
    if (const std::optional<std::string> home = environment("HOME");
        home && folder.starts_with("~/")) {
      folder.replace(0, 1, *home);
    }
    Member member{name, std::make_shared<const Repository>(folder)};
    if (std::ranges::count(members, upper_case(member.variable()),
                           [](auto& each) { return upper_case(each.variable()); }) > 0) {
      throw Error("two repositories have the name " + name);
    }
    members.push_back(std::move(member));
  }
  return members;
}

std::pair<std::optional<std::size_t>, std::string> for_member(const Members& members,
                                                              const std::string& word) {
  for (std::size_t member = 0; member < members.size(); ++member) {
    if (const std::string& name = members[member].name;
        !name.empty() && word.starts_with(name + "=")) {
      return {member, word.substr(name.size() + 1)};
    }
  }
  return {std::nullopt, word};
}

Ends resolve_ends(Members& members, const std::vector<std::string>& good,
                  const std::vector<std::string>& bad) {
  const std::vector<std::string> goods = words_by_member(members, good, "--good");
  const std::vector<std::string> bads = words_by_member(members, bad, "--bad");
  Commits heads;
  for (std::size_t member = 0; member < members.size(); ++member) {
    const bool needs_head = bads[member].empty() || is_date(members[member], bads[member]);
    heads.push_back(needs_head ? members[member].repository->resolve("HEAD")
                               : members[member].repository->find("HEAD"));
  }
  Ends ends{{}, resolve_named(members, bads, heads)};
  bool is_now = true;
  for (std::size_t member = 0; member < members.size(); ++member) {
    is_now = is_now && (ends.bad[member].empty() || ends.bad[member] == heads[member]);
  }
  for (std::size_t member = 0; member < members.size(); ++member) {
    if (member > 0 && goods[member].empty() && bads[member].empty()) {
      add_pin_files(*members.front().repository, ends.bad[0].empty() ? heads[0] : ends.bad[0],
                    members[member]);
    }
    ends.bad[member] =
        is_now && members[member].pin_files.empty() ? heads[member] : ends.bad[member];
  }
  follow_by_date(members, heads, ends.bad);
  const auto autos = std::ranges::count(goods, "auto");
  if (autos > 0 && members.front().repository->find("auto").empty()) {
    if (autos < std::ssize(goods)) {
      throw Error(
          "--good auto moves all the repositories back together, so it goes with no other --good");
    }
    return ends;
  }
  ends.good = resolve_named(members, goods, ends.bad);
  follow_by_date(members, ends.bad, ends.good);
  for (Member& member : members) {
    if (!member.pin_files.empty()) {
      add_pin_files(*members.front().repository, ends.good.front(), member);
    }
  }
  return ends;
}

}  // namespace ulpgate::bisect
