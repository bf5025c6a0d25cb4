#include "harness/bisect/space/repository.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/bisect/space/git.h"

namespace ulpgate::bisect {
namespace {

std::string first_line(const std::string& text) {
  return text.substr(0, text.find('\n'));
}

}  // namespace

Repository::Repository(const Path& folder) : folder_(std::filesystem::absolute(folder)) {
  const Finished found = try_git(folder_, {"rev-parse", "--git-common-dir"});
  if (found.ending.code != 0) {
    throw Error(fmt::format("git cannot open {}: {}\nName the repository with --repo DIR.",
                            folder_.string(), last_lines(found.err, 4)));
  }
  git_dir_ = std::filesystem::canonical(folder_ / first_line(found.out));
  checkout_ = first_line(try_git(folder_, {"rev-parse", "--show-toplevel"}).out);
  if (const Path list = git_dir_ / "shallow"; std::filesystem::exists(list)) {
    std::ranges::move(split(read_text(list), '\n'), std::inserter(cuts_, cuts_.end()));
    cuts_.erase("");
  }
}

std::string Repository::find(const std::string& revision) const {
  const auto parsed = [&](const std::string& name) {
    return first_line(
        try_git(folder_, {"rev-parse", "--verify", "--quiet", "--end-of-options", name}).out);
  };
  // In two steps, since ":/words" takes all that follows as its words.
  const std::string object = parsed(revision);
  return object.empty() || object.starts_with('^') ? "" : parsed(object + "^{commit}");
}

std::string Repository::resolve(const std::string& revision) const {
  std::string id = find(revision);
  if (id.empty()) {
    throw Error(fmt::format("unknown revision '{}' in {}. {}", revision, folder_.string(),
                            is_shallow() ? "This is a shallow clone: run `git fetch --unshallow`."
                                         : "Check its spelling, or run `git fetch --tags`."));
  }
  return id;
}

/// From the top, and whatever the user's settings say of how a log looks.
std::string Repository::log(std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(),
                   {"--git-dir=.", "log", "--no-show-signature", "--no-notes", "--no-follow",
                    "--no-renames", "--no-color", "--ignore-submodules=none", "--encoding=UTF-8"});
  return git(git_dir_, arguments);
}

Commit Repository::commit(const std::string& id) const {
  if (!commits_.contains(id)) {
    const std::vector<std::string> fields =
        nul_separated(log({"-z", "--format=%H%x00%P%x00%s%x00%an%x00%ct", id, "--"}));
    for (std::size_t at = 0; at + 4 < fields.size(); at += 5) {
      const std::string& parents = fields[at + 1];
      commits_[fields[at]] = {
          fields[at], parents.empty() ? std::vector<std::string>() : split(parents, ' '),
          fields[at + 2], fields[at + 3], std::strtoll(fields[at + 4].c_str(), nullptr, 10)};
    }
  }
  return commits_.at(id);
}

std::vector<Commit> Repository::first_parents(const std::string& tip) const {
  std::vector<Commit> line = {commit(tip)};
  while (!line.back().parents.empty()) {
    Commit parent = commit(line.back().parents.front());
    parent.time = std::min(parent.time, line.back().time);
    line.push_back(std::move(parent));
  }
  return line;
}

std::string Repository::text_of(const std::string& commit, const std::string& file) const {
  return try_git(git_dir_, {"--git-dir=.", "cat-file", "blob", commit + ":" + file}).out;
}

std::vector<std::string> Repository::files_with(const std::string& commit,
                                                const std::string& pattern) const {
  std::vector<std::string> files =
      nul_separated(try_git(git_dir_, {"--git-dir=.", "grep", "--no-color", "-lIiEz", "-e", pattern,
                                       commit, "--"})
                        .out);
  for (std::string& file : files) {
    file.erase(0, commit.size() + 1);
  }
  return files;
}

Changes Repository::changes(const Commit& commit) const {
  Command command = {"--git-dir=.",
                     "diff-tree",
                     "-r",
                     "-z",
                     "--root",
                     "--no-commit-id",
                     "--ignore-submodules=none"};
  if (!commit.parents.empty()) {
    command.push_back(commit.parents.front());
  }
  command.push_back(commit.id);
  // Each is ":old-mode new-mode old-id new-id status", and then a path.
  const std::vector<std::string> fields = nul_separated(git(git_dir_, command));
  Changes result;
  for (std::size_t at = 0; at + 1 < fields.size(); at += 2) {
    result.files.push_back(fields[at + 1]);
    if (fields[at].starts_with(":160000 160000 ")) {
      const std::vector<std::string> words = split(fields[at], ' ');
      result.submodules.push_back({fields[at + 1], words.at(2), words.at(3)});
    }
  }
  return result;
}

std::set<std::string> Repository::touching(const std::string& older, const std::string& newer,
                                           const std::vector<std::string>& paths,
                                           bool first_parent) const {
  Command arguments = {"--full-history", "--name-only", "--format=%x00%H", older + ".." + newer};
  for (const char* option :
       first_parent ? std::vector{"--first-parent", "-m", "--"} : std::vector{"-c", "--"}) {
    arguments.emplace_back(option);
  }
  arguments.insert(arguments.end(), paths.begin(), paths.end());
  std::set<std::string> ids;
  for (const std::string& entry : nul_separated(log(arguments) + '\0')) {
    if (stripped(entry) != first_line(entry)) {
      ids.insert(first_line(entry));
    }
  }
  return ids;
}

}  // namespace ulpgate::bisect
