// Every function that a Step can run. Each backend compiles them all.
//
// A function is a struct whose call takes doubles and gives a double or Results. One that has
// `maxima` is a reduction: of that many of its results each row's largest is kept, and the rest are
// summed. Write them with no branch on the data, so that loops over them vectorise.
#pragma once

#include <tuple>
#include <type_traits>

#include "reference/backend/backend.h"
#include "reference/backend/functions/budget.h"
#include "reference/backend/functions/screening.h"
#include "reference/backend/functions/sums.h"

namespace ulpgate::functions {

using List = std::tuple<
    // elementary.h
    Add, Subtract, Multiply, Divide, Equal, Where, HideKeys, Sqrt, Log, Exp, Tanh, Erfc, Abs, Total,
    Largest, NonFinite,
    // noise.h
    Round, Fp32Noise, Push, StoreNoise, ScaledStoreNoise, SumNoise, PushSum, Reverse,
    // sums.h
    Absorbed, Mass, TotalAndSquares, PartialSums, AccumulatorUlps, SumErrors, Sign, ShortSumErrors,
    // comparison.h
    Distance<false>, Distance<true>, Measure, CountUpTo, CountRounded, Reach, FirstReach,
    // screening.h
    Screen, Scores, Worst, Above, OpenErrors, Explain,
    // budget.h
    Farthest, AddSquares, Bound, Gain, Survey, Normalise, WeightedSquares, SampleTerms, Share,
    MeanError>;

inline constexpr std::size_t count = std::tuple_size_v<List>;

template <class Function, class... All>
constexpr std::size_t place_in(const std::tuple<All...>* /*list*/) {
  constexpr std::array is_it = {std::is_same_v<Function, All>...};
  return static_cast<std::size_t>(std::find(is_it.begin(), is_it.end(), true) - is_it.begin());
}

template <class Function>
inline constexpr std::size_t place_of = place_in<Function>(static_cast<const List*>(nullptr));

template <class Function>
concept Reduction = requires { Function::maxima; };

struct Signature {
  std::size_t operands = 0;
  std::size_t results = 0;
  bool is_reduction = false;
  std::size_t maxima = 0;
};

template <class Function, class Result, class... Operands>
constexpr Signature signature_from(Result (Function::* /*call*/)(Operands...) const) {
  Signature signature{sizeof...(Operands), sizeof(Result) / bytes_of(Format::fp64)};
  if constexpr (Reduction<Function>) {
    signature.is_reduction = true;
    signature.maxima = Function::maxima;
  }
  return signature;
}

template <class Function>
inline constexpr Signature signature_of = signature_from(&Function::operator());

/// By their places in the list.
inline constexpr auto signatures = []<class... All>(const std::tuple<All...>* /*list*/) {
  return std::array{signature_of<All>...};
}(static_cast<const List*>(nullptr));

ULPGATE_PORTABLE inline Results<1> as_results(double result) {
  return {result};
}

template <std::size_t Count>
ULPGATE_PORTABLE Results<Count> as_results(Results<Count> results) {
  return results;
}

ULPGATE_PORTABLE inline double lane_start(bool is_maximum) {
  return is_maximum ? -infinity : 0;
}

ULPGATE_PORTABLE inline double combined(bool is_maximum, double a, double b) {
  return is_maximum ? larger(a, b) : a + b;
}

template <class Function>
Function function_of(const Step& step) {
  Function function{};
  std::memcpy(&function, step.members.data(), std::is_empty_v<Function> ? 0 : sizeof function);
  return function;
}

}  // namespace ulpgate::functions
