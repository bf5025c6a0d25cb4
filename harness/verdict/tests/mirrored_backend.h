// For tests: a backend whose memory and work are the host's, so that it is as quick as the CPU.
#pragma once

#include <cstdlib>

#include "reference/backend/cpu.h"

namespace ulpgate::testing {

class MirroredBackend : public Backend {
 public:
  explicit MirroredBackend(std::size_t bytes) : free_bytes_(bytes) {}

  void begin() override {}
  void end() noexcept override {}
  [[nodiscard]] std::size_t free_bytes() const override { return free_bytes_; }
  void* allocate(std::size_t bytes) override { return std::malloc(bytes); }
  void release(void* address) noexcept override { std::free(address); }
  void upload(const void* from, void* to, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }
  void download(const void* from, void* to, std::size_t bytes) override {
    std::memcpy(to, from, bytes);
  }
  void run(const Step& work) override { run_on_cpu(work); }
  void run(const Gather& work) override { run_on_cpu(work); }
  void run(const Product& work) override { run_on_cpu(work); }
  void run(const Repeats& work) override { run_on_cpu(work); }

 private:
  std::size_t free_bytes_;
};

}  // namespace ulpgate::testing
