#include "harness/bisect/space/pins.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "harness/base/strings.h"
#include "harness/base/text.h"

namespace ulpgate::bisect {
namespace {

bool is_hash(const std::string& text) {
  static const RE2 hash("[0-9a-f]{7,64}");
  return RE2::FullMatch(text, hash);
}

/// As pip compares names.
std::string plain_name(const std::string& name) {
  return replaced(replaced(lower_case(name), "_", "-"), ".", "-");
}

/// An address of a git repository in the line, or in the nearest of those around it.
std::string url_near(const std::vector<std::string>& lines, std::size_t at) {
  static const std::string url = R"(((?:(?:https?|ssh|git|file)://|git@)[^\s"'()#?,]+)";
  static const RE2 labelled(R"((?i)(?:GIT_REPOSITORY|\bgit|\bremote)["']?[\s=:]+["']?)" + url + ")",
                            RE2::Latin1);
  static const RE2 suffixed(url + R"(\.git)\b)", RE2::Latin1);
  for (const std::size_t line : {at, at - 1, at - 2, at + 1, at - 3}) {
    if (std::string found;
        line < lines.size() && (RE2::PartialMatch(lines[line], labelled, &found) ||
                                RE2::PartialMatch(lines[line], suffixed, &found))) {
      return found;
    }
  }
  return "";
}

/// Calls `add` with a pin for each match of `form`.
template <class Add>
void for_each_pin(const RE2& form, const Pin& blank, Add add) {
  re2::StringPiece rest(blank.line);
  std::array<re2::StringPiece, 3> groups;
  while (RE2::FindAndConsume(&rest, form, groups.data(), &groups[1], &groups[2])) {
    Pin pin = blank;
    pin.package = std::string(groups[0]);
    pin.url = std::string(groups[1]);
    pin.revision = std::string(groups[2]);
    pin.place = static_cast<std::size_t>(groups[2].data() - blank.line.data());
    add(std::move(pin));
  }
}

/// What stays the same while a pin moves.
std::string identity_of(const Pin& pin) {
  return pin.package.empty() && pin.url.empty() ? pin.line.substr(0, pin.place)
                                                : plain_name(pin.package) + " " + pin.url;
}

void add_move(std::vector<MovedPin>& moves, const Pin& from, const Pin& to) {
  const auto same = std::ranges::find_if(moves, [&](const MovedPin& move) {
    return move.from.front().revision == from.revision && move.to.front().revision == to.revision &&
           (is_hash(to.revision) || plain_name(move.to.front().name()) == plain_name(to.name()));
  });
  MovedPin& move = same == moves.end() ? moves.emplace_back() : *same;
  move.from.push_back(from);
  move.to.push_back(to);
}

}  // namespace

std::string Pin::name() const {
  const std::string path = url.empty() ? file : url.substr(0, url.find_last_not_of('/') + 1);
  return package.empty() ? Path(path).stem().string() : package;
}

bool Pin::is_named(const std::string& repository_name) const {
  const std::string own = plain_name(repository_name);
  return !own.empty() &&
         (own == plain_name(name()) || own == plain_name(Path(url).stem().string()) ||
          (package.empty() && url.empty() && contains(plain_name(file), own)));
}

std::string Pin::commit_in(const Repository& repository, const std::string& repository_name) const {
  if (is_hash(revision) && !is_version) {
    const std::string id = repository.find(revision);
    return id.starts_with(revision) ? id : "";
  }
  if (!is_named(repository_name)) {
    return "";
  }
  // A version may name its commit, as 3.1.0+git5fe38ffd does. Other local parts are in no tag.
  static const RE2 local(R"(\+.*?(?:git|g)?([0-9a-f]{7,40}))");
  std::string hash;
  RE2::PartialMatch(revision, local, &hash);
  const std::string version = revision.substr(0, revision.find('+'));
  for (const std::string& each : {hash, "refs/tags/" + version, "refs/tags/v" + version,
                                  "refs/tags/" + package + "-" + version}) {
    if (std::string id = each.empty() ? "" : repository.find(each); !id.empty()) {
      return id;
    }
  }
  return "";
}

Edit Pin::moved_to(const std::string& commit, const Path& git_dir) const {
  const std::string rest = line.substr(place + revision.size());
  if (!is_version) {
    // A lock file may name a commit twice in one line.
    return {file, line,
            line.substr(0, place) + commit +
                (is_hash(revision) ? replaced(rest, revision, commit) : rest)};
  }
  // Older versions of pip need a host, and an address ends at a blank.
  return {file, line,
          fmt::format("{}@git+file://localhost{}@{}{}{}",
                      trimmed(line.substr(0, line.rfind("==", place))),
                      replaced(git_dir.string(), " ", "%20"), commit,
                      rest.starts_with(';') ? " " : "", rest)};
}

bool may_hold_pins(const std::string& file) {
  static const RE2 names(
      R"((?i)(?:^|/)(?:\.?[^./]+|setup\.py|dockerfile[^/]*|[^/]*\.(?:txt|in|toml|cfg|lock|ya?ml|json|cmake|sh|bzl|bazel|env|hash|sha1?|commit|rev|pin|version))$)");
  return RE2::PartialMatch(file, names);
}

std::vector<Pin> pins_in(const std::string& file, const std::string& text) {
  // The groups of each are the package, the address and the revision.
  static const RE2 requirement(
      R"((?:([A-Za-z][\w.-]*)(?:\[[^\]]*\])? ?@ ?)?git\+([a-z]+://[^\s"'#/]*/[^\s"'#]+)@([^\s"'#@;,\]]+))",
      RE2::Latin1);
  static const RE2 version(
      R"((?:^|["'\s])([A-Za-z][\w.-]*)(?:\[[^\]]*\])?() ?== ?(\d+\.[\w.+!-]+))", RE2::Latin1);
  static const RE2 hash(R"(()()\b([0-9a-f]{40})\b)", RE2::Latin1);
  static const RE2 tag(R"(()()(?:GIT_TAG\s+"?|\b(?:rev|tag) ?= ?["'])([\w.+-]+))", RE2::Latin1);
  static const RE2 lone(R"(^()()([0-9a-f]{7,64}|v?\d+\.[\w.+-]+)$)", RE2::Latin1);
  constexpr std::size_t longest_line = 2000;
  const std::vector<std::string> lines = split(replaced(text, "\r", ""), '\n');
  const auto is_text = [](const std::string& line) {
    return !line.empty() && !line.starts_with('#');
  };
  const bool is_lone = std::ranges::count_if(lines, is_text) == 1;
  std::vector<Pin> pins;
  for (std::size_t at = 0; at < lines.size(); ++at) {
    const Pin blank{file, replaced(lines[at], "\xEF\xBB\xBF", "")};
    const std::size_t before = pins.size();
    for (const RE2* form : {&requirement, &version, &hash, &tag, &lone}) {
      if (pins.size() > before || !is_text(blank.line) || blank.line.size() > longest_line ||
          (form == &lone && !is_lone)) {
        break;
      }
      for_each_pin(*form, blank, [&](Pin pin) {
        pin.is_version = form == &version;
        pin.url = form == &hash || form == &tag ? url_near(lines, at) : pin.url;
        if (pins.size() == before || pins.back().revision != pin.revision || pin.is_version) {
          pins.push_back(std::move(pin));
        }
      });
    }
  }
  return pins;
}

std::vector<MovedPin> moved_pins(const Repository& repository, const Commit& commit,
                                 const std::vector<std::string>& changed_files) {
  std::vector<MovedPin> moves;
  for (const std::string& file : changed_files) {
    if (commit.parents.empty() || !may_hold_pins(file)) {
      continue;
    }
    std::map<std::string, std::deque<Pin>> old_pins;
    for (Pin& pin : pins_in(file, repository.text_of(commit.parents.front(), file))) {
      old_pins[identity_of(pin)].push_back(std::move(pin));
    }
    for (const Pin& pin : old_pins.empty() ? std::vector<Pin>()
                                           : pins_in(file, repository.text_of(commit.id, file))) {
      if (std::deque<Pin>& olds = old_pins[identity_of(pin)]; !olds.empty()) {
        if (olds.front().revision != pin.revision) {
          add_move(moves, olds.front(), pin);
        }
        olds.pop_front();
      }
    }
  }
  return moves;
}

}  // namespace ulpgate::bisect
