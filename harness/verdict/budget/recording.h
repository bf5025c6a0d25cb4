// The budget of a function that is no built-in op. Its caller runs it in each arithmetic, and
// records the results here.
#pragma once

#include "harness/verdict/budget/budget.h"

namespace ulpgate {

/// Of one output. All values are row-major, and before their last rounding.
class Recording final : public ReplaySource {
 public:
  /// The shape has no size 0. If `cache` names a file, a small budget is read from it or kept in
  /// it.
  Recording(Format dtype, Shape shape, std::span<const double> reference, bool saturates,
            Path cache);

  /// Replays are then of `rows` alone, which rise. The caller answers for the other rows, whose RMS
  /// noise it gives so that errors can be placed.
  void narrow_to(Rows rows, std::vector<double> row_noise);
  /// A judgement needs `noise_replays` noisy ones, unless the budget is ready.
  void add(ReplayKind kind, std::span<const double> values);
  [[nodiscard]] bool is_ready() const { return budget_.has_value(); }
  Judgement judge(const Tensor& out, std::optional<double> ulp, bool was_filled);

  [[nodiscard]] OutputForm form() const override { return form_; }
  [[nodiscard]] RowSample sample() const override;
  [[nodiscard]] std::vector<Rows> blocks(const Rows& rows) const override;
  [[nodiscard]] Replays replays(const Rows& block) const override;
  [[nodiscard]] Screening screen(const Rows& block, bool is_quick) const override;

 private:
  /// From the reference. Floats halve the memory, and an error needs no more digits.
  using Errors = std::vector<float>;

  [[nodiscard]] Rows places_of(const Rows& block) const;
  [[nodiscard]] Array gather(const Errors& errors, const Rows& block) const;

  OutputForm form_;
  Array reference_;
  bool saturates_;
  Path cache_;
  Rows narrowed_;
  std::vector<double> row_noise_;
  std::vector<Errors> noisy_;
  std::vector<Errors> drifted_;
  std::vector<Errors> lossy_;
  std::vector<Array> permitted_;  ///< whole, since ties decide how they round
  std::optional<Budget> budget_;
};

}  // namespace ulpgate
