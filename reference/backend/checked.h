// A backend that is trusted only as far as the CPU agrees with it.
#pragma once

#include <map>
#include <vector>

#include "reference/backend/backend.h"

namespace ulpgate {

/// Since the last `begin`.
struct Traffic {
  double downloaded_bytes = 0;
  double operations = 0;          ///< of the backend
  double checked_operations = 0;  ///< that the CPU has done again
};

/// The CPU computes a row of the first use of each function in a verdict again, and of ever fewer
/// later uses. So the comparison with the output is checked as the reference is. If the two
/// disagree, it throws a BackendError.
class CheckedBackend final : public Backend {
 public:
  explicit CheckedBackend(std::unique_ptr<Backend> inner) : inner_(std::move(inner)) {}

  void begin() override;
  void end() noexcept override { inner_->end(); }
  [[nodiscard]] std::size_t free_bytes() const override { return inner_->free_bytes(); }
  void* allocate(std::size_t bytes) override { return inner_->allocate(bytes); }
  void release(void* address) noexcept override { inner_->release(address); }
  void upload(const void* from, void* to, std::size_t bytes) override {
    inner_->upload(from, to, bytes);
  }
  void download(const void* from, void* to, std::size_t bytes) override;
  void run(const Step& work) override;
  void run(const Gather& work) override;
  void run(const Product& work) override;
  void run(const Repeats& work) override;

  [[nodiscard]] const Traffic& traffic() const { return traffic_; }

 private:
  /// Does the work, and says whether to check it. `variant` tells the paths of one kind apart.
  template <class Work>
  bool runs_unchecked(const Work& work, std::size_t variant);
  template <class Work>
  void repeat(const Work& work);
  /// The last at first, since tails go wrong most, and then any.
  Index pick(Index count);
  std::vector<double> fetch(const double* values, Index count);

  std::unique_ptr<Backend> inner_;
  Traffic traffic_;
  std::map<std::pair<const void*, std::size_t>, std::uint64_t> uses_;
  bool is_first_use_ = false;
  std::uint64_t picks_ = 0;
};

}  // namespace ulpgate
