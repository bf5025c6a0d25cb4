// What a budget is derived from.
#pragma once

#include "harness/verdict/budget/replays.h"
#include "harness/verdict/budget/screening.h"

namespace ulpgate {

struct OutputForm {
  Format dtype = Format::fp32;
  Shape shape;  ///< of rank 1 or more, and not empty
  std::vector<std::string> dimensions;

  [[nodiscard]] Index cols() const { return shape.back(); }
  [[nodiscard]] Index rows() const { return Tensor(dtype, shape, nullptr).rows(); }
};

/// One output, computed in every arithmetic.
class ReplaySource {
 public:
  ReplaySource() = default;
  ReplaySource(const ReplaySource&) = delete;
  ReplaySource& operator=(const ReplaySource&) = delete;
  virtual ~ReplaySource() = default;

  [[nodiscard]] virtual OutputForm form() const = 0;
  [[nodiscard]] virtual RowSample sample() const = 0;
  /// Cuts `rows` into the blocks that `replays` takes.
  [[nodiscard]] virtual std::vector<Rows> blocks(const Rows& rows) const = 0;
  /// Threads may call it at once.
  [[nodiscard]] virtual Replays replays(const Rows& block) const = 0;
  /// Cheaper replays than those, and none that the screening used. Threads may call it at once.
  virtual void replay_until(const Rows& block, const ReplayVisitor& is_enough) const = 0;
  [[nodiscard]] virtual Screening screening() const = 0;
};

/// Runs an op's formula, on the rows that are asked for alone.
class FormulaSource final : public ReplaySource {
 public:
  /// `allowed` are the points of the contract. `slicer` must outlive this.
  FormulaSource(const Slicer& slicer, Points allowed)
      : slicer_(slicer), allowed_(std::move(allowed)) {}

  [[nodiscard]] const Points& allowed() const { return allowed_; }

  [[nodiscard]] OutputForm form() const override {
    const Problem& problem = slicer_.problem();
    std::vector<std::string> dimensions = problem.op->output_dimensions;
    dimensions.resize(std::max<std::size_t>(dimensions.size(), 2), dimensions.front());
    return {problem.dtype, matrix_shape_of(*problem.op, problem.sizes), dimensions};
  }
  [[nodiscard]] RowSample sample() const override {
    return sample_rows(slicer_.rows(), slicer_.width(), slicer_.group_rows());
  }
  [[nodiscard]] std::vector<Rows> blocks(const Rows& rows) const override {
    return slicer_.blocks(rows);
  }
  [[nodiscard]] Replays replays(const Rows& block) const override {
    return replay(*slicer_.problem().op, slicer_, block, allowed_);
  }
  void replay_until(const Rows& block, const ReplayVisitor& is_enough) const override {
    ulpgate::replay_until(slicer_, block, allowed_, is_enough);
  }
  [[nodiscard]] Screening screening() const override { return screen(slicer_, allowed_); }

 private:
  const Slicer& slicer_;
  Points allowed_;
};

}  // namespace ulpgate
