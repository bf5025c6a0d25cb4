// The four kinds of work that arrays are made with, and a device that does them.
//
// Each kind is plain data with addresses in it, and its methods define what it computes for the CPU
// and for CUDA alike.
#pragma once

#include <array>
#include <cstring>
#include <memory>
#include <stdexcept>

#include "reference/numbers/format.h"

namespace ulpgate {

/// A backend cannot do some work, or has done it wrongly. The CPU can take over.
class BackendError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Values by row and column. A step of 0 repeats them. Without `data` they are computed: `start`,
/// and the offset that they would lie at.
struct Operand {
  const double* data = nullptr;
  Index row_step = 0;
  Index col_step = 0;  ///< 0 or 1
  double start = 0;

  [[nodiscard]] ULPGATE_PORTABLE double at(Index row, Index col) const {
    const Index offset = row * row_step + col * col_step;
    if (data != nullptr) {
      return data[offset];
    }
    return offset == 0 ? start : start + static_cast<double>(offset);
  }
};

/// One of functions/list.h on each element. A reduction then combines each row's results.
struct Step {
  static constexpr std::size_t max_operands = 7;
  static constexpr std::size_t max_results = 8;
  static constexpr int max_lanes = 256;

  std::size_t function = 0;                        ///< its place in the list
  alignas(8) std::array<std::byte, 80> members{};  ///< of its struct
  Index rows = 0;
  Index cols = 0;
  std::array<Operand, max_operands> operands{};
  std::array<double*, max_results> results{};

  /// A reduction deals a row out to this many lanes in turn, and then joins the halves of those
  /// until one is left. That fixes its bits on any device.
  [[nodiscard]] int lanes() const {
    const auto few =
        static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min<Index>(cols, 32))));
    return cols >= 2048 ? max_lanes : few;
  }
};

/// Copies some rows and columns of a matrix in any format, as doubles.
struct Gather {
  const void* source = nullptr;
  Format format = Format::fp64;
  Index rows = 0;
  Index cols = 0;
  Index row_step = 0;  ///< in elements of the source
  Index col_step = 0;
  const double* row_numbers = nullptr;  ///< without them, the first rows
  const double* col_numbers = nullptr;
  double* out = nullptr;
  Index out_row_step = 0;

  template <class Word>
  [[nodiscard]] ULPGATE_PORTABLE Word word_at(Index offset) const {
#ifdef __CUDA_ARCH__
    return static_cast<const Word*>(source)[offset];
#else
    Word word = 0;  // a mapped file need not be aligned
    std::memcpy(&word, static_cast<const std::byte*>(source) + offset * Index{sizeof word},
                sizeof word);
    return word;
#endif
  }

  [[nodiscard]] ULPGATE_PORTABLE double value_at(Index offset) const {
    switch (format) {
      case Format::fp64:
        return word_at<double>(offset);
      case Format::fp32:
        return decode(layout(Format::fp32), word_at<std::uint32_t>(offset));
      case Format::fp16:
        return decode(layout(Format::fp16), word_at<std::uint16_t>(offset));
      case Format::bf16:
        return decode(layout(Format::bf16), word_at<std::uint16_t>(offset));
      case Format::e4m3:
        return decode(layout(Format::e4m3), word_at<std::uint8_t>(offset));
      case Format::e5m2:
        return decode(layout(Format::e5m2), word_at<std::uint8_t>(offset));
      case Format::boolean:
        return word_at<std::uint8_t>(offset);
      case Format::int32:
        return word_at<std::int32_t>(offset);
      case Format::e2m1:
        return decode(e2m1_layout(), word_at<std::uint8_t>(offset) & 15U);
      case Format::e8m0:
        return decode_e8m0(word_at<std::uint8_t>(offset));
      case Format::int8:
        return word_at<std::int8_t>(offset);
      default:
        return static_cast<double>(word_at<std::int64_t>(offset));
    }
  }

  [[nodiscard]] ULPGATE_PORTABLE static Index chosen(const double* numbers, Index place) {
    return numbers == nullptr ? place : static_cast<Index>(numbers[place]);
  }

  [[nodiscard]] ULPGATE_PORTABLE double at(Index row, Index col) const {
    return value_at(chosen(row_numbers, row) * row_step + chosen(col_numbers, col) * col_step);
  }
};

/// out(i, j) is the sum over k of a(i, k) · b(j, k). Its last bits differ between devices.
struct Product {
  const double* a = nullptr;
  const double* b = nullptr;
  Index rows = 0;
  Index cols = 0;
  Index terms = 0;
  Index a_step = 0;       ///< from one i to the next
  Index b_step = 0;       ///< from one j to the next
  Index b_term_step = 1;  ///< it or `b_step` is 1
  double* out = nullptr;
  /// If each sum has one here, its terms are what `absorbed_term` makes of them. `b_term_step` is
  /// then 1.
  const double* half_ulps = nullptr;
  Index batch = 1;
  Index batch_step = 0;  ///< of both factors
};

/// Terms that an accumulator cannot tell apart round alike, so m of them err m times as far as
/// one, not sqrt(m) times. For each row, this is the sum of m(m - 1) / 2 over such classes.
struct Repeats {
  const double* values = nullptr;
  const double* masses = nullptr;  ///< each row's sum of magnitudes
  Index rows = 0;
  Index cols = 0;
  double* out = nullptr;

  /// Of a table of classes. Those that share a slot count as one, which errs on the wide side.
  [[nodiscard]] int slot_bits() const {
    return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(4 * cols - 1)));
  }

  /// Zero for a row that has no classes.
  [[nodiscard]] ULPGATE_PORTABLE double classes_per_unit(Index row) const {
    const double mass = masses[row];
    return mass > 0x1p-900 && mass < infinity ? 0x1p23 / mass : 0;
  }

  /// Terms of class 0 are absorbed, and do not count.
  [[nodiscard]] ULPGATE_PORTABLE static std::uint32_t class_of(double x, double per_unit) {
    return static_cast<std::uint32_t>(std::abs(x) * per_unit);
  }

  [[nodiscard]] ULPGATE_PORTABLE static std::uint64_t slot_of(std::uint32_t level, int bits) {
    return (level * 0x9e3779b97f4a7c15ULL) >> static_cast<unsigned>(64 - bits);
  }
};

/// A device with memory of its own. It does its work in the order given, and is used by one thread
/// at a time. All but `release` may throw a BackendError.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  /// Comes before the work of a verdict, on the thread that does it.
  virtual void begin() = 0;
  /// Comes after it, and gives unused memory back to the device.
  virtual void end() noexcept = 0;
  /// As `begin` found them.
  [[nodiscard]] virtual std::size_t free_bytes() const = 0;

  virtual void* allocate(std::size_t bytes) = 0;
  virtual void release(void* address) noexcept = 0;
  virtual void upload(const void* from, void* to, std::size_t bytes) = 0;
  /// Waits for all earlier work.
  virtual void download(const void* from, void* to, std::size_t bytes) = 0;

  virtual void run(const Step& work) = 0;
  virtual void run(const Gather& work) = 0;
  virtual void run(const Product& work) = 0;
  virtual void run(const Repeats& work) = 0;

  template <class Element>
  std::shared_ptr<Element> allocate_for(Index count) {
    const std::size_t bytes = static_cast<std::size_t>(std::max<Index>(count, 1)) * sizeof(Element);
    return {static_cast<Element*>(allocate(bytes)), [this](Element* start) { release(start); }};
  }
};

}  // namespace ulpgate
