// Counter-based random inputs. They use no libm function and no generator state, so an element
// has the same bits on every machine, in any order, on any number of threads.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "reference/numbers/portable.h"

namespace ulpgate {

/// Sizes by dimension name.
using Sizes = std::map<std::string, Index, std::less<>>;

std::uint64_t random_bits(std::uint64_t key, std::uint64_t counter);

/// A key for the part of `key`'s randomness that goes by `name`.
std::uint64_t derive_key(std::uint64_t key, std::string_view name);

/// One element of an input that is being filled. The last dimension gives the columns, and all
/// the others the rows. Each method returns the same value every time that it is called.
struct Draw {
  std::uint64_t key;
  Index row;
  Index col;
  Index rows;
  Index cols;
  Index position;  ///< the row within its own matrix, such as the token within one head
  Index length;    ///< the rows of that matrix
  const Sizes* sizes = nullptr;  ///< of the whole problem

  /// The same input's element at another place, to share a value along a row or column.
  [[nodiscard]] Draw at(Index other_row, Index other_col) const;
  /// In (0, 1), and independent of normal().
  [[nodiscard]] double uniform() const;
  [[nodiscard]] double normal() const;
  /// Normal, but for a `share` of the elements that are kept; the others are zero.
  [[nodiscard]] double sparse(double share) const { return uniform() < share ? normal() : 0; }
  /// Tails that fall off as 1/x², cut at `limit`.
  [[nodiscard]] double heavy_tailed(double limit) const;
  /// Rises along the row from -1 to 1, in uneven steps.
  [[nodiscard]] double ascending() const;
  /// 1/sqrt(columns): the usual scale of a weight matrix.
  [[nodiscard]] double fan_in_scale() const;
};

}  // namespace ulpgate
