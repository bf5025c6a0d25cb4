#pragma once

#include <condition_variable>
#include <thread>

#include "harness/device/worker/runtime.h"

namespace ulpgate {

/// While it lives, it tells the parent now and then that the simulator is at work, if it is. So a
/// slow simulation can be told from a launcher that hangs. Nothing else may use the channel.
class Heartbeat {
 public:
  Heartbeat(const Runtime& runtime, Channel& channel)
      : thread_(
            [&runtime, &channel](const std::stop_token& stop) { beat(runtime, channel, stop); }) {}

 private:
  static void beat(const Runtime& runtime, Channel& channel, const std::stop_token& stop) {
    constexpr std::chrono::milliseconds period{50};
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleeper;
    std::uint64_t seen = runtime.activity();
    while (!sleeper.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) {
      const std::uint64_t activity = runtime.activity();
      if (std::exchange(seen, activity) == activity && activity % 2 == 0) {
        continue;
      }
      try {
        send(channel, Reply{.is_heartbeat = true});
      } catch (const Channel::Closed&) {
        return;
      }
    }
  }

  std::jthread thread_;
};

}  // namespace ulpgate
