#include "harness/ptx/sanitize/loop_watch.h"

#include "harness/base/hash.h"

namespace ulpgate::ptx {

bool LoopWatch::observe(std::uint64_t work, std::uint64_t changes,
                        const std::function<std::string()>& state) {
  if (changes != changes_) {
    *this = {};
    changes_ = changes;
    quiet_since_ = work;
  } else if (looks_left_ > 0 && !is_circling_) {
    --looks_left_;
    is_circling_ = hash_of(state()) == remembered_;
  } else if (work - quiet_since_ >= next_look_ && !is_circling_) {
    next_look_ = 2 * (work - quiet_since_);
    looks_left_ = longest_circle;
    remembered_ = hash_of(state());
  }
  return is_circling_;
}

}  // namespace ulpgate::ptx
