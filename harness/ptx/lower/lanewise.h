// Turns a function of single values into a step over all the lanes of a warp.
#pragma once

#include <cmath>
#include <utility>

#include "harness/ptx/exec/warp.h"
#include "reference/numbers/vectorise.h"

namespace ulpgate::ptx {

inline float flushed(float x) {
  return std::abs(x) < 0x1p-126F ? std::copysign(0.0F, x) : x;
}

/// a b with .ftz. An H100 rounds to 24 bits before it flushes, so a product that would only reach
/// the least normal number by being rounded as a subnormal is zero.
inline float flushed_product(float a, float b) {
  return std::abs(2 * a * b) < 0x1p-125F ? std::copysign(0.0F, a * b) : a * b;
}

template <class Function, class Result, class... Arguments>
class Lanewise {
 public:
  static constexpr bool wide_result = sizeof(Result) == 8;
  static constexpr bool signed_result = std::is_integral_v<Result> && std::is_signed_v<Result>;
  static constexpr std::array<bool, sizeof...(Arguments)> wide_arguments = {
      (sizeof(Arguments) == 8)...};

  ULPGATE_VECTORISED static void run(Warp& warp, const Step& step) {
    if constexpr (std::is_same_v<Result, float> || (std::is_same_v<Arguments, float> || ...)) {
      if (step.flush) {
        run_lanes<true>(warp, step, std::index_sequence_for<Arguments...>());
        return;
      }
    }
    run_lanes<false>(warp, step, std::index_sequence_for<Arguments...>());
  }

 private:
  template <bool Flush, class T>
  static T settled(T value) {
    if constexpr (Flush && std::is_same_v<T, float>) {
      return flushed(value);
    }
    return value;
  }

  template <bool Flush, std::size_t... Number>
  static void run_lanes(Warp& warp, const Step& step, std::index_sequence<Number...> /*numbers*/) {
    Lanes<Stored<Result>> results;
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      Result result = settled<Flush>(Function()(settled<Flush>(static_cast<Arguments>(
          warp.lanes<Stored<Arguments>>(step.operands[Number + 1])[lane]))...));
      if constexpr (std::is_same_v<Result, float>) {
        // A GPU has one NaN, where the host's depends on the operands' order.
        result = std::isnan(result) ? std::bit_cast<float>(0x7fffffff) : result;
      }
      results[lane] = static_cast<Stored<Result>>(result);
    }
    warp.write(step.operands[0], results);
  }
};

template <class Function, class Result, class... Arguments>
Lanewise<Function, Result, Arguments...> deduce_lanewise(Result (Function::*)(Arguments...) const);

/// For a lambda that captures nothing. It also runs on the lanes that are not active, so it must
/// be defined for all values.
template <class Function>
using LanewiseOf = decltype(deduce_lanewise(&Function::operator()));

}  // namespace ulpgate::ptx
