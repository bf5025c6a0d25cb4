#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

namespace ulpgate {

/// Threads for many short steps in a row. They stay awake between steps, since waking an idle core
/// of a busy virtual machine can take as long as a step. Each starts when it is first needed.
class Crew {
 public:
  Crew();
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew();

  /// Calls `body` for each number below `threads`, all at once, and 0 on the calling thread.
  /// When all have ended, it rethrows what the lowest number threw.
  void run(std::size_t threads, const std::function<void(std::size_t)>& body);

 private:
  class Member;
  std::vector<std::unique_ptr<Member>> members_;
};

}  // namespace ulpgate
