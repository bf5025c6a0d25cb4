// The socket between the parent and a worker.
#pragma once

#include <chrono>
#include <span>
#include <string>

#include "harness/base/file.h"

namespace ulpgate {

/// The descriptor on which a worker finds its end.
inline constexpr int worker_descriptor = 3;

class Channel {
 public:
  using Clock = std::chrono::steady_clock;
  struct Closed : std::exception {};
  struct TimedOut : std::exception {};

  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  /// Sending and receiving throw TimedOut from then on.
  void set_deadline(Clock::time_point deadline) { deadline_ = deadline; }

  void send(ByteSpan bytes);
  void receive(std::span<std::byte> bytes);
  /// Text goes with its length.
  void send_text(std::string_view text);
  std::string receive_text();

 private:
  void await(short event);

  Descriptor socket_;
  Clock::time_point deadline_ = Clock::time_point::max();
};

}  // namespace ulpgate
