// What the outputs of one problem are held to: an op's formula, or a recorded function.
#pragma once

#include "harness/check/result.h"
#include "harness/tensor/tensor_file.h"

namespace ulpgate {

class Reference {
 public:
  Reference() = default;
  Reference(const Reference&) = delete;
  Reference& operator=(const Reference&) = delete;
  virtual ~Reference() = default;

  /// The same reference on other inputs.
  [[nodiscard]] virtual std::unique_ptr<Reference> on(const Problem& problem) const = 0;
  virtual Judgements judge(const Tensors& outputs, const EarlierCauses& earlier) = 0;
  /// Whether all its own outputs are.
  virtual bool is_finite() = 0;
  /// Writes the inputs and `outputs` to `stem` and a suffix, and returns that file. Throws an
  /// Error.
  virtual Path save(const Path& stem, const Tensors& outputs, const Metadata& labels) = 0;
};

class FormulaReference final : public Reference {
 public:
  /// The last two are as for OutputJudges.
  FormulaReference(const Problem& problem, const Rule& rule, const Path& cache = {},
                   ReferenceDevice* device = nullptr)
      : judges(problem, rule, cache, device), rule_(rule), device_(device) {}

  [[nodiscard]] std::unique_ptr<Reference> on(const Problem& problem) const override {
    return std::make_unique<FormulaReference>(problem, rule_, Path(), device_);
  }
  Judgements judge(const Tensors& outputs, const EarlierCauses& earlier) override {
    return judges.judge(outputs, /*was_filled=*/true, earlier);
  }
  bool is_finite() override;
  Path save(const Path& stem, const Tensors& outputs, const Metadata& labels) override;

  OutputJudges judges;

 private:
  Rule rule_;
  ReferenceDevice* device_;
};

/// Saves a failure in `folder`. `command` is the one that the file completes, or empty if there is
/// none. Returns a note if the file could not be written: the verdict stands without it.
std::string save_failure(const Path& folder, Reference& reference, const Tensors& outputs,
                         const Command& command, const Rule& rule, CaseResult& result);

}  // namespace ulpgate
