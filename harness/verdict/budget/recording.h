// The budget of a function that is no built-in op. Its caller runs it in each arithmetic, and
// records the results here.
#pragma once

#include "harness/verdict/budget/budget.h"

namespace ulpgate {

enum class ReplayKind : std::uint8_t { noisy, drifted, permitted };

/// Of one output. All values are row-major, and before their last rounding.
class Recording final : public ReplaySource {
 public:
  /// The shape has no size 0.
  Recording(Format dtype, Shape shape, std::span<const double> reference);

  /// A judgement needs `noise_replays` noisy ones.
  void add(ReplayKind kind, std::span<const double> values);
  Judgement judge(const Tensor& out, std::optional<double> ulp, bool was_filled);

  [[nodiscard]] OutputForm form() const override { return form_; }
  [[nodiscard]] RowSample sample() const override;
  [[nodiscard]] std::vector<Rows> blocks(const Rows& rows) const override;
  [[nodiscard]] Replays replays(const Rows& block) const override;
  void replay_until(const Rows& block, const ReplayVisitor& is_enough) const override;
  [[nodiscard]] Screening screening() const override;

 private:
  /// From the reference. Floats halve the memory, and an error needs no more digits.
  using Errors = std::vector<float>;

  [[nodiscard]] Array gather(const Errors& errors, const Rows& block) const;

  OutputForm form_;
  Array reference_;
  std::vector<Errors> noisy_;
  std::vector<Errors> drifted_;
  std::vector<Array> permitted_;  ///< whole, since ties decide how they round
  std::optional<Budget> budget_;
};

}  // namespace ulpgate
