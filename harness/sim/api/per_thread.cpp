// Code that is built with --default-stream=per-thread calls each function that takes a stream by
// another name, for which the null stream is the thread's own.
#include <cstdint>

#include "harness/sim/state/streams.h"

namespace ulpgate::sim {
namespace {

class PerThreadCall {
 public:
  PerThreadCall() { is_null_stream_per_thread() = true; }
  PerThreadCall(const PerThreadCall&) = delete;
  PerThreadCall& operator=(const PerThreadCall&) = delete;
  ~PerThreadCall() { is_null_stream_per_thread() = false; }
};

using Word = std::uintptr_t;

}  // namespace

// None of these functions takes a floating-point value or more than 16 words. So passing on 16
// words, as they lie in registers and on the stack, serves for every signature.
#define ULPGATE_WORDS(T) \
  T a, T b, T c, T d, T e, T f, T g, T h, T i, T j, T k, T l, T m, T n, T o, T p
#define ULPGATE_PER_THREAD(alias, plain)                   \
  int plain_##alias(ULPGATE_WORDS(Word)) asm(#plain);      \
  int per_thread_##alias(ULPGATE_WORDS(Word)) asm(#alias); \
  int per_thread_##alias(ULPGATE_WORDS(Word)) {            \
    const PerThreadCall scope;                             \
    return plain_##alias(ULPGATE_WORDS());                 \
  }
#include "driver_per_thread_names.inc"
#include "per_thread_names.inc"
#undef ULPGATE_PER_THREAD
#undef ULPGATE_WORDS

}  // namespace ulpgate::sim
