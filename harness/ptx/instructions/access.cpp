#include "harness/ptx/instructions/access.h"

#include <fmt/format.h>

#include <cstring>

#include "harness/ptx/exec/cluster.h"
#include "harness/ptx/instructions/spaces.h"
#include "harness/ptx/memory/footprint.h"
#include "harness/ptx/sanitize/taint.h"

namespace ulpgate::ptx {
namespace {

std::string_view name_of(Space space) {
  constexpr std::array<std::string_view, 5> names = {"", "global memory", "shared memory",
                                                     "local memory", "the parameters"};
  return names.at(static_cast<std::size_t>(space));
}

std::string describe_access(Space space, const Region& region, Address generic, unsigned bytes,
                            bool writes) {
  const std::string what = fmt::format("{} of {} bytes", writes ? "write" : "read", bytes);
  if (space == Space::global && region.host == nullptr) {
    return fmt::format("{} at {:#x}, where nothing is allocated", what, generic);
  }
  const auto offset = static_cast<std::int64_t>(generic - region.start);
  return fmt::format("{} at offset {} of {} of {} bytes", what,
                     space == Space::global ? offset : static_cast<std::int32_t>(offset),
                     space == Space::global ? "an allocation" : name_of(space), region.size);
}

}  // namespace

Space space_of(Address generic) {
  for (const Space space : {Space::shared, Space::local, Space::parameter}) {
    if ((generic + (Address{1} << 47U)) >> 48U == window_of(space) >> 48U) {
      return space;
    }
  }
  return Space::global;
}

Mask unsure_lanes(const Warp& warp, const Step& step) {
  if (warp.shadow == nullptr) {
    return 0;
  }
  const std::uint32_t base = step.operands[step.outputs];
  Mask lanes = warp.unsure;
  for (unsigned lane = 0; lane < warp_size; ++lane) {
    const bool differs = warp.lanes<Address>(base)[lane] != warp.shadow_lanes<Address>(base)[lane];
    lanes |= differs ? lane_bits[lane] : 0;
  }
  return lanes & warp.active;
}

void note_poll(Warp& warp, const Step& step) {
  ++warp.polls;
  const Address address = address_of(warp, step, warp.first_lane());
  if ((step.space == Space::generic ? space_of(address) : step.space) == Space::global) {
    ++warp.block->global_polls;
    warp.block->polls_host = warp.block->polls_host || !GlobalMemory::is_device_address(address);
  }
}

LaneAccess::LaneAccess(Warp& warp, const Step& step, unsigned lane, unsigned bytes)
    : LaneAccess(warp, step, lane, step.space, address_of(warp, step, lane), bytes, bytes) {}

LaneAccess::LaneAccess(Warp& warp, const Step& step, unsigned lane, Space space, Address address,
                       unsigned bytes, unsigned alignment)
    : manner(manner_of(step)),
      warp_(warp),
      step_(step),
      lane_(lane),
      bytes_(bytes),
      alignment_(alignment),
      generic_(to_generic(space, address)),
      space_(space == Space::generic ? space_of(generic_) : space),
      owner_(space_ == Space::shared
                 ? &resolve_shared(*warp.block, generic_,
                                   space == Space::generic || step.reaches_cluster)
                 : warp.block),
      region_(space_ == Space::shared ? owner_->shared : region_of(warp, lane, space_, generic_)) {}

std::string_view LaneAccess::space_name() const {
  return name_of(space_);
}

bool LaneAccess::check(bool writes) const {
  const bool is_inside = region_.holds(generic_, bytes_) && (space_ != Space::parameter || !writes);
  const bool is_aligned = (generic_ & (alignment_ - 1)) == 0;
  if (warp_.is_shadow) {
    return is_inside && is_aligned;
  }
  if (!is_inside) {
    warp_.fault(lane_, Fault::Kind::illegal_address,
                "out-of-bounds " + describe_access(space_, region_, generic_, bytes_, writes));
  }
  if (!is_aligned) {
    warp_.fault(lane_, Fault::Kind::misaligned_address,
                "misaligned " + describe_access(space_, region_, generic_, bytes_, writes));
  }
  if (owner_ != warp_.block) {
    visit(warp_, step_, lane_, *owner_);
  }
  if (space_ == Space::global && is_counted) {
    count(warp_, writes, 1, bytes_);
  }
  return true;
}

void LaneAccess::watch_in_cluster(bool writes, bool is_new) const {
  if (space_ != Space::global || !is_watched_in_cluster(warp_, region_, writes)) {
    return;
  }
  ClusterRaceFinder& races = *warp_.block->cluster_races;
  ClusterRaceFinder::Use use{marks_of(generic_, bytes_), touch_of(warp_, step_, lane_, manner),
                             is_new};
  use.touch.writes = writes;
  if (const auto* store = is_landing ? nullptr : races.store_to(generic_, use.marks)) {
    report_early_use(warp_, lane_, store->touch, region_, generic_, writes);
  }
  if (races.has_several_blocks() && !step_.is_strong) {
    if (const auto* earlier = races.access(generic_, use)) {
      report_race(warp_, lane_, earlier->touch, region_, generic_, writes);
    }
  }
}

bool LaneAccess::read(void* value, void* taint) const {
  if (!check(false)) {
    return false;
  }
  const std::uint64_t offset = generic_ - region_.start;
  const std::byte* host = region_.host + offset;
  const std::byte* host_taint = region_.taint == nullptr ? nullptr : region_.taint + offset;
  if (space_ == Space::shared && !warp_.is_shadow) {
    watch_async(warp_, lane_, owner_->shared_start + offset, bytes_, /*writes=*/false);
    watch_read(warp_, lane_, touch_of(warp_, step_, lane_, manner), owner_->shared_start + offset,
               bytes_);
  } else if (const WriteBuffer::Line* line = warp_.block->writes->find(region_, generic_)) {
    host = &line->bytes[generic_ % line_bytes];
    host_taint = &line->taint[generic_ % line_bytes];
  }
  if (AccessLog* log = log_for(warp_, step_);
      space_ == Space::global && log != nullptr && log->logs_reads_of(region_)) {
    log->read(generic_, bytes_, step_.origin);
  }
  watch_in_cluster(/*writes=*/false, /*is_new=*/false);
  if (FootprintRecorder* recorder = warp_.block->recorder;
      space_ == Space::global && recorder != nullptr && !warp_.is_shadow && !step_.is_blind) {
    recorder->note_reads(region_.start, {&offset, 1}, bytes_, step_.is_strong);
  }
  std::memcpy(value, host, bytes_);
  if (host_taint == nullptr) {
    std::memset(taint, 0, bytes_);
    return false;
  }
  if (warp_.is_shadow) {
    toggle(value, host_taint, bytes_);
    return false;
  }
  std::memcpy(taint, host_taint, bytes_);
  return has_taint(taint, bytes_);
}

bool LaneAccess::write(const void* value, const void* taint) const {
  if (!check(true)) {
    return false;
  }
  WriteBuffer& writes = *warp_.block->writes;
  const std::uint64_t offset = generic_ - region_.start;
  WriteBuffer::Line* line =
      space_ == Space::global ? &writes.claim(region_, generic_, bytes_) : nullptr;
  std::byte* host = line != nullptr ? &line->bytes[generic_ % line_bytes] : region_.host + offset;
  std::byte* host_taint =
      line != nullptr ? &line->taint[generic_ % line_bytes] : region_.taint + offset;
  const bool is_new = std::memcmp(host, value, bytes_) != 0;
  if (warp_.is_shadow) {
    std::memcpy(host_taint, value, bytes_);
    toggle(host_taint, host, bytes_);
    if (line != nullptr && is_new) {
      writes.blame(generic_, bytes_, [&] { return taint_finding(warp_, step_, lane_); });
    }
    return false;
  }
  const bool is_tainted = taint != nullptr && has_taint(taint, bytes_);
  if (space_ == Space::shared) {
    if (!is_landing) {
      watch_async(warp_, lane_, owner_->shared_start + offset, bytes_, /*writes=*/true);
    }
    watch_write(warp_, lane_, touch_of(warp_, step_, lane_, manner), owner_->shared_start + offset,
                bytes_, is_new);
  } else if (line != nullptr) {
    writes.changes += is_new ? 1 : 0;
    watch_in_cluster(/*writes=*/true, is_new);
    if (AccessLog* log = log_for(warp_, step_)) {
      log->write(region_, generic_, value, bytes_, is_new, step_.origin);
    }
    if (FootprintRecorder* recorder = warp_.block->recorder) {
      recorder->note_writes(region_.start, {&offset, 1}, bytes_, step_.is_strong, is_new);
    }
    if (is_tainted) {
      writes.blame(generic_, bytes_, [&] { return taint_finding(warp_, step_, lane_); });
    }
  }
  std::memcpy(host, value, bytes_);
  is_tainted ? std::memcpy(host_taint, taint, bytes_) : std::memset(host_taint, 0, bytes_);
  return is_new;
}

void LaneAccess::log_sum() const {
  if (space_ == Space::global && !warp_.is_shadow && warp_.block->log != nullptr) {
    warp_.block->log->sum(region_, generic_, bytes_, step_.origin);
  }
}

Step& emit_access(Lowering& l, Handler handler, const Registers& outputs, const Location& where,
                  Registers inputs) {
  inputs.insert(inputs.begin(), l.resized(where.base, true));
  Step& step = l.emit(handler, outputs, inputs);
  step.space = where.space;
  step.immediate = where.offset;
  step.is_once = true;
  l.program().communicates |= step.is_strong && where.space <= Space::global;
  return step;
}

void take_ordering(Lowering& l) {
  l.ignore({"L1::", "L2::"});
  while (!l.take_any({"volatile", "relaxed", "acquire", "release", "acq_rel", "cv"}).empty()) {
    l.make_strong();
  }
  while (!l.take_any({"nc", "weak", "mmio", "cta", "cluster", "gpu", "sys", "ca", "cg", "cs", "lu",
                      "wb", "wt"})
              .empty()) {
  }
}

}  // namespace ulpgate::ptx
