// The softmax of attention's forward pass, taken over the keys a tile at a time. The kernels with
// mma.sync and with wgmma share it, and so have the same bits.
#pragma once

#include <cfloat>

#include "attention.cuh"
#include "tensor_core.cuh"

/// One query's online softmax.
struct Softmax {
  float top = -FLT_MAX;  // finite, so that a block of masked keys never computes inf - inf
  float sum = 0;         // of this lane's weights alone

  /// Returns the factor for all that was accumulated under the old maximum.
  __device__ float raise(float block_top) {
    const float new_top = fmaxf(top, block_top);
    const float factor = exp2f(top - new_top);
    top = new_top;
    sum *= factor;
    return factor;
  }
  __device__ float weigh(float score) {
    const float weight = exp2f(score - top);
    sum += weight;
    return weight;
  }
  /// Keeps the log-sum-exp for the backward pass, given the `total` of all lanes' sums. With no key
  /// it is +inf, which makes every weight zero there.
  template <class T>
  __device__ void save(const Problem<T>& p, int query, float total) const {
    if (p.log_sums != nullptr && query < p.seq) {
      p.log_sums[query] = total == 0 ? INFINITY : top + log2f(total);
    }
  }
};

/// The queries of a block on tensor cores, and the keys that it takes at a time.
constexpr int flash_tile = 64;

/// A warp's 16 queries by a tile of keys, as accumulators.
using Scores = float[flash_tile / 8][4];

/// The weights of the 16 keys numbered `n`, rounded to T. Two accumulators side by side have the
/// layout of one left factor.
template <class T>
__device__ Fragment left_factor_of(const Scores& weights, int n) {
  const float(&left)[4] = weights[2 * n];
  const float(&right)[4] = weights[2 * n + 1];
  return {{pack<T>(left[0], left[1]), pack<T>(left[2], left[3]), pack<T>(right[0], right[1]),
           pack<T>(right[2], right[3])}};
}

/// The weighted sums of values for a warp's 16 queries. A lane has `query` and `query` + 8.
template <class T, int Dim>
struct WarpSums {
  float sums[Dim / 8][4] = {};
  Softmax softmax[2];

  /// Turns products into weights, and rescales the sums. `key` is that of this lane's first score.
  __device__ void weigh(const Problem<T>& p, Scores& scores, int query, int key) {
    weigh_query<0>(p, scores, query, key);
    weigh_query<1>(p, scores, query + 8, key);
  }

  __device__ void store(const Problem<T>& p, int query, int first_col) const {
    store_query<0>(p, query, first_col);
    store_query<1>(p, query + 8, first_col);
  }

 private:
  /// Four neighbouring lanes share the query.
  template <int Half>
  __device__ void weigh_query(const Problem<T>& p, Scores& scores, int query, int key) {
    if (p.keep != nullptr) {
#pragma unroll
      for (int i = 0; i < flash_tile / 4; ++i) {
        // The scale is positive, so this makes the score -inf.
        if (p.drops(query, key + i / 2 * 8 + i % 2)) {
          scores[i / 2][2 * Half + i % 2] = -INFINITY;
        }
      }
    }
    float top = -INFINITY;
#pragma unroll
    for (int i = 0; i < flash_tile / 4; ++i) {
      float& score = scores[i / 2][2 * Half + i % 2];
      score = p.score(score, query, key + i / 2 * 8 + i % 2);
      top = fmaxf(top, score);
    }
    const float factor = softmax[Half].raise(warp_max<4>(top));
#pragma unroll
    for (int i = 0; i < flash_tile / 4; ++i) {
      float& score = scores[i / 2][2 * Half + i % 2];
      score = softmax[Half].weigh(score);
    }
#pragma unroll
    for (int i = 0; i < Dim / 4; ++i) {
      sums[i / 2][2 * Half + i % 2] *= factor;
    }
  }

  template <int Half>
  __device__ void store_query(const Problem<T>& p, int query, int first_col) const {
    const float total = warp_sum<4>(softmax[Half].sum);
    const float inverse = total == 0 ? 0 : 1 / total;
    if (first_col == 0) {
      softmax[Half].save(p, query, total);
    }
#pragma unroll
    for (int i = 0; i < Dim / 4; ++i) {
      const int col = first_col + i / 2 * 8 + i % 2;
      if (query < p.seq && col < p.dim) {
        p.out[p.at(query) + col] = static_cast<T>(sums[i / 2][2 * Half + i % 2] * inverse);
      }
    }
  }
};
