// What attention's two passes share: where a head's tensors lie, and which keys a query sees.
#pragma once

#include <cmath>

#include "warp.cuh"

template <class T>
struct Problem {
  const T* q;
  const T* k;
  const T* v;
  const uint8_t* keep;  // may be null
  T* out;
  float* log_sums;  // each query's log-sum-exp, to base 2; null unless a backward pass follows
  int64_t heads;    // of queries, in all batches
  int group;        // the query heads that share a head of keys and values
  int seq;
  int keys;
  int dim;
  bool causal;
  int lead;  // how far past its own position a causal query sees; may be negative
  float scale_log2;

  /// The same problem from this query head on.
  [[nodiscard]] __device__ Problem for_head(int64_t head) const {
    const int64_t query = head * seq;
    const int64_t key = head / group * keys;
    Problem p = *this;
    p.q += query * dim;
    p.k += key * dim;
    p.v += key * dim;
    p.out += query * dim;
    p.keep = keep == nullptr ? nullptr : keep + query * keys;
    p.log_sums = log_sums == nullptr ? nullptr : log_sums + query;
    return p;
  }
  [[nodiscard]] __device__ int64_t at(int token) const { return static_cast<int64_t>(token) * dim; }

  /// The product is never fused with what follows, so that both passes round it alike.
  [[nodiscard]] __device__ float score(float product, int query, int key) const {
    return key >= key_end(query + 1) ? -INFINITY : __fmul_rn(product, scale_log2);
  }
  /// Whether the mask hides a key that `score` may allow.
  [[nodiscard]] __device__ bool drops(int query, int key) const {
    return keep != nullptr && query < seq && key < keys &&
           keep[static_cast<int64_t>(query) * keys + key] == 0;
  }
  /// The keys that the queries before `query_end` can see. It is not positive if there are none.
  [[nodiscard]] __device__ int key_end(int query_end) const {
    return causal ? min(keys, query_end + lead) : keys;
  }
  /// The first query that can see `key`.
  [[nodiscard]] __device__ int query_begin(int key) const {
    return causal ? max(0, key - lead) : 0;
  }
};
