#include "harness/bisect/run/interrupt.h"

#include <csignal>
#include <initializer_list>

namespace ulpgate::bisect {
namespace {

volatile std::sig_atomic_t has_signal = 0;

}  // namespace

void catch_interrupts() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    // Under nohup a hang-up is ignored, and stays so.
    if (std::signal(number, [](int) { has_signal = 1; }) == SIG_IGN && number == SIGHUP) {
      std::signal(number, SIG_IGN);
    }
  }
}

bool is_interrupted() {
  return has_signal != 0;
}

}  // namespace ulpgate::bisect
