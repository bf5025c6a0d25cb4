#include "harness/bisect/space/range.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "harness/base/error.h"
#include "harness/base/text.h"

namespace ulpgate::bisect {
namespace {

using CommitsById = std::unordered_map<std::string, Commit>;

/// `tip` and its ancestors that are not in `known`, parents first.
std::vector<Commit> walk(const Repository& repository, const std::string& tip,
                         const CommitsById& known, bool first_parent) {
  std::vector<Commit> order;
  std::set<std::string> seen = {tip};
  std::vector<std::pair<Commit, std::size_t>> path = {{repository.commit(tip), 0}};
  while (!path.empty()) {
    auto& [commit, next] = path.back();
    commit.parents.resize(first_parent && !commit.parents.empty() ? 1 : commit.parents.size());
    if (next == commit.parents.size()) {
      order.push_back(std::move(commit));
      path.pop_back();
    } else if (const std::string parent = commit.parents[next++];
               !known.contains(parent) && seen.insert(parent).second) {
      path.emplace_back(repository.commit(parent), 0);
    }
  }
  return order;
}

CommitsById ancestors_of(const Repository& repository, const std::string& tip) {
  CommitsById commits;
  for (const Commit& commit : walk(repository, tip, {}, false)) {
    commits.emplace(commit.id, commit);
  }
  return commits;
}

void check_whole(const Repository& repository, const std::vector<Commit>& commits,
                 const CommitsById& before, const std::string& older) {
  const bool is_joined = std::ranges::any_of(commits, [&](const Commit& commit) {
    return std::ranges::any_of(commit.parents, [&](auto& id) { return before.contains(id); });
  });
  const bool is_cut =
      std::ranges::any_of(commits, [&](auto& commit) { return repository.is_cut_at(commit.id); });
  if (is_cut || (!is_joined && repository.is_shallow())) {
    throw Error(
        "this is a shallow clone, which lacks commits between the two ends. Run `git fetch "
        "--unshallow`, or in GitHub Actions check out with fetch-depth: 0.");
  }
  if (!is_joined) {
    throw Error(fmt::format(
        "{:.12} and {:.12} are unrelated: they have no common ancestor. Name two commits of one "
        "history.",
        older, commits.back().id));
  }
}

/// A filter only makes the other commits unlikely, so one that is too narrow costs runs and does
/// not mislead.
void weigh(Range& range, const Repository& repository, const std::vector<Commit>& commits,
           const RangeOptions& options) {
  constexpr double doubt = 0.002;
  std::vector<std::string> paths = options.paths;
  for (std::string& path : paths) {
    path = Path(path).lexically_normal().string();
    path = path == "." ? "*" : path.substr(0, path.find_last_not_of('/') + 1);
  }
  const std::set<std::string> touching =
      paths.empty()
          ? std::set<std::string>()
          : repository.touching(commits.front().id, commits.back().id, paths, options.first_parent);
  std::vector<double>& weights = range.space.graph.weights;
  weights.assign(commits.size(), 0);
  for (Node node = 1; node < commits.size(); ++node) {
    const bool is_candidate =
        !range.bases.contains(node) && (paths.empty() || touching.contains(commits[node].id));
    weights[node] = is_candidate ? 1 : 0;
  }
  const auto candidates = static_cast<double>(std::ranges::count(weights, 1.0));
  if (candidates == 0) {
    throw Error("no commit between the two ends touches " + join(paths) +
                ". --path takes paths from the top of the repository.");
  }
  const double others = static_cast<double>(weights.size()) - candidates;
  std::replace(weights.begin() + 1, weights.end(), 0.0, std::min(doubt * candidates / others, 0.1));
}

}  // namespace

Range range_between(const Repository& repository, const std::string& good, const std::string& bad,
                    const RangeOptions& options) {
  if (good == bad) {
    throw Error(fmt::format("--good and --bad are the same commit, {:.12}", good));
  }
  Range range;
  CommitsById before = ancestors_of(repository, good);
  range.space.seeks_fix = before.contains(bad);
  const std::string& older = range.space.seeks_fix ? bad : good;
  if (range.space.seeks_fix) {
    before = ancestors_of(repository, bad);
  }
  const std::vector<Commit> between =
      walk(repository, range.space.seeks_fix ? good : bad, before, options.first_parent);
  check_whole(repository, between, before, older);

  std::vector<Commit> commits;
  std::unordered_map<std::string, Node> nodes;
  const auto add = [&](const Commit& commit, std::vector<Node> parents) {
    nodes[commit.id] = commits.size();
    commits.push_back(commit);
    range.space.graph.parents.push_back(std::move(parents));
    range.space.subjects.push_back({{{commit.id}}});
    range.space.labels.push_back({commit.id, commit.subject, "", true});
  };
  add(before.at(older), {});
  for (const Commit& commit : between) {
    std::vector<Node> parents;
    for (const std::string& parent : commit.parents) {
      if (!nodes.contains(parent)) {
        range.bases.insert(commits.size());
        add(before.at(parent), {});
      }
      parents.push_back(nodes.at(parent));
    }
    add(commit, parents);
  }
  weigh(range, repository, commits, options);
  return range;
}

}  // namespace ulpgate::bisect
