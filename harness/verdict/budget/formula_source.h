// Replays from an op's formula, on the rows that are asked for alone.
#pragma once

#include "harness/verdict/budget/joint_runs.h"
#include "harness/verdict/budget/replay_source.h"

namespace ulpgate {

/// Among the outputs of one problem.
struct SharedWork {
  std::map<std::string, SharedStatistics> statistics;  ///< by output; all per_group ones are ""
  JointRuns joint;
};

OutputForm form_of(const Slicer& slicer);

class FormulaSource final : public ReplaySource {
 public:
  /// `allowed` are the points of the contract. `slicer` must outlive this. `recipe` may be null.
  FormulaSource(const Slicer& slicer, Points allowed, const Recipe* recipe = nullptr,
                std::shared_ptr<SharedWork> shared = nullptr);

  [[nodiscard]] const Points& allowed() const { return allowed_; }

  [[nodiscard]] OutputForm form() const override;
  [[nodiscard]] RowSample sample() const override {
    return sample_rows(slicer_.rows(), slicer_.width(), slicer_.groups().longest());
  }
  [[nodiscard]] std::vector<Rows> blocks(const Rows& rows) const override {
    return slicer_.blocks(rows);
  }
  void prepare() const override;
  [[nodiscard]] Replays replays(const Rows& block) const override;
  [[nodiscard]] Screening screen(const Rows& block, bool is_quick) const override;

 private:
  /// With at most that many further replays.
  [[nodiscard]] Screening screening_of(const Array& reference, std::size_t most,
                                       const std::function<Array(const Replay&)>& result_of) const;
  [[nodiscard]] bool takes_statistics() const;
  [[nodiscard]] const RowStatistics& statistics_for(const Rows& block) const;

  const Slicer& slicer_;
  Points allowed_;
  std::optional<std::size_t> recipe_;
  ReplayPlan plan_;
  std::vector<Replay> further_;
  std::shared_ptr<SharedWork> shared_;
  bool is_joint_;
};

}  // namespace ulpgate
