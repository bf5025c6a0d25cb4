#include "harness/bisect/repository.h"

#include <fmt/format.h>
#include <git2.h>

#include <algorithm>
#include <array>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/bisect/git.h"

namespace ulpgate::bisect {
namespace {

template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

std::string last_error() {
  const git_error* error = git_error_last();
  return error == nullptr ? "unknown error" : error->message;
}

void require(int status, const Path& folder) {
  if (status < 0) {
    throw Error(fmt::format("cannot read the repository {}: {}. Try `git fsck` there.",
                            folder.string(), last_error()));
  }
}

void start_libgit2() {
  static const bool is_started = [] {
    git_libgit2_init();
    // Neither changes how commits and trees are stored.
    std::array extensions = {"worktreeconfig", "partialclone"};
    return git_libgit2_opts(GIT_OPT_SET_EXTENSIONS, extensions.data(), extensions.size()) == 0;
  }();
  if (!is_started) {
    throw Error("cannot start libgit2: " + last_error());
  }
}

/// libgit2's own words are often wrong: it reports a folder of another user as a missing setting.
Error cannot_open(const Path& folder) {
  const std::string theirs = last_error();
  if (const Finished found = try_git(folder, {"rev-parse", "--git-dir"}); found.ending.code != 0) {
    return Error{fmt::format("git cannot open {}: {}\nName the repository with --repo DIR.",
                             folder.string(), last_lines(found.err, 4))};
  }
  return Error{fmt::format(
      "libgit2 cannot read the repository {}: {}. It reads SHA-1 repositories that you own, whose "
      "references are files. Bisect a copy of that kind, as `git clone` or `git fast-export` "
      "makes.",
      folder.string(), theirs)};
}

std::string text_of(const git_oid& id) {
  return git_oid_tostr_s(&id);
}

Owned<git_commit> look_up(git_repository* repository, const std::string& id, const Path& folder) {
  git_oid number;
  git_commit* found = nullptr;
  require(git_oid_fromstr(&number, id.c_str()), folder);
  require(git_commit_lookup(&found, repository, &number), folder);
  return {found, git_commit_free};
}

Owned<git_diff> diff_of(git_repository* repository, const std::string& from, const std::string& to,
                        std::vector<std::string> paths, const Path& folder) {
  const auto tree_of = [&](const std::string& id) {
    git_tree* tree = nullptr;
    if (!id.empty()) {
      require(git_commit_tree(&tree, look_up(repository, id, folder).get()), folder);
    }
    return Owned<git_tree>(tree, git_tree_free);
  };
  std::vector<char*> patterns;
  patterns.reserve(paths.size());
  for (std::string& path : paths) {
    patterns.push_back(path.data());
  }
  git_diff_options options;
  git_diff_options_init(&options, GIT_DIFF_OPTIONS_VERSION);
  options.pathspec = {patterns.data(), patterns.size()};
  options.ignore_submodules = GIT_SUBMODULE_IGNORE_NONE;
  git_diff* diff = nullptr;
  require(
      git_diff_tree_to_tree(&diff, repository, tree_of(from).get(), tree_of(to).get(), &options),
      folder);
  return {diff, git_diff_free};
}

}  // namespace

Repository::Repository(const Path& folder) : folder_(std::filesystem::absolute(folder)) {
  start_libgit2();
  git_repository* opened = nullptr;
  if (git_repository_open_ext(&opened, folder_.c_str(), GIT_REPOSITORY_OPEN_CROSS_FS, nullptr) <
      0) {
    throw cannot_open(folder_);
  }
  handle_.reset(opened, git_repository_free);
  if (const Path list = git_dir() / "shallow"; std::filesystem::exists(list)) {
    std::ranges::move(split(read_text(list), '\n'), std::inserter(cuts_, cuts_.end()));
    cuts_.erase("");
  }
}

Path Repository::git_dir() const {
  return std::filesystem::canonical(git_repository_commondir(handle_.get()));
}

Path Repository::checkout() const {
  const char* folder = git_repository_workdir(handle_.get());
  return folder == nullptr ? "" : folder;
}

std::string Repository::resolve(const std::string& revision) const {
  git_object* named = nullptr;
  git_object* peeled = nullptr;
  if (git_revparse_single(&named, handle_.get(), revision.c_str()) == 0) {
    git_object_peel(&peeled, named, GIT_OBJECT_COMMIT);
    git_object_free(named);
  }
  if (peeled == nullptr) {
    throw Error(fmt::format("unknown revision '{}' in {}. {}", revision, folder_.string(),
                            is_shallow() ? "This is a shallow clone: run `git fetch --unshallow`."
                                         : "Check its spelling, or run `git fetch --tags`."));
  }
  return text_of(*git_object_id(Owned<git_object>(peeled, git_object_free).get()));
}

Commit Repository::commit(const std::string& id) const {
  const Owned<git_commit> found = look_up(handle_.get(), id, folder_);
  const char* subject = git_commit_summary(found.get());
  Commit result{id, {}, subject == nullptr ? "" : subject, git_commit_author(found.get())->name};
  for (unsigned place = 0; !is_cut_at(id) && place < git_commit_parentcount(found.get()); ++place) {
    result.parents.push_back(text_of(*git_commit_parent_id(found.get(), place)));
  }
  return result;
}

Changes Repository::changes(const Commit& commit) const {
  const Owned<git_diff> diff = diff_of(
      handle_.get(), commit.parents.empty() ? "" : commit.parents.front(), commit.id, {}, folder_);
  Changes result;
  for (std::size_t place = 0; place < git_diff_num_deltas(diff.get()); ++place) {
    const git_diff_delta& delta = *git_diff_get_delta(diff.get(), place);
    result.files.emplace_back(delta.new_file.path);
    if (delta.old_file.mode == GIT_FILEMODE_COMMIT && delta.new_file.mode == GIT_FILEMODE_COMMIT) {
      result.submodules.push_back(
          {delta.new_file.path, text_of(delta.old_file.id), text_of(delta.new_file.id)});
    }
  }
  return result;
}

bool Repository::touches(const Commit& commit, const std::vector<std::string>& paths) const {
  return std::ranges::all_of(commit.parents, [&](const std::string& parent) {
    return git_diff_num_deltas(diff_of(handle_.get(), parent, commit.id, paths, folder_).get()) > 0;
  });
}

}  // namespace ulpgate::bisect
