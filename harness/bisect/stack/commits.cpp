#include "harness/bisect/stack/commits.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/bisect/stack/dependencies.h"
#include "harness/bisect/stack/lockstep.h"
#include "harness/bisect/stack/look_back.h"

namespace ulpgate::bisect {
namespace {

std::vector<std::size_t> members_that_move(const Ends& ends) {
  std::vector<std::size_t> moving;
  for (std::size_t member = 0; member < ends.bad.size(); ++member) {
    if (ends.good[member] != ends.bad[member]) {
      moving.push_back(member);
    }
  }
  return moving;
}

/// From commits, the newest first.
Line line_from(const Member& member, const std::vector<Commit>& commits) {
  Line line;
  for (const Commit& commit : commits) {
    line.commits.push_back({commit.id, commit.subject, member.name, true});
    line.times.push_back(commit.time);
  }
  std::ranges::reverse(line.commits);
  std::ranges::reverse(line.times);
  return line;
}

Timeline whole_history(const Members& members, const Commits& tips) {
  Timeline history;
  for (std::size_t member = 0; member < members.size(); ++member) {
    history.lines.push_back(
        line_from(members[member], members[member].repository->first_parents(tips[member])));
  }
  return history;
}

Timeline timeline_between(const Members& members, const Ends& ends) {
  Timeline timeline;
  std::set<bool> directions;
  for (std::size_t member = 0; member < members.size(); ++member) {
    const Repository& repository = *members[member].repository;
    std::vector<Commit> commits = {{ends.bad[member]}};
    if (ends.good[member] != ends.bad[member]) {
      const Range range =
          range_between(repository, ends.good[member], ends.bad[member], {.first_parent = true});
      directions.insert(timeline.seeks_fix = range.space.seeks_fix);
      commits = repository.first_parents(range.space.labels.back().id);
      commits.resize(range.space.graph.candidates());
      commits.push_back(repository.commit(range.space.labels.front().id));
    }
    timeline.lines.push_back(line_from(members[member], commits));
  }
  if (directions.size() > 1) {
    throw Error("the good end is the older one in one repository, and the newer one in another");
  }
  return timeline;
}

Result bisect_one(const CommitSearch& context, const Ends& ends, std::size_t member) {
  const Member& own = context.members[member];
  Range range =
      range_between(*own.repository, ends.good[member], ends.bad[member], context.options);
  for (Node node = 0; node < range.space.graph.size(); ++node) {
    std::vector<Checkout>& checkouts = range.space.subjects[node].checkouts = {};
    std::ranges::transform(ends.bad, std::back_inserter(checkouts),
                           [](const std::string& id) { return Checkout{id}; });
    checkouts[member].commit = range.space.labels[node].id;
    range.space.labels[node].repo = own.name;
  }
  Result result = conclude(range.space, search(range.space, context.plan, context.prober),
                           context.plan.criteria);
  vet_culprits(range, result);
  return result;
}

Result bisect_between(const CommitSearch& context, const Ends& ends) {
  const std::vector<std::size_t> moving = members_that_move(ends);
  Result result = moving.size() == 1 ? bisect_one(context, ends, moving.front())
                                     : bisect_timeline(timeline_between(context.members, ends),
                                                       context.plan, context.prober);
  for (const std::string& commit : result.seeks_fix ? ends.good : ends.bad) {
    result.newer_end.checkouts.push_back({commit});
  }
  follow_dependencies(context, /*opens_merges=*/moving.size() > 1 && !context.options.first_parent,
                      result);
  return result;
}

void tell_ends(const CommitSearch& context, const Ends& ends) {
  for (std::size_t place = 0; place < context.members.size() && context.members.size() > 1;
       ++place) {
    const Member& member = context.members[place];
    context.plan.tell(
        member.pin_files.empty()
            ? fmt::format("{}: good {:.12}, bad {:.12}",
                          member.name.empty() ? "the first repository" : member.name,
                          ends.good[place], ends.bad[place])
            : fmt::format("{}: at the commit that {} pins", member.name, member.pin_files.front()));
  }
}

}  // namespace

void vet_range(const Members& members, const Ends& ends, const RangeOptions& options) {
  if (members.size() > 1 && !options.paths.empty() &&
      (ends.good.empty() || members_that_move(ends).size() > 1)) {
    throw Error("--path does not go with several repositories that move");
  }
  if (ends.good.empty()) {
    return;
  }
  if (const std::vector<std::size_t> moving = members_that_move(ends); moving.size() > 1) {
    timeline_between(members, ends);
  } else {
    const std::size_t member = moving.empty() ? 0 : moving.front();
    range_between(*members[member].repository, ends.good[member], ends.bad[member], options);
  }
}

Result bisect_commits(const CommitSearch& context, const Ends& ends) {
  if (!ends.good.empty()) {
    tell_ends(context, ends);
    Result result = bisect_between(context, ends);
    if (!result.seeks_fix && result.culprits.empty() && result.stop != Stop::good_fails &&
        result.ends_are_alike) {
      result.notes.emplace_back(
          "The good end may be bad too. --good auto goes further back, until a run differs.");
    }
    return result;
  }
  const Timeline history = whole_history(context.members, ends.bad);
  Plan plan = context.plan;
  plan.criteria.may_mismatch = context.members.size() > 1;
  return look_back(history, plan, context.prober, [&](const State& state) {
    Ends found{{}, ends.bad};
    std::ranges::transform(history.subject_at(state).checkouts, std::back_inserter(found.good),
                           &Checkout::commit);
    tell_ends(context, found);
    // The culprit may lie further back than any commit that --path names.
    RangeOptions options = context.options;
    if (!options.paths.empty() &&
        context.members.front()
            .repository->touching(found.good[0], found.bad[0], options.paths, options.first_parent)
            .empty()) {
      options.paths.clear();
    }
    return bisect_between(
        {context.members, options, context.plan, context.workspace, context.prober}, found);
  });
}

}  // namespace ulpgate::bisect
