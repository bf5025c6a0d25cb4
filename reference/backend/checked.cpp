#include "reference/backend/checked.h"

#include <sstream>
#include <typeinfo>

#include "reference/backend/cpu.h"
#include "reference/backend/functions/list.h"
#include "reference/numbers/random.h"

namespace ulpgate {
namespace {

void require_near(const std::string& work, double found, double expected, double tolerance) {
  if (is_same(found, expected) || std::abs(found - expected) <= tolerance) {
    return;
  }
  std::ostringstream text;
  text.precision(17);
  text << "it disagrees with the CPU: " << work << " gave " << found << ", and not " << expected;
  throw BackendError(text.str());
}

}  // namespace

void CheckedBackend::begin() {
  traffic_ = {};
  uses_.clear();
  picks_ = 0;
  inner_->begin();
}

void CheckedBackend::download(const void* from, void* to, std::size_t bytes) {
  traffic_.downloaded_bytes += static_cast<double>(bytes);
  inner_->download(from, to, bytes);
}

template <class Work>
bool CheckedBackend::runs_unchecked(const Work& work, std::size_t variant) {
  inner_->run(work);
  traffic_.operations += operations_of(work);
  const std::uint64_t use = ++uses_[{&typeid(Work), variant}];
  is_first_use_ = use == 1;
  return !std::has_single_bit(use) || std::countr_zero(use) % 3 != 0;
}

template <class Work>
void CheckedBackend::repeat(const Work& work) {
  traffic_.checked_operations += operations_of(work);
  run_on_cpu(work);
}

Index CheckedBackend::pick(Index count) {
  return is_first_use_
             ? count - 1
             : static_cast<Index>(random_bits(0, picks_++) % static_cast<std::uint64_t>(count));
}

std::vector<double> CheckedBackend::fetch(const double* values, Index count) {
  std::vector<double> copy(static_cast<std::size_t>(count));
  download(values, copy.data(), copy.size() * sizeof(double));
  return copy;
}

void CheckedBackend::run(const Step& work) {
  constexpr Index max_elements = 128;
  // The first use of a function is often on a column, and its wide uses take another path.
  if (runs_unchecked(work, 2 * work.function + (work.cols > 1 ? 1 : 0))) {
    return;
  }
  const functions::Signature& signature = functions::signatures.at(work.function);
  Step part = work;
  part.rows = 1;
  part.cols = signature.is_reduction ? work.cols : std::min(work.cols, max_elements);
  const Index row = pick(work.rows);
  const Index col = pick(work.cols - part.cols + 1);
  std::array<std::vector<double>, Step::max_operands> operands;
  for (std::size_t i = 0; i < signature.operands; ++i) {
    Operand& operand = part.operands.at(i);
    if (operand.data == nullptr) {
      operand.start = operand.at(row, col);
      continue;
    }
    operands.at(i) = fetch(operand.data + row * operand.row_step + col * operand.col_step,
                           operand.col_step == 0 ? 1 : part.cols);
    operand.data = operands.at(i).data();
  }
  const Index count = signature.is_reduction ? 1 : part.cols;
  std::array<std::array<double, max_elements>, Step::max_results> expected{};
  std::ranges::transform(expected, part.results.begin(), [](auto& each) { return each.data(); });
  repeat(part);
  const bool is_libm = work.function == functions::place_of<functions::Log> ||
                       work.function == functions::place_of<functions::Erfc>;
  const double tolerance = is_libm ? 0x1p-48 : 0;
  for (std::size_t i = 0; i < signature.results; ++i) {
    const Index first = signature.is_reduction ? row : row * work.cols + col;
    for (std::size_t j = 0; const double found : fetch(work.results.at(i) + first, count)) {
      const double right = expected.at(i).at(j++);
      require_near("function " + std::to_string(work.function), found, right,
                   std::isfinite(right) ? tolerance * std::abs(right) : 0);
    }
  }
}

void CheckedBackend::run(const Gather& work) {
  const std::size_t path = (work.row_numbers == nullptr ? 0 : 1) +
                           (work.col_numbers == nullptr ? 0 : 2) + (work.col_step == 1 ? 0 : 4);
  if (runs_unchecked(work, 8 * static_cast<std::size_t>(work.format) + path)) {
    return;
  }
  const auto chosen = [this](const double* numbers, Index place) {
    return numbers == nullptr ? place : static_cast<Index>(fetch(numbers + place, 1).front());
  };
  const auto width = static_cast<Index>(bytes_of(work.format));
  for (int element = 0; element < 4; ++element, is_first_use_ = false) {
    const Index row = pick(work.rows);
    const Index col = pick(work.cols);
    const Index offset = chosen(work.row_numbers, row) * work.row_step +
                         chosen(work.col_numbers, col) * work.col_step;
    std::uint64_t word = 0;
    download(static_cast<const std::byte*>(work.source) + offset * width, &word,
             bytes_of(work.format));
    require_near("a copy of " + std::string(name_of(work.format)),
                 fetch(work.out + row * work.out_row_step + col, 1).front(),
                 Gather{&word, work.format}.value_at(0), 0);
  }
}

void CheckedBackend::run(const Product& work) {
  const bool is_absorbed = work.half_ulps != nullptr;
  const std::size_t path = (is_absorbed ? 1 : 0) + (work.b_term_step == 1 ? 0 : 2);
  if (runs_unchecked(work, path + (work.batch == 1 ? 0 : 4))) {
    return;
  }
  const Index member = pick(work.batch);
  const Index row = pick(work.rows);
  const Index col = pick(work.cols);
  const Index place = (member * work.rows + row) * work.cols + col;
  const std::shared_ptr<double> column = allocate_for<double>(work.terms);
  inner_->run(Gather{.source = work.b + member * work.batch_step + col * work.b_step,
                     .rows = 1,
                     .cols = work.terms,
                     .col_step = work.b_term_step,
                     .out = column.get()});
  const std::vector<double> a =
      fetch(work.a + member * work.batch_step + row * work.a_step, work.terms);
  const std::vector<double> b = fetch(column.get(), work.terms);
  const double half_ulp = is_absorbed ? fetch(work.half_ulps + place, 1).front() : 0;
  double expected = 0;
  double mass = 0;
  for (std::size_t k = 0; k < a.size(); ++k) {
    const double term = is_absorbed ? functions::absorbed_term(a[k] * b[k], half_ulp) : a[k] * b[k];
    expected += term;
    mass += std::abs(term);
  }
  traffic_.checked_operations += static_cast<double>(work.terms);
  // Twice the most that a sum in any order can be off.
  const double tolerance = mass * static_cast<double>(work.terms + 1) * 0x1p-52 + 0x1p-1000;
  require_near("a product", fetch(work.out + place, 1).front(), expected,
               std::isfinite(tolerance) ? tolerance : 0);
}

void CheckedBackend::run(const Repeats& work) {
  if (runs_unchecked(work, 0)) {
    return;
  }
  const Index row = pick(work.rows);
  const std::vector<double> values = fetch(work.values + row * work.cols, work.cols);
  const std::vector<double> mass = fetch(work.masses + row, 1);
  double expected = 0;
  repeat(Repeats{values.data(), mass.data(), 1, work.cols, &expected});
  require_near("a count of repeated terms", fetch(work.out + row, 1).front(), expected, 0);
}

}  // namespace ulpgate
