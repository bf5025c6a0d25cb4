// An mbarrier: a barrier that is an object in shared memory, and counts both arrivals and bytes.
// Its layout is the implementation's to choose, so its word holds only a mark.
#pragma once

#include "harness/ptx/hopper/state.h"

namespace ulpgate::ptx {

/// An mbarrier as one lane uses it.
class MbarrierUse {
 public:
  static constexpr std::uint32_t max_count = (1U << 20U) - 1;

  /// Faults unless a valid one lies at that shared address, and its init is known to the lane.
  MbarrierUse(Warp& warp, const Step& step, unsigned lane, Address address);
  static void initialise(Warp& warp, const Step& step, unsigned lane, Address address,
                         std::uint32_t count);
  void invalidate();

  /// Expects `bytes` more, and arrives. Returns the token of the state before.
  std::uint64_t arrive(std::uint32_t count, std::uint32_t bytes, bool drops);
  void expect_bytes(std::uint32_t bytes);
  void complete_bytes(std::uint32_t bytes);
  /// Whether the phase of that parity is over.
  bool test(std::uint32_t parity);
  /// The copy's bytes count when it lands.
  void expect_copy(std::shared_ptr<const Delivery> delivery);

  [[nodiscard]] Block& owner() const { return *owner_; }
  /// For a copy that completes in the phase that is open.
  [[nodiscard]] AsyncTouch touch_for_copy(bool writes) const;

  static std::uint32_t parity_of(std::uint64_t token) { return token >> 32U; }
  static std::uint32_t pending_of(std::uint64_t token) { return static_cast<std::uint32_t>(token); }

 private:
  [[nodiscard]] Touch touch() const;
  void release();
  void close_full_phase();

  Warp& warp_;
  const Step& step_;
  unsigned lane_;
  Block* owner_ = nullptr;
  Mbarrier* barrier_ = nullptr;
};

}  // namespace ulpgate::ptx
