// Which step of a draft wrote each value that another reads.
#pragma once

#include <optional>
#include <vector>

#include "harness/ptx/lower/draft.h"

namespace ulpgate::ptx {

/// How early a value is known. The order is from the earliest.
enum class Known : std::uint8_t { at_compile_time, at_launch, at_run_time };

class Dataflow {
 public:
  struct Read {
    std::size_t step;
    std::size_t operand;
  };

  explicit Dataflow(const Draft& draft);

  /// The step that wrote what `read` sees, if only one can have.
  [[nodiscard]] std::optional<std::size_t> writer_of(Read read) const;
  /// The reads of a step's outputs. They are all that there are, unless it `escapes`.
  [[nodiscard]] const std::vector<Read>& reads_of(std::size_t step) const {
    return nodes_[step].reads;
  }
  /// Whether a read may see the step's output or another value, as after an `if` or in a loop.
  [[nodiscard]] bool escapes(std::size_t step) const { return nodes_[step].escapes; }
  /// A value is known at launch if it is a kernel's parameter, or its copy or negation.
  [[nodiscard]] Known known(Read read) const;
  /// Whether the step has no guard, or one that is a constant.
  [[nodiscard]] bool has_fixed_guard(std::size_t step) const {
    return nodes_[step].has_fixed_guard;
  }

 private:
  static constexpr std::uint32_t nobody = UINT32_MAX;

  struct Node {
    std::vector<std::uint32_t> writers;  ///< by operand, and then the guard's
    std::vector<Read> reads;
    Known known = Known::at_run_time;
    bool escapes = false;
    bool has_fixed_guard = true;
  };

  void link_reads();
  /// `writes` are the steps that write one register, in order.
  void mark_escapes(const std::vector<std::uint32_t>& writes, bool is_read_across_blocks,
                    const std::vector<std::uint32_t>& blocks);
  void find_known_values();
  [[nodiscard]] std::uint32_t register_of(Read read) const;

  const Draft& draft_;
  std::vector<Node> nodes_;
};

/// Whether the step does nothing but compute its outputs from its inputs.
inline bool only_computes(const Step& step) {
  return step.flow == Flow::plain && !step.is_once && step.outputs > 0;
}

}  // namespace ulpgate::ptx
