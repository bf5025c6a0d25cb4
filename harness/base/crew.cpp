#include "harness/base/crew.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

namespace ulpgate {
namespace {

using Body = std::function<void(std::size_t)>;

std::exception_ptr error_of(const Body& body, std::size_t number) {
  try {
    body(number);
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace

class Crew::Member {
 public:
  explicit Member(std::size_t number) : thread_([this, number] { serve(number); }) {}
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member() {
    start(nullptr);
    thread_.join();
  }

  /// Null ends the thread.
  void start(const Body* body) {
    body_ = body;
    set_busy(true);
  }

  std::exception_ptr finish() {
    await_busy(false);
    return error_;
  }

 private:
  void serve(std::size_t number) {
    for (await_busy(true); body_ != nullptr; await_busy(true)) {
      error_ = error_of(*body_, number);
      set_busy(false);
    }
  }

  void set_busy(bool value) {
    const std::scoped_lock lock(mutex_);
    is_busy_ = value;
    changed_.notify_all();
  }

  void await_busy(bool value) {
    const auto bedtime = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
    while (is_busy_ != value) {
      if (std::chrono::steady_clock::now() < bedtime) {
        std::this_thread::yield();
      } else {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return is_busy_ == value; });
      }
    }
  }

  const Body* body_ = nullptr;
  std::exception_ptr error_;
  std::atomic<bool> is_busy_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::thread thread_;  ///< last, as it uses the rest
};

Crew::Crew() = default;
Crew::~Crew() = default;

void Crew::run(std::size_t threads, const Body& body) {
  if (threads == 0) {
    return;
  }
  const std::size_t others = threads - 1;
  while (members_.size() < others) {
    members_.push_back(std::make_unique<Member>(members_.size() + 1));
  }
  for (std::size_t i = 0; i < others; ++i) {
    members_[i]->start(&body);
  }
  std::exception_ptr first = error_of(body, 0);
  for (std::size_t i = 0; i < others; ++i) {
    const std::exception_ptr error = members_[i]->finish();
    first = first ? first : error;
  }
  if (first) {
    std::rethrow_exception(first);
  }
}

}  // namespace ulpgate
