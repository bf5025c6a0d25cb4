// What a budget is derived from.
#pragma once

#include "harness/verdict/budget/replays.h"

namespace ulpgate {

struct OutputForm {
  Format dtype = Format::fp32;
  Shape shape;  ///< of rank 1 or more, and not empty
  std::vector<std::string> dimensions;
  Backend* backend = nullptr;  ///< on which it is replayed
  /// The op's recipe whose values it is measured from, if not from the reference.
  std::optional<std::size_t> recipe{};

  [[nodiscard]] Index cols() const { return shape.back(); }
  [[nodiscard]] Index rows() const { return Tensor(dtype, shape, nullptr).rows(); }
};

/// The rows that every output gets the full budget on: all of them, unless there are too many.
struct RowSample {
  Rows random;            ///< the overall tests use these alone, since the others are not typical
  Rows edges;             ///< the first and last rows of the tensor and of its outer groups
  bool is_final = false;  ///< someone else answers for the other rows
};

/// `width` is the work of one row, in elements, and `group` the rows of one group.
RowSample sample_rows(Index rows, Index width, Index group);

/// A block of a large output, with cheaper replays than the full budget's.
struct Screening {
  struct Further {
    Array result;  ///< empty once there are no more
    bool is_noisy = true;
  };

  Array reference;
  Array expected;  ///< the reference, or the form's recipe
  Array noisy;
  /// Other replays, by their number from 0.
  std::function<Further(std::size_t)> further{};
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
  /// Cuts `rows` into the blocks that the others take.
  [[nodiscard]] virtual std::vector<Rows> blocks(const Rows& rows) const = 0;
  /// Comes before the next two, which threads may then call at once.
  virtual void prepare() const {}
  [[nodiscard]] virtual Replays replays(const Rows& block) const = 0;
  /// If it `is_quick`, the replays may lack errors that are seldom the larger ones.
  [[nodiscard]] virtual Screening screen(const Rows& block, bool is_quick) const = 0;
};

}  // namespace ulpgate
