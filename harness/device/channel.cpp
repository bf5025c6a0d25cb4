#include "harness/device/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

namespace ulpgate {
namespace {

/// How many bytes a send or recv moved.
std::size_t progress(ssize_t result) {
  if (result == 0 || (result < 0 && errno != EINTR && errno != EAGAIN)) {
    throw Channel::Closed();
  }
  return static_cast<std::size_t>(std::max<ssize_t>(result, 0));
}

}  // namespace

void Channel::await(short event) {
  pollfd wanted{socket_.get(), event, 0};
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - Clock::now());
    if (::poll(&wanted, 1, static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, 60000))) >
        0) {
      return;
    }
    if (Clock::now() >= deadline_) {
      throw TimedOut();
    }
  }
}

void Channel::send(ByteSpan bytes) {
  while (!bytes.empty()) {
    await(POLLOUT);
    bytes = bytes.subspan(
        progress(::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT)));
  }
}

void Channel::receive(std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    await(POLLIN);
    bytes =
        bytes.subspan(progress(::recv(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT)));
  }
}

void Channel::send_text(std::string_view text) {
  const auto length = static_cast<std::uint32_t>(text.size());
  send(std::as_bytes(std::span(&length, 1)));
  send(std::as_bytes(std::span(text)));
}

std::string Channel::receive_text() {
  constexpr std::uint32_t longest = 1U << 24U;
  std::uint32_t length = 0;
  receive(std::as_writable_bytes(std::span(&length, 1)));
  if (length > longest) {
    throw Closed();  // the other end has lost its place
  }
  std::string text(length, '\0');
  receive(std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace ulpgate
