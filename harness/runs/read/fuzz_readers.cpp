// A libFuzzer target for every reader of logs, and for what is then done with a run.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "harness/base/error.h"
#include "harness/runs/compare/comparison.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer names it.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using ulpgate::runs::Run;
  const ulpgate::Descriptor file(::memfd_create("log", 0));
  if (::write(file.get(), data, size) != static_cast<ssize_t>(size)) {
    std::abort();
  }
  try {
    static Run previous;
    const Run run = ulpgate::runs::read_run("/proc/self/fd/" + std::to_string(file.get()));
    ulpgate::runs::compare_runs({std::exchange(previous, run)}, run);
  } catch (const ulpgate::Error&) {
    return 0;  // a refusal is a right answer
  }
  return 0;
}
