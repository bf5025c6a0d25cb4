#include "harness/bisect/stack/dependencies.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/base/error.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/bisect/space/pins.h"
#include "harness/runs/secrets.h"

namespace ulpgate::bisect {
namespace {

/// The history that a culprit is a commit of.
struct Home {
  std::shared_ptr<const Repository> repository;
  std::size_t member = 0;
  std::string prefix{};        ///< its path within the member, with a '/' at its end
  bool is_in_worktree = true;  ///< or else the build fetches it, and its own pins cannot be moved
  bool opens_merges = false;
};

/// The commits that a culprit brings in.
struct Inner {
  Home home;
  std::string from;
  std::string to;
  std::string name;     ///< for their labels
  std::string subject;  ///< such as "the submodule lib"
  std::function<void(Checkout&, const std::string&)> move_to;
  bool is_whole_change = false;  ///< the culprit does nothing else
};

void place_under(const Culprit& outer, Culprit& found) {
  found.superproject = outer.superproject.id.empty() ? outer.label : outer.superproject;
  found.outer =
      outer.outer ? *outer.outer : std::pair(outer.parent.value_or(Subject()), outer.subject);
}

/// Whether the pin's file is the same but for the pin.
bool is_only_change(const Home& home, const MovedPin& moved, const Culprit& culprit) {
  const Repository& repository = *home.repository;
  const Pin& pin = moved.to.front();
  return replaced(repository.text_of(culprit.label.id + "^", pin.file), moved.from.front().line,
                  pin.line) == repository.text_of(culprit.label.id, pin.file);
}

class Descent {
 public:
  explicit Descent(const CommitSearch& context) : context_(context) {}

  void follow_up(const Home& home, Culprit culprit, Result& result) {
    const Commit commit = home.repository->commit(culprit.label.id);
    const Changes changes = home.repository->changes(commit);
    culprit.author = commit.author;
    culprit.files = changes.files;
    culprit.is_merge = commit.parents.size() > 1;
    if (culprit.revert.commit.empty()) {
      culprit.revert = {home.member, commit.id, home.prefix};
    }
    const bool is_inside =
        (home.opens_merges && culprit.is_merge && open_merge(home, commit, culprit, result)) ||
        (home.is_in_worktree &&
         (std::ranges::any_of(
              changes.submodules,
              [&](auto& moved) { return open_submodule(home, moved, culprit, result); }) ||
          open_pins(home, commit, culprit, result)));
    if (!is_inside) {
      result.culprits.push_back(std::move(culprit));
    }
  }

 private:
  // These return whether they found culprits in there, and have added them to the result.

  bool open_merge(Home home, const Commit& commit, const Culprit& culprit, Result& result) {
    home.opens_merges = false;
    const Inner inner{
        home,         commit.parents.front(),
        commit.id,    culprit.label.repo,
        "the branch", [](Checkout& checkout, const std::string& id) { checkout.commit = id; },
        true};
    return descend(inner, culprit, [](Culprit&) {}, result);
  }

  bool open_submodule(const Home& home, const MovedSubmodule& moved, const Culprit& culprit,
                      Result& result) {
    const std::string path = home.prefix + moved.path;
    Inner inner{{nullptr, home.member, path + "/"},
                moved.from,
                moved.to,
                culprit.label.repo,
                "the submodule " + path,
                [&](Checkout& checkout, const std::string& id) { checkout.pins[path] = id; },
                culprit.files.size() == 1};
    try {
      inner.home.repository = std::make_shared<const Repository>(
          context_.workspace.worktrees(home.member)
              .source_of(path, culprit.subject.checkouts[home.member]));
    } catch (const Error& error) {
      return give_up(inner, culprit,
                     std::string("The submodule cannot be bisected: ") + error.what(), result);
    }
    return descend(
        inner, culprit,
        [&](Culprit& found) {
          found.submodule = path;
          place_under(culprit, found);
        },
        result);
  }

  /// One of the user's repositories, or else a clone of the address. Nothing if there is neither.
  [[nodiscard]] std::optional<Member> source_of(const MovedPin& moved, std::size_t own) const {
    for (const Member& member : context_.members) {
      if (&member != &context_.members[own] &&
          !moved.to.front().commit_in(*member.repository, member.name).empty()) {
        return member;
      }
    }
    const auto pin =
        std::ranges::find_if(moved.to, [](const Pin& each) { return !each.url.empty(); });
    if (pin == moved.to.end()) {
      return std::nullopt;
    }
    return Member{pin->name(),
                  std::make_shared<const Repository>(
                      context_.workspace.worktrees(own).fetch(pin->url, pin->revision))};
  }

  bool open_pin(const Home& home, const MovedPin& moved, const Member& source,
                const Culprit& culprit, Result& result) {
    const Pin& pin = moved.to.front();

    Inner inner{{source.repository, home.member, "", false},
                moved.from.front().commit_in(*source.repository, source.name),
                pin.commit_in(*source.repository, source.name),
                source.name,
                source.name + " in " + home.prefix + pin.file,
                {}};
    if (inner.from.empty() || inner.to.empty()) {
      inner.from = moved.from.front().revision;
      inner.to = pin.revision;
      return give_up(inner, culprit,
                     "Its repository lacks one of these. Run `git fetch --tags` there.", result);
    }
    inner.is_whole_change = culprit.files.size() == 1 && is_only_change(home, moved, culprit);
    inner.move_to = [&](Checkout& checkout, const std::string& id) {
      for (std::size_t place = 0; place < moved.to.size(); ++place) {
        const Pin& each = moved.to[place];
        Edit edit = each.moved_to(id, source.repository->git_dir());
        edit.file.insert(0, home.prefix);
        // The older end is pinned as it was, which may be as a release that needs no build.
        if (id == inner.from && each.is_version) {
          edit.to = std::string(each.line).replace(each.place, each.revision.size(),
                                                   moved.from[place].revision);
        }
        checkout.edits.push_back(std::move(edit));
      }
    };
    return descend(
        inner, culprit,
        [&](Culprit& found) {
          found.pin = home.prefix + pin.file;
          place_under(culprit, found);
          found.revert = culprit.revert;
        },
        result);
  }

  bool open_pins(const Home& home, const Commit& commit, const Culprit& culprit, Result& result) {
    std::vector<std::string> unknown;
    for (const MovedPin& moved : moved_pins(*home.repository, commit, culprit.files)) {
      const Pin& pin = moved.to.front();
      const std::string move = fmt::format("{} from {:.20} to {:.20}", pin.name(),
                                           moved.from.front().revision, pin.revision);
      std::optional<Member> source;
      try {
        source = source_of(moved, home.member);
      } catch (const Error& error) {
        result.notes.push_back(
            runs::redacted(fmt::format("{} moves {}, whose history is not at hand: {}",
                                       short_id(culprit.label), move, error.what())));
      }
      if (!source) {
        unknown.push_back(move);
      } else if (open_pin(home, moved, *source, culprit, result)) {
        return true;
      }
    }
    if (!unknown.empty()) {
      result.notes.push_back(
          fmt::format("{} moves {:.400}. To go on among a dependency's commits, add a clone of it "
                      "with --repo NAME=DIR, after a --repo for this one.",
                      short_id(culprit.label), join(unknown)));
    }
    return false;
  }

  static bool give_up(const Inner& inner, const Culprit& culprit, const std::string& why,
                      Result& result) {
    result.notes.push_back(fmt::format("{} moves {} from {:.12} to {:.12}. {}",
                                       short_id(culprit.label), inner.subject, inner.from, inner.to,
                                       why));
    return false;
  }

  /// The inner commits, each with all else held at the culprit.
  [[nodiscard]] Range range_within(const Inner& inner, const Culprit& culprit,
                                   bool seeks_fix) const {
    const Repository& repository = *inner.home.repository;
    const auto& [first, last] = context_.options.within;
    const bool is_narrowed =
        !first.empty() && !repository.find(first).empty() && !repository.find(last).empty();
    Range range = is_narrowed ? range_between(repository, repository.resolve(first),
                                              repository.resolve(last), {.first_parent = true})
                              : range_between(repository, inner.from, inner.to, {});
    Space& space = range.space;
    if (space.seeks_fix) {
      throw Error("it moves backwards");
    }
    space.seeks_fix = seeks_fix;
    for (Node node = 0; node < space.graph.size(); ++node) {
      const std::string& id = space.labels[node].id;
      space.labels[node].repo = inner.name;
      space.subjects[node] = culprit.subject;
      if (id == inner.from && inner.is_whole_change && culprit.parent) {
        space.subjects[node] = *culprit.parent;
      } else if (id != inner.to) {
        inner.move_to(space.subjects[node].checkouts[inner.home.member], id);
      }
    }
    return range;
  }

  bool descend(const Inner& inner, const Culprit& culprit,
               const std::function<void(Culprit&)>& place, Result& result) {
    // Only a history that cannot be searched is a note. The search's own errors end the bisection.
    Range range;
    try {
      range = range_within(inner, culprit, result.seeks_fix);
    } catch (const Error& error) {
      return give_up(inner, culprit, std::string("It cannot be bisected: ") + error.what(), result);
    }
    Plan plan = context_.plan;
    plan.criteria.metrics = {culprit.metric};
    plan.rewrites_pins = !inner.home.is_in_worktree;
    plan.tell(
        fmt::format("{} brings in {} of {}, so the search goes on there.", short_id(culprit.label),
                    counted(static_cast<std::int64_t>(range.space.graph.candidates()), "commit"),
                    inner.subject));
    Result within =
        result_of(range.space, search(range.space, plan, context_.prober), plan.criteria);
    vet_culprits(range, within);
    for (Culprit& found : std::exchange(within.culprits, {})) {
      found.inherit(culprit);
      place(found);
      follow_up(inner.home, std::move(found), within);
    }
    if (within.stop == Stop::unusable_end || within.stop == Stop::ends_fail ||
        within.stop == Stop::nothing_builds) {
      const std::string why = std::exchange(within.notes, {}).front();
      give_up(inner, culprit, "Its commits cannot be tried. " + why, within);
    } else if (within.verdict == Verdict::no_regression) {
      within.notes.clear();
      give_up(inner, culprit, "That is not the cause.", within);
    }
    // The cause is in there, but it cannot be placed, so the commit that brings it stays the
    // answer.
    if (within.culprits.empty() && !within.candidates.empty()) {
      within.culprits.push_back(culprit);
    }
    const bool has_culprits = !within.culprits.empty();
    result.range += has_culprits ? within.range - 1 : 0;
    absorb(std::move(within), inner.subject, result);
    return has_culprits;
  }

  const CommitSearch& context_;
};

}  // namespace

void vet_culprits(const Range& range, Result& result) {
  for (Culprit& culprit : std::exchange(result.culprits, {})) {
    if (range.bases.contains(culprit.node)) {
      result.verdict = Verdict::inconclusive;
      result.notes.push_back(
          fmt::format("By {0}, {1:.12} already behaves like {3:.12}, though it is an ancestor of "
                      "{2:.12} too. So the change lies before it, and was undone on the way to "
                      "{2:.12}. Bisect between {1:.12} and an older commit to find the change, or "
                      "between {1:.12} and {2:.12} to find what undid it.",
                      name_of(culprit.metric), culprit.label.id, range.space.labels.front().id,
                      range.space.labels.back().id));
      continue;
    }
    if (range.space.graph.weights[culprit.node] < 1) {
      result.notes.push_back(
          fmt::format("{:.12} touches nothing that --path names.", culprit.label.id));
    }
    result.culprits.push_back(std::move(culprit));
  }
}

void follow_dependencies(const CommitSearch& context, bool opens_merges, Result& result) {
  for (Culprit& culprit : std::exchange(result.culprits, {})) {
    const auto member = std::ranges::find(context.members, culprit.label.repo, &Member::name);
    const auto place = static_cast<std::size_t>(member - context.members.begin());
    Descent(context).follow_up({member->repository, place, "", true, opens_merges},
                               std::move(culprit), result);
  }
}

}  // namespace ulpgate::bisect
