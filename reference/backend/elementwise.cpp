#include "reference/backend/elementwise.h"

namespace ulpgate {
namespace {

Index broadcast(Index a, Index b) {
  if (a != b && a != 1 && b != 1) {
    throw std::logic_error("a formula combines arrays whose shapes do not broadcast");
  }
  return a == 1 ? b : a;
}

/// `held` keeps what has to be sent to the backend.
Operand operand_on(Backend* backend, const View& view, Array& held) {
  const Array* array = view.array;
  if (array == nullptr) {
    return view.computed;
  }
  if (array->backend() == nullptr && array->size() == 1) {
    return {.start = (*array)[0]};
  }
  if (array->backend() != backend) {
    held = array->on(backend);
    array = &held;
  }
  return {array->address() + view.first_col, view.rows == 1 ? 0 : array->cols(),
          view.cols == 1 ? 0 : 1};
}

}  // namespace

void evaluate(Step& step, std::span<const View> operands, std::span<Array> results) {
  const functions::Signature& signature = functions::signatures.at(step.function);
  Backend* backend = nullptr;
  step.rows = step.cols = 1;
  for (const View& view : operands) {
    step.rows = broadcast(step.rows, view.rows);
    step.cols = broadcast(step.cols, view.cols);
    backend = backend == nullptr && view.array != nullptr ? view.array->backend() : backend;
  }
  std::array<Array, Step::max_operands> held;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    step.operands.at(i) = operand_on(backend, operands[i], held.at(i));
  }
  if (signature.is_reduction) {
    results.front() = Array(backend, static_cast<Index>(signature.results), step.rows);
  }
  for (std::size_t i = 0; i < signature.results; ++i) {
    if (signature.is_reduction) {
      step.results.at(i) = results.front().address() + static_cast<Index>(i) * step.rows;
    } else {
      results[i] = Array(backend, step.rows, step.cols);
      step.results.at(i) = results[i].address();
    }
  }
  if (results.front().size() > 0) {
    run(backend, step);
  }
}

Array over_all_rows(const Array& reduced, std::size_t maxima) {
  const auto count = static_cast<Index>(maxima);
  if (reduced.cols() == 1) {
    return reduced.on_host();
  }
  return stacked({row_max(row_range(reduced, 0, count)),
                  row_totals(row_range(reduced, count, reduced.rows() - count))})
      .on_host();
}

Array gathered(Backend* backend, Gather gather) {
  Array result(backend, gather.rows, gather.cols);
  gather.out = result.address();
  gather.out_row_step = gather.cols;
  run(backend, gather);
  return result;
}

Array gathered_rows(Backend* backend, Gather gather, std::span<const Index> rows) {
  const Array numbers = as_row(rows).on(backend);
  gather.rows = numbers.size();
  gather.row_numbers = numbers.address();
  return gathered(backend, gather);
}

void move_bytes(Backend* source, const void* from, Backend* target, void* to, std::size_t bytes) {
  if ((source == nullptr) == (target == nullptr)) {
    throw std::logic_error("bytes move between the host and one backend");
  }
  if (source == nullptr) {
    target->upload(from, to, bytes);
  } else {
    source->download(from, to, bytes);
  }
}

}  // namespace ulpgate
