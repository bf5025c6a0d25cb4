#include "harness/bisect/space/values.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/runs/date.h"

namespace ulpgate::bisect {
namespace {

std::vector<std::string> printed_revisions(const std::string& value, const std::string& command) {
  const Finished finished = run({"sh", "-c", command}, {.variables = {{"ULPGATE_VALUE", value}}});
  std::vector<std::string> lines = split(finished.out, '\n');
  std::erase(lines, "");
  if (finished.ending.code != 0 || lines.empty()) {
    throw Error(fmt::format("--commit-of named no commit for {}: it {}. {}", value,
                            describe(finished.ending), last_lines(finished.err, 3)));
  }
  return lines;
}

/// Such as that of "2.6.0a0+git1a2b3c4" or of "trainer:v1.2". Empty if there is none.
std::string commit_named_in(const std::string& value, const Repository& repository) {
  static const RE2 hash(R"((?:^|[^0-9a-f])([0-9a-f]{7,64})\b)");
  static const RE2 tag(R"(([^:=@/]+)$)");
  re2::StringPiece rest(value);
  for (std::string found; RE2::FindAndConsume(&rest, hash, &found);) {
    if (std::string id = repository.find(found); id.starts_with(found)) {
      return id;
    }
  }
  std::string name;
  RE2::PartialMatch(value, tag, &name);
  const std::string id = repository.find("refs/tags/" + name);
  return id.empty() ? repository.find("refs/tags/v" + name) : id;
}

}  // namespace

Space space_of_values(const std::vector<std::string>& values, const std::string& good_value,
                      const std::string& bad_value) {
  const auto place_of = [&](const std::string& value, std::size_t otherwise) {
    const auto place = static_cast<std::size_t>(std::ranges::find(values, value) - values.begin());
    if (!value.empty() && place == values.size()) {
      throw Error(fmt::format("'{}' is not one of --values: {}", value, join(values)));
    }
    return value.empty() ? otherwise : place;
  };
  const std::size_t last = values.size() - 1;
  const std::size_t good = place_of(good_value, bad_value == values.front() ? last : 0);
  const std::size_t bad = place_of(bad_value, good == last ? 0 : last);
  if (good == bad) {
    throw Error("--values needs two different values at least, such as 2.1,2.2,2.3");
  }
  Space space{{}, {}, {}, bad < good};
  for (std::size_t place = std::min(good, bad); place <= std::max(good, bad); ++place) {
    space.subjects.push_back({.value = values[place]});
    space.labels.push_back({values[place]});
  }
  space.graph = chain(space.subjects.size());
  return space;
}

std::vector<std::string> revisions_of(const std::string& value, bool is_newer,
                                      const std::string& command, const Members& members) {
  if (!command.empty()) {
    return printed_revisions(value, command);
  }
  for (const Member& member : members) {
    if (const std::string id = commit_named_in(value, *member.repository); !id.empty()) {
      return {member.name.empty() ? id : member.name + "=" + id};
    }
  }
  static const RE2 date(R"((?:^|\D)(20\d\d)[-.]?(0[1-9]|1[0-2])[-.]?(0[1-9]|[12]\d|3[01]))");
  std::array<std::string, 3> parts;
  if (!RE2::PartialMatch(value, date, parts.data(), &parts[1], &parts[2])) {
    throw Error(value +
                " names no commit, tag or date. Give --commit-of CMD, which prints the commit of "
                "$ULPGATE_VALUE.");
  }
  // A nightly is built at some hour of some time zone, so the range is a day wider on each side.
  const std::int64_t day = runs::parse_date(join(parts, std::identity(), "-"));
  return {runs::day_of(day + (is_newer ? 2 : -1) * runs::seconds_a_day)};
}

}  // namespace ulpgate::bisect
