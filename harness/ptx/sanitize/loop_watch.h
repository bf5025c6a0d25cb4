// Proves a loop endless, by finding a block in a state that it was in before.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace ulpgate::ptx {

class LoopWatch {
 public:
  /// To be called between the block's turns. `work` only grows, and `changes` grows with all that
  /// lies outside `state` and could matter. Returns whether the block is going round in a circle.
  bool observe(std::uint64_t work, std::uint64_t changes,
               const std::function<std::string()>& state);

 private:
  /// States are large, so they are looked at only now and then: at each doubling of the work that
  /// has changed nothing outside.
  static constexpr std::uint64_t first_look = std::uint64_t{1} << 22U;
  static constexpr int longest_circle = 16;

  std::uint64_t changes_ = UINT64_MAX;
  std::uint64_t quiet_since_ = 0;
  std::uint64_t next_look_ = first_look;
  int looks_left_ = 0;
  bool is_circling_ = false;
  std::string remembered_;
};

}  // namespace ulpgate::ptx
