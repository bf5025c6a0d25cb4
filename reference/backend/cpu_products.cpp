// Products through OpenBLAS, and what only the analysis of a product needs.
#include <Eigen/Core>
#include <numeric>
#include <vector>

#include "reference/backend/cpu.h"
#include "reference/backend/functions/sums.h"
#include "reference/numbers/vectorise.h"

extern "C" void openblas_set_num_threads(int count);

namespace ulpgate {
namespace {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Factor = Eigen::Map<const Matrix, Eigen::Unaligned, Eigen::OuterStride<>>;

void multiply(const Product& work, Index member) {
  const double* b = work.b + member * work.batch_step;
  const Factor left(work.a + member * work.batch_step, work.rows, work.terms,
                    Eigen::OuterStride<>(work.a_step));
  Eigen::Map<Matrix> out(work.out + member * work.rows * work.cols, work.rows, work.cols);
  if (work.b_term_step == 1 && work.b_step >= work.terms) {
    out.noalias() =
        left * Factor(b, work.cols, work.terms, Eigen::OuterStride<>(work.b_step)).transpose();
  } else {
    out.noalias() = left * Factor(b, work.terms, work.cols, Eigen::OuterStride<>(work.b_term_step));
  }
}

ULPGATE_VECTORISED double absorbed_of_all(const double* a, const double* b, Index terms,
                                          double half_ulp) {
  constexpr Index lanes = 16;
  std::array<double, lanes> sums{};
  for (Index first = 0; first < terms; first += lanes) {
    const Index count = std::min(lanes, terms - first);
    if (count == lanes) {
#pragma GCC unroll 1
      for (Index k = 0; k < lanes; ++k) {
        sums[static_cast<std::size_t>(k)] +=
            functions::absorbed_term(a[first + k] * b[first + k], half_ulp);
      }
      continue;
    }
    for (Index k = first; k < terms; ++k) {
      sums[0] += functions::absorbed_term(a[k] * b[k], half_ulp);
    }
  }
  return std::reduce(sums.begin(), sums.end());
}

/// The few values of a factor's row that are far smaller than the rest. Only a term that has one
/// can be absorbed, unless the sum is unusually large.
struct SmallValues {
  double limit = 0;
  double smallest_other = infinity;  ///< but for zeros
  std::vector<Index> places;

  SmallValues(const double* values, Index count) {
    const double squares = Eigen::Map<const Eigen::VectorXd>(values, count).squaredNorm();
    // Two such limits make 20 half-ULPs of a sum of random terms.
    limit = std::sqrt(squares * 20 * functions::fp32_unit / std::sqrt(static_cast<double>(count)));
    for (Index k = 0; k < count; ++k) {
      const double size = std::abs(values[k]);
      if (size >= limit) {
        smallest_other = std::min(smallest_other, size);
      } else if (size != 0) {
        places.push_back(k);
      }
    }
  }
};

double absorbed_of(const double* a, const SmallValues& of_a, const double* b,
                   const SmallValues& of_b, Index terms, double half_ulp) {
  if (!(of_a.smallest_other * of_b.smallest_other >= 4 * half_ulp) ||
      4 * (std::ssize(of_a.places) + std::ssize(of_b.places)) > terms) {
    return absorbed_of_all(a, b, terms, half_ulp);
  }
  double sum = 0;
  for (const Index k : of_a.places) {
    sum += functions::absorbed_term(a[k] * b[k], half_ulp);
  }
  for (const Index k : of_b.places) {
    sum += std::abs(a[k]) >= of_a.limit ? functions::absorbed_term(a[k] * b[k], half_ulp) : 0;
  }
  return sum;
}

void sum_absorbed(const Product& work) {
  std::vector<SmallValues> of_rows;
  of_rows.reserve(static_cast<std::size_t>(work.rows));
  for (Index i = 0; i < work.rows; ++i) {
    of_rows.emplace_back(work.a + i * work.a_step, work.terms);
  }
  for (Index j = 0; j < work.cols; ++j) {
    const double* b = work.b + j * work.b_step;
    const SmallValues of_b(b, work.terms);
    for (Index i = 0; const SmallValues& of_a : of_rows) {
      const Index place = i * work.cols + j;
      work.out[place] =
          absorbed_of(work.a + i++ * work.a_step, of_a, b, of_b, work.terms, work.half_ulps[place]);
    }
  }
}

}  // namespace

void run_on_cpu(const Product& work) {
  if (work.half_ulps != nullptr) {
    sum_absorbed(work);
    return;
  }
  for (Index member = 0; member < work.batch; ++member) {
    multiply(work, member);
  }
}

void run_on_cpu(const Repeats& work) {
  const int bits = work.slot_bits();
  std::vector<std::uint32_t> counts;
  for (Index row = 0; row < work.rows; ++row) {
    const double per_unit = work.classes_per_unit(row);
    counts.assign(std::size_t{1} << static_cast<unsigned>(bits), 0);
    std::uint64_t pairs = 0;
    for (Index col = 0; col < work.cols && per_unit != 0; ++col) {
      if (const std::uint32_t level =
              Repeats::class_of(work.values[row * work.cols + col], per_unit)) {
        pairs += counts[Repeats::slot_of(level, bits)]++;
      }
    }
    work.out[row] = static_cast<double>(pairs);
  }
}

void keep_blas_on_one_thread() {
  openblas_set_num_threads(1);
}

}  // namespace ulpgate
