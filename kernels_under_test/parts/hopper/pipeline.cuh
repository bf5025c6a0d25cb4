// A ring of stages in shared memory, which a producer fills while consumers read earlier ones.
//
// An mbarrier counts down arrivals, and bytes that were announced to it. When both reach zero its
// phase is complete, and the next one starts. A waiter names a phase by its parity alone.
#pragma once

#include "../tensor_core.cuh"

/// TMA and wgmma reach shared memory through the "async proxy", which no barrier orders after
/// ordinary stores. A thread that has stored what they will use calls this before its barrier.
__device__ inline void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

class Mbarrier {
 public:
  // NOLINTBEGIN(readability-make-member-function-const): the instructions change the state.
  /// By one thread. The others may use it after fence_async_proxy and a barrier.
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                 :
                 : "r"(address()), "r"(arrivals)
                 : "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" : : "r"(address()) : "memory");
  }

  /// Arrives, and keeps the phase open until copies have also delivered `bytes`.
  __device__ void arrive_expecting(uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(address()), "r"(bytes)
                 : "memory");
  }
  // NOLINTEND(readability-make-member-function-const)

  /// Waits for the end of `phase`, which must be the current one or the one before it.
  __device__ void wait(int phase) const {
    while (!try_wait(phase)) {
    }
  }

  [[nodiscard]] __device__ uint32_t address() const { return shared_address(&state_); }

 private:
  /// It may sleep for a while, and then give up.
  [[nodiscard]] __device__ bool try_wait(int phase) const {
    uint32_t is_complete = 0;
    asm volatile(
        "{\n"
        ".reg .pred complete;\n"
        "mbarrier.try_wait.parity.shared::cta.b64 complete, [%1], %2;\n"
        "selp.u32 %0, 1, 0, complete;\n"
        "}"
        : "=r"(is_complete)
        : "r"(address()), "r"(phase & 1)
        : "memory");
    return is_complete != 0;
  }

  uint64_t state_;
};

/// Step s of a loop uses stage s % Stages, and phase s / Stages of that stage's two mbarriers.
template <class Stage, int Stages>
class Pipeline {
 public:
  /// By one thread, as Mbarrier::init. Each of `consumers` threads must release every step.
  __device__ void init(int consumers) {
    for (int i = 0; i < Stages; ++i) {
      full_[i].init(1);
      empty_[i].init(consumers);
    }
  }

  [[nodiscard]] __device__ Stage& stage(int step) { return stages_[step % Stages]; }

  /// The producer waits until the stage is free. Its copies, of `bytes` in all, must then report to
  /// the mbarrier that this returns.
  __device__ Mbarrier& acquire(int step, uint32_t bytes) {
    if (step >= Stages) {
      empty_[step % Stages].wait(step / Stages - 1);
    }
    full_[step % Stages].arrive_expecting(bytes);
    return full_[step % Stages];
  }

  /// A warp of consumers waits until the copies have landed.
  __device__ void await(int step) {
    full_[step % Stages].wait(step / Stages);
    __syncwarp();  // Lanes may leave the wait one by one, and wgmma needs them together.
  }

  /// A consumer lets the stage be overwritten. Every wgmma that reads it must have been waited for.
  __device__ void release(int step) { empty_[step % Stages].arrive(); }

 private:
  Stage stages_[Stages];
  Mbarrier full_[Stages];
  Mbarrier empty_[Stages];
};
