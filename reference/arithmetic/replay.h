// The arithmetics that replay a formula with roundings and errors that a correct kernel may have.
#pragma once

#include <vector>

#include "reference/arithmetic/arithmetic.h"
#include "reference/arithmetic/summation.h"

namespace ulpgate {

/// The point at which the factors of a product may be cut to tf32.
inline constexpr std::string_view tf32_point = "tf32";
/// The point at which fp8 products may be summed in short accumulators.
inline constexpr std::string_view short_accumulator_point = "fp8_accumulator";
/// The point at which the parts of any sum may be rounded before they are joined.
inline constexpr const char* partial_sums_point = "partial_sums";

/// Where a replay rounds, and to what. Storing in fp32 or wider rounds nothing.
struct Roundings {
  Format storage = Format::fp32;
  Points points;

  auto operator<=>(const Roundings&) const = default;
};

/// Runs a formula exactly, and keeps each of its sums so that replays need not analyse them again,
/// nor multiply again what they have not disturbed.
class ExactRun final : public Arithmetic {
 public:
  struct Site {
    Array a;
    Array b;  ///< empty for a row sum
    Sums sums;
    Sums short_sums{};  ///< for a short_dot
    Terms terms = Terms::along_rows;
  };

  explicit ExactRun(Care care) : care_(care) {}
  Array short_dot(const Array& a, const Array& b, Index span) override;
  Array row_sum(const Array& a) override;
  [[nodiscard]] const std::vector<Site>& sites() const { return sites_; }
  [[nodiscard]] Care care() const { return care_; }
  /// Those that the formula has passed.
  [[nodiscard]] const Points& points() const { return points_; }

 protected:
  Array multiplied(const Array& a, const Array& b, Terms terms) override;
  Array stored(std::string_view point, const Array& z, Scale scale) override;

 private:
  Care care_;
  std::vector<Site> sites_;
  Points points_;
};

/// Rounds at the given points, and is exact elsewhere. A value that overflows becomes NaN, which
/// marks every output that depends on it.
class Rounded : public Arithmetic {
 public:
  Rounded(const ExactRun& exact_run, Roundings roundings);
  Array short_dot(const Array& a, const Array& b, Index span) final;
  Array row_sum(const Array& a) final;
  /// One rounding, wherever it lies.
  virtual Array cast(const Array& z, const Layout& format, Scale scale);

  void set_roundings(const Roundings& roundings) { roundings_ = roundings; }

  /// How many steps have been disturbed so far.
  [[nodiscard]] int steps() const { return steps_; }
  /// Goes back to an earlier step, to take another part of the same tensor through it.
  void resume(int step) { steps_ = step; }

 protected:
  Array multiplied(const Array& a, const Array& b, Terms terms) final;
  Array stored(std::string_view point, const Array& z, Scale scale) final;
  /// A factor of a product, where tf32 is allowed.
  virtual Array as_tf32(const Array& z);
  /// What an accumulator makes of `total`.
  virtual Array accumulated(const Array& total, const Sums& sums);
  /// What a short accumulator makes of it on top of that.
  virtual Array cut_short(const Array& total, const Sums& sums);

  /// Whether the sum at hand is a product whose first factor is that of the formula's first.
  [[nodiscard]] bool repeats_first_factor() const;
  int next_step() { return steps_++; }
  [[nodiscard]] Layout storage() const { return layout(roundings_.storage); }
  [[nodiscard]] bool rounds_at(std::string_view point) const {
    return storage().bits < 32 && roundings_.points.contains(point);
  }

 private:
  const ExactRun& exact_run_;
  Roundings roundings_;
  std::size_t next_site_ = 0;
  int steps_ = 0;
};

/// Adds random noise, as large as a rounding, wherever one is allowed.
class Noise final : public Rounded {
 public:
  /// Replays with one `seed` give equal values equal noise, as rounding does. `place` keys the
  /// part of an accumulator's noise that depends on where an element lies.
  Noise(const ExactRun& exact_run, Roundings roundings, std::uint64_t seed, std::uint64_t place);
  Array fp32(const Array& z, double units) override;
  Array cast(const Array& z, const Layout& format, Scale scale) override;

 protected:
  Array as_tf32(const Array& z) override;
  Array accumulated(const Array& total, const Sums& sums) override;
  Array cut_short(const Array& total, const Sums& sums) override;

 private:
  std::uint64_t next_key();
  Array with_noise(const Array& total, const Sums& sums, double widths);

  std::uint64_t seed_;
  std::uint64_t place_;
  bool has_fp32_errors_;
};

/// Pushes all elements of each fp32 step one way, as approximate functions and truncating
/// accumulators do. Bit i of `directions` is the way of step i.
class Drift final : public Rounded {
 public:
  /// Accumulators are also pushed by `noise_widths` of their noise.
  Drift(const ExactRun& exact_run, Roundings roundings, std::uint64_t directions,
        double noise_widths = 0);
  Array fp32(const Array& z, double units) override;

 protected:
  Array as_tf32(const Array& z) override;
  Array accumulated(const Array& total, const Sums& sums) override;

 private:
  double next_direction();

  std::uint64_t directions_;
  double noise_widths_;
};

/// Loses all that a short accumulator can, and is exact elsewhere.
class ShortAccumulator final : public Rounded {
 public:
  explicit ShortAccumulator(const ExactRun& exact_run)
      : Rounded(exact_run, {Format::fp32, {std::string(short_accumulator_point)}}) {}

 protected:
  Array cut_short(const Array& total, const Sums& sums) override { return total + sums.drift; }
};

}  // namespace ulpgate
