#include "harness/bisect/space/worktrees.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/hash.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/bisect/space/git.h"

namespace ulpgate::bisect {
namespace {

namespace fs = std::filesystem;

constexpr const char* owners_file = "owners";

bool is_within(const Path& path, const Path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

std::string setting(const Path& git_dir, const std::string& name) {
  return stripped(try_git(git_dir, {"--git-dir=.", "config", "--get", name}).out);
}

bool has_commit(const Path& git_dir, const std::string& commit) {
  return fs::is_directory(git_dir) &&
         try_git(git_dir, {"--git-dir=.", "cat-file", "-e", commit + "^{commit}"}).ending.code == 0;
}

/// The submodules of a commit: its id for each path.
std::map<std::string, std::string> links_of(const Path& git_dir, const std::string& commit) {
  constexpr std::string_view link = "160000 commit ";
  std::map<std::string, std::string> links;
  for (const std::string& entry :
       nul_separated(git(git_dir, {"--git-dir=.", "ls-tree", "-r", "-z", "--full-tree", commit}))) {
    if (const std::size_t tab = entry.find('\t'); entry.starts_with(link)) {
      links[entry.substr(tab + 1)] = entry.substr(link.size(), tab - link.size());
    }
  }
  return links;
}

/// The settings of .gitmodules, such as "submodule.NAME.path".
std::map<std::string, std::string> declarations_in(const Path& folder) {
  std::map<std::string, std::string> settings;
  for (const std::string& entry :
       nul_separated(try_git(folder, {"config", "--file", ".gitmodules", "--list", "-z"}).out)) {
    settings[entry.substr(0, entry.find('\n'))] = entry.substr(entry.find('\n') + 1);
  }
  return settings;
}

/// `url` may be relative to its superproject's, as "../other.git" is.
std::string absolute_url(std::string url, std::string base) {
  if (!url.starts_with("./") && !url.starts_with("../")) {
    return url;
  }
  base.erase(base.find_last_not_of('/') + 1);
  for (; url.starts_with("./") || url.starts_with("../"); url.erase(0, url.find('/') + 1)) {
    if (const std::size_t cut = base.find_last_of("/:");
        url.starts_with("../") && cut != std::string::npos) {
      base.erase(base[cut] == ':' ? cut + 1 : cut);
    }
  }
  return base + (base.ends_with(':') ? "" : "/") + url;
}

void revert(const Path& folder, const std::string& commit) {
  const bool is_merge =
      try_git(folder, {"rev-parse", "--verify", "--quiet", commit + "^2"}).ending.code == 0;
  Command command = {"revert", "--no-commit", commit};
  if (is_merge) {
    command.insert(command.begin() + 1, "--mainline=1");
  }
  git(folder, command);
}

/// A pin's file must be the worktree's own, and no link out of it.
void apply_edit(const Edit& edit, const Path& top) {
  const Path file = fs::canonical(top / edit.file);
  if (!is_within(file, top)) {
    throw Error(edit.file + " lies outside the worktree");
  }
  const fs::perms mode = fs::status(file).permissions();
  const std::string text = read_text(file);
  std::string edited;
  for (std::size_t start = 0, end = 0; start < text.size(); start = end) {
    end = std::min(text.find('\n', start), text.size() - 1) + 1;
    const std::string line = text.substr(start, end - start);
    edited += stripped(line) == edit.from ? replaced(line, edit.from, edit.to) : line;
  }
  if (edited == text && edit.from != edit.to) {
    throw Error(edit.file + " lacks the line to move: " + edit.from);
  }
  // pip takes no git address in a file that has hashes, and these are of another version.
  static const RE2 hashes(R"((?:[ \t]*\\\r?\n)?[ \t]+--hash=\S+)", RE2::Latin1);
  RE2::GlobalReplace(&edited, hashes, "");
  write_atomically(file, edited);
  fs::permissions(file, mode);
}

/// Where LFS is not set up, or is told to skip, a checkout would hold pointers with no complaint.
Command lfs_settings_for(const Path& git_dir) {
  const std::string filter = setting(git_dir, "filter.lfs.process");
  if (filter.empty() ? !setting(git_dir, "filter.lfs.smudge").empty()
                     : filter.find("--skip") == std::string::npos) {
    return {};
  }
  return {"-c", "filter.lfs.process=git-lfs filter-process", "-c", "filter.lfs.required=true"};
}

}  // namespace

Patch read_patch(const Repository& repository, const std::string& name) {
  if (!fs::exists(name)) {
    try {
      const std::string id = repository.resolve(name);
      return {name, git(repository.git_dir(), {"--git-dir=.", "diff-tree", "--patch", "--binary",
                                               "--full-index", id + "^", id})};
    } catch (const Error&) {
      throw Error("--patch " + name + " is neither a file nor a commit that has a parent");
    }
  }
  const Finished parsed = try_git("/", {"apply", "--numstat", fs::absolute(name)});
  if (parsed.ending.code != 0 || parsed.out.empty()) {
    throw Error(
        fmt::format("{} is not a patch: {}\nMake one with `git diff` or `git format-patch`.", name,
                    last_lines(parsed.err, 2)));
  }
  return {name, read_text(name)};
}

Worktrees::Worktrees(const Repository& repository, const Path& root, std::vector<Patch> patches,
                     bool is_incremental, bool resumes)
    : git_dir_(repository.git_dir()),
      checkout_(repository.checkout()),
      root_(fs::weakly_canonical(root)),
      patches_(std::move(patches)),
      is_incremental_(is_incremental),
      lfs_settings_(lfs_settings_for(git_dir_)) {
  if (fs::exists(root_ / owners_file)) {
    std::ranges::move(nul_separated(read_text(root_ / owners_file)),
                      std::inserter(owners_, owners_.end()));
  }
  if (!resumes) {
    remove_all();
  }
}

Worktrees::~Worktrees() {
  try {
    if (!is_kept_) {
      remove_all();
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next search tries again.
  }
}

/// `git worktree prune` would also take the user's own worktrees on drives that are not mounted.
void Worktrees::remove_all() {
  std::error_code ignored;
  for (const Path& owner : owners_) {
    for (const fs::directory_entry& entry : fs::directory_iterator(owner / "worktrees", ignored)) {
      if (const Path pointer = entry.path() / "gitdir";
          fs::exists(pointer) &&
          is_within((entry.path() / stripped(read_text(pointer))).lexically_normal(), root_)) {
        fs::remove_all(entry.path(), ignored);
      }
    }
    fs::remove(owner / "worktrees", ignored);  // if it is empty
  }
  fs::remove_all(root_, ignored);
}

Path Worktrees::folder(std::size_t slot) const {
  return root_ / fmt::format("ulpgate-{}", slot);
}

Path Worktrees::source_of(const std::string& path, const Checkout& state) {
  if (!sources_.contains({path, state})) {
    // All its runs came from the journal. No probe uses a slot of this number.
    check_out(~std::size_t{0}, state);
  }
  if (!sources_.contains({path, state})) {
    throw Error("the repository has no copy of it, and .gitmodules gives no address");
  }
  return sources_.at({path, state});
}

void Worktrees::forget(const Path& folder) {
  // A run may have put a link to the user's own files in place of a folder above it.
  if (is_within(fs::weakly_canonical(folder.parent_path()), root_)) {
    fs::remove_all(folder);
  }
  std::erase_if(added_, [&](const auto& each) { return is_within(each.first, folder); });
}

void Worktrees::add(const Path& folder, const Path& git_dir, const std::string& commit) {
  forget(folder);
  owners_.insert(git_dir);
  write_atomically(root_ / owners_file,
                   join(owners_, [](const Path& owner) { return owner.string() + '\0'; }, ""));
  git(git_dir, {"--git-dir=.", "worktree", "add", "--force", "--force", "--detach", "--no-checkout",
                folder, commit});
  added_[folder] = git_dir;
}

Path Worktrees::fetch(const std::string& url, const std::string& commit) {
  Path clone = root_ / "modules" / hash_of(url);
  if (!fs::exists(clone)) {
    fs::create_directories(root_);
    git(root_, {"clone", "--quiet", "--bare", "--", url, clone});
  }
  if (!has_commit(clone, commit)) {
    git(clone, {"--git-dir=.", "fetch", "--quiet", "origin", commit});
  }
  return clone;
}

/// The user's own copy serves if it has the commit, which needs no network.
Worktrees::Module Worktrees::submodule(const Path& folder, const Module& parent,
                                       const std::string& path, const std::string& commit) {
  std::map<std::string, std::string> declared = declarations_in(folder);
  const auto entry = std::ranges::find_if(declared, [&](const auto& each) {
    return each.first.starts_with("submodule.") && each.first.ends_with(".path") &&
           each.second == path;
  });
  Module module{{}, parent.path + path + "/"};
  std::vector<Path> copies;
  if (entry != declared.end()) {
    const std::string key = entry->first.substr(0, entry->first.rfind('.'));
    const Path copy =
        (parent.git_dir / "modules" / key.substr(key.find('.') + 1)).lexically_normal();
    copies.push_back(is_within(copy, parent.git_dir) ? copy : "");
    module.url = setting(parent.git_dir, key + ".url");
    module.url = absolute_url(module.url.empty() ? declared[key + ".url"] : module.url, parent.url);
  }
  if (const Path own = checkout_ / module.path; !checkout_.empty() && fs::exists(own / ".git")) {
    copies.emplace_back(
        stripped(try_git(own, {"rev-parse", "--path-format=absolute", "--git-common-dir"}).out));
  }
  const auto copy =
      std::ranges::find_if(copies, [&](auto& each) { return has_commit(each, commit); });
  try {
    if (copy != copies.end()) {
      module.git_dir = *copy;
    } else if (!module.url.empty()) {
      module.git_dir = fetch(module.url, commit);
    }
  } catch (const Error& error) {
    throw Error(fmt::format(
        "the submodule {} lacks {:.12}. Run `git submodule update --init --recursive`, and `git "
        "fetch` in it. {}",
        parent.path + path, commit, error.what()));
  }
  return module;
}

void Worktrees::check_out(const Path& top, const Module& module, const std::string& commit,
                          const Checkout& state) {
  const Path folder = (top / module.path / "x").parent_path();
  const std::map<std::string, std::string> links = links_of(module.git_dir, commit);
  for (const auto& [other, git_dir] : std::map(added_)) {
    const auto is_kept = [&, &other = other](auto& link) {
      return is_within(other, folder / link.first);
    };
    if (other != folder && is_within(other, folder) && std::ranges::none_of(links, is_kept)) {
      forget(other);
    }
  }
  if (!added_.contains(folder) || added_[folder] != module.git_dir ||
      !fs::exists(folder / ".git")) {
    add(folder, module.git_dir, commit);
  }
  Command checkout = lfs_settings_;
  checkout.insert(checkout.end(), {"checkout", "--quiet", "--force", "--detach", commit});
  git(folder, checkout);
  if (!state.reverted.empty() && state.reverted_in == module.path) {
    revert(folder, state.reverted);
  }
  if (!is_incremental_) {
    git(folder, {"clean", "--quiet", "-ffdx"});
  }
  const bool is_reverted = !state.reverted.empty();
  for (const auto& [path, id] :
       is_reverted ? links_of(module.git_dir, stripped(git(folder, {"write-tree"}))) : links) {
    const auto pin = state.pins.find(module.path + path);
    const std::string& wanted = pin == state.pins.end() ? id : pin->second;
    // As in git, a link that .gitmodules does not explain stays an empty folder.
    if (const Module inner = submodule(folder, module, path, wanted); !inner.git_dir.empty()) {
      sources_[{module.path + path, state}] = inner.git_dir;
      check_out(top, inner, wanted, state);
    }
  }
}

std::string Worktrees::check_out(std::size_t slot, const Checkout& state) {
  const Path top = folder(slot);
  Module module{git_dir_, "", setting(git_dir_, "remote.origin.url")};
  if (module.url.empty()) {
    module.url = checkout_.empty() ? git_dir_ : checkout_;
  }
  try {
    check_out(top, module, state.commit, state);
  } catch (const Error&) {
    // The last run may have left anything behind, such as a lock.
    forget(top);
    check_out(top, module, state.commit, state);
  }
  std::string remark = apply_patches(top);
  for (const Edit& edit : state.edits) {
    apply_edit(edit, top);
  }
  return remark;
}

std::string Worktrees::apply_patches(const Path& top) {
  std::vector<std::string> remarks;
  for (const Patch& patch : patches_) {
    const Path file = root_ / "carried.patch";
    write_atomically(file, patch.text);
    const auto applies = [&](Command options) {
      options.insert(options.begin(), "apply");
      options.push_back(file);
      return try_git(top, options).ending.code == 0;
    };
    if (applies({"--reverse", "--check"}) || applies({"--index"}) || applies({})) {
      continue;
    }
    const std::string before = stripped(git(top, {"write-tree"}));
    if (!applies({"--3way"})) {
      git(top, {"read-tree", "--reset", "-u", before});
      remarks.push_back("the patch " + patch.name + " did not apply");
    }
  }
  return join(remarks);
}

}  // namespace ulpgate::bisect
