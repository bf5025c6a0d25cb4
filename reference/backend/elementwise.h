// Runs the functions of functions/list.h on arrays, wherever those lie.
#pragma once

#include "reference/backend/cpu.h"
#include "reference/backend/functions/list.h"
#include "reference/numbers/array.h"

namespace ulpgate {

/// An operand: an array, some of its columns, or values that need no memory. It must not outlive
/// its array.
struct View {
  const Array* array = nullptr;
  Index rows = 1;
  Index cols = 1;
  Index first_col = 0;
  Operand computed{};
};

inline View view_of(const View& view) {
  return view;
}

inline View view_of(const Array& a) {
  return {&a, a.rows(), a.cols()};
}

inline View view_of(double value) {
  return {.computed = {.start = value}};
}

inline View some_columns(const Array& a, Index first, Index count) {
  return {&a, a.rows(), count, first};
}

/// The place of each element of such a matrix, counted along its rows.
inline View places_in(Index rows, Index cols) {
  return {
      .rows = rows, .cols = cols, .computed = {.row_step = rows == 1 ? 0 : cols, .col_step = 1}};
}

/// `step` has its function. A reduction gives one array, and any other function one for each
/// result.
void evaluate(Step& step, std::span<const View> operands, std::span<Array> results);

template <std::size_t Count, class Function, class... Operands>
std::array<Array, Count> evaluated(const Function& function, const Operands&... operands) {
  Step step{functions::place_of<Function>};
  static_assert(functions::place_of<Function> < functions::count, "add it to functions/list.h");
  static_assert(sizeof...(Operands) == functions::signature_of<Function>.operands);
  static_assert(sizeof function <= sizeof step.members);
  std::memcpy(step.members.data(), &function, std::is_empty_v<Function> ? 0 : sizeof function);
  std::array<Array, Count> results;
  evaluate(step, std::array{view_of(operands)...}, results);
  return results;
}

/// An array, or a std::array of them if the function has several results. Operands broadcast.
template <class Function, class... Operands>
auto elementwise(const Function& function, const Operands&... operands) {
  constexpr std::size_t count = functions::signature_of<Function>.results;
  static_assert(!functions::Reduction<Function>);
  if constexpr (count == 1) {
    return Array(std::move(evaluated<1>(function, operands...).front()));
  } else {
    return evaluated<count>(function, operands...);
  }
}

/// It has a row for each of the function's results, and a column for each row of the operands.
template <functions::Reduction Function, class... Operands>
Array reduce_rows(const Function& function, const Operands&... operands) {
  return std::move(evaluated<1>(function, operands...).front());
}

/// One of those results, as a column.
inline Array column_of(const Array& reduced, Index result) {
  return row_range(reduced, result, 1).reshaped(reduced.cols(), 1);
}

/// Reduces what `reduce_rows` gave over the rows too, to one column on the host.
Array over_all_rows(const Array& reduced, std::size_t maxima);

template <functions::Reduction Function, class... Operands>
Array reduce_all(const Function& function, const Operands&... operands) {
  return over_all_rows(reduce_rows(function, operands...), Function::maxima);
}

/// A new array of what `gather` takes, which needs no `out`.
Array gathered(Backend* backend, Gather gather);
/// The same for these rows of its source.
Array gathered_rows(Backend* backend, Gather gather, std::span<const Index> rows);

/// Between the host and a backend, of which one is null.
void move_bytes(Backend* source, const void* from, Backend* target, void* to, std::size_t bytes);

}  // namespace ulpgate
