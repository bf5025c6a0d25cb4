#include "harness/bisect/run/workspace.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/bisect/space/git.h"

namespace ulpgate::bisect {
namespace {

namespace fs = std::filesystem;

/// Besides those in use: for the good end, and for the commit on the other side of a culprit.
constexpr std::size_t spare_worktrees = 2;
constexpr std::size_t spare_builds = 11;

void set_for_member(const Member& member, const std::string& prefix, const std::string& value,
                    Job& job) {
  if (!member.name.empty()) {
    job.variables[prefix + member.variable()] = value;
    job.variables[prefix + upper_case(member.variable())] = value;
  }
}

}  // namespace

Workspace::Workspace(const Members& members, const std::vector<std::vector<Patch>>& patches,
                     WorkspaceOptions options)
    : members_(members),
      options_(std::move(options)),
      slots_(std::max<std::size_t>(members.size(), 1),
             std::vector<Slot>(options_.jobs + (keeps_builds() ? spare_builds : spare_worktrees))),
      is_kept_(keeps_builds()) {
  const bool resumes = keeps_builds() && options_.resumes;
  for (std::size_t member = 0; member < members.size(); ++member) {
    const Path root = options_.root.string() + (member == 0 ? "" : fmt::format("-{}", member));
    worktrees_.push_back(std::make_unique<Worktrees>(
        *members[member].repository, root, patches.at(member), options_.is_incremental, resumes));
    worktrees_.back()->set_kept(is_kept_);
  }
  if (!resumes) {
    fs::remove_all(options_.root);
  }
  for (std::size_t member = 0; member < slots_.size(); ++member) {
    for (std::size_t number = 0; number < slots_[member].size(); ++number) {
      const Path file = marker(member, number);
      if (const std::vector<std::string> fields =
              nul_separated(fs::exists(file) ? read_text(file) : "");
          fields.size() == 3) {
        slots_[member][number] = {fields[0], fields[1], fields[2], 1};
      }
    }
  }
  round_ = 1;
}

Workspace::~Workspace() {
  if (std::error_code ignored; !is_kept_ && members_.empty()) {
    fs::remove_all(options_.root, ignored);
  }
}

void Workspace::finish() {
  is_kept_ = false;
  for (const std::unique_ptr<Worktrees>& each : worktrees_) {
    each->set_kept(false);
  }
}

Path Workspace::marker(std::size_t member, std::size_t number) const {
  return options_.root / fmt::format("built-{}-{}", member, number);
}

bool Workspace::claim(const Path& probe, std::size_t member, const Checkout& checkout, Job& job) {
  // A kept build of another repository serves with any commit of the first.
  const std::string key = key_of(member > 0 && keeps_builds() ? Subject{{checkout}} : job.subject);
  std::vector<Slot>& slots = slots_[member];
  // The free one that holds it, or else the one that has been idle longest.
  const auto best = std::ranges::min_element(slots, {}, [&](const Slot& slot) {
    return std::tuple(slot.last_round == round_, slot.key != key, slot.last_round);
  });
  const auto number = static_cast<std::size_t>(best - slots.begin());
  const bool is_in_place = best->key == key;
  // Until the probe has cleaned up, it may hold anything, such as a checkpoint.
  Slot slot = std::exchange(*best, {.last_round = round_});
  fs::remove(marker(member, number));
  slot.key = key;
  slot.last_round = round_;
  if (member == 0) {
    const Path folder = options_.root / fmt::format("build-{}", number);
    if (!is_in_place && !options_.is_incremental) {
      fs::remove_all(folder);
    }
    fs::create_directories(folder);
    job.variables["ULPGATE_BUILD_DIR"] = folder;
  }
  if (!members_.empty()) {
    const Path folder = worktrees_[member]->folder(number);
    slot.remark = is_in_place ? slot.remark : worktrees_[member]->check_out(number, checkout);
    job.remark = job.remark.empty() ? slot.remark : job.remark;
    (member == 0 ? job.directory : job.other_worktrees.emplace_back()) = folder;
    set_for_member(members_[member], "ULPGATE_DIR_", folder, job);
    set_for_member(members_[member], "ULPGATE_COMMIT_", checkout.commit, job);
  }
  uses_.push_back({probe, member, number, slot});
  return is_in_place;
}

bool Workspace::prepare(const Path& probe, Job& job) {
  std::erase_if(uses_, [&](const Use& use) { return use.slot.last_round != round_; });
  const Subject& subject = job.subject;
  bool is_in_place =
      claim(probe, 0, members_.empty() ? Checkout() : subject.checkouts.front(), job);
  if (members_.empty()) {
    return is_in_place;
  }
  const std::size_t first = uses_.size() - 1;
  for (std::size_t member = 1; member < members_.size(); ++member) {
    Checkout checkout = subject.checkouts[member];
    if (checkout.commit.empty()) {
      checkout.commit = members_[member].pinned_in(
          job.directory,
          members_.front().repository->commit(subject.checkouts.front().commit).time);
    }
    is_in_place = claim(probe, member, checkout, job) && is_in_place;
  }
  job.is_private = job.log.is_relative() && !job.log.lexically_normal().string().starts_with(".");
  job.cleans_up = !options_.is_incremental;
  job.variables["ULPGATE_COMMIT"] = subject.checkouts.front().commit;
  const std::string companions =
      join(job.other_worktrees, [](const Path& each) { return each.string(); });
  return std::exchange(uses_[first].slot.companions, companions) == companions && is_in_place;
}

void Workspace::note_built(const Path& probe) {
  for (const Use& use : uses_) {
    if (use.probe != probe) {
      continue;
    }
    const Slot& slot = slots_[use.member][use.number] = use.slot;
    if (keeps_builds()) {
      write_atomically(marker(use.member, use.number),
                       slot.key + '\0' + slot.remark + '\0' + slot.companions + '\0');
    }
  }
}

bool Workspace::has_build(const Subject& subject) const {
  return std::ranges::count(slots_.front(), key_of(subject), &Slot::key) > 0;
}

}  // namespace ulpgate::bisect
