// Attention with any of its features: where each sequence's rows lie, and what a score is.
#pragma once

#include <cmath>

#include "warp.cuh"

/// With strides of zero where the tensor broadcasts.
template <class T>
struct Rows {
  T* data = nullptr;
  int64_t batch_stride = 0;  // or that of a page
  int64_t head_stride = 0;
  int64_t token_stride = 0;

  [[nodiscard]] __device__ T* at(int64_t batch, int head, int64_t token) const {
    return data + batch * batch_stride + head * head_stride + token * token_stride;
  }
};

struct Sequence {
  int batch;
  int queries;
  int keys;
  int first_query;  // among packed tokens; otherwise 0
  int first_key;
  int lead;  // a query's position less its index
};

struct Query {
  Sequence sequence;
  int head;
  int index;

  [[nodiscard]] __device__ int position() const { return index + sequence.lead; }
  template <class T>
  [[nodiscard]] __device__ T* row_in(const Rows<T>& rows) const {
    return rows.at(sequence.batch, head, sequence.first_query + index);
  }
};

template <class Element>
struct Rules {
  using T = Element;

  Rows<const T> q, k, v, grad_out, bias;
  Rows<T> out, grad_q, grad_k, grad_v, grad_bias;
  Rows<const uint8_t> keep;
  Rows<float> lse;
  Rows<float> saved_lse, row_sums;  // in the workspace, for the backward pass
  const float* slopes;
  const T* sinks;
  T* grad_sinks;
  const int32_t *query_starts, *key_starts, *block_table, *seq_lens;
  int64_t all_queries, all_keys;  // of one head, in all sequences
  int64_t bias_elements;
  int batch, heads, group, dim, value_dim, page_size, max_pages;
  int64_t left, right;  // how far a query sees to either side
  bool ends_align;
  float scale, cap;

  [[nodiscard]] __device__ Sequence sequence(int number) const {
    Sequence s = {
        number, static_cast<int>(all_queries / batch), static_cast<int>(all_keys / batch), 0, 0, 0};
    if (query_starts != nullptr) {
      s.first_query = query_starts[number];
      s.queries = query_starts[number + 1] - s.first_query;
      s.first_key = key_starts[number];
      s.keys = key_starts[number + 1] - s.first_key;
    }
    s.keys = seq_lens == nullptr ? s.keys : seq_lens[number];
    s.lead = ends_align ? s.keys - s.queries : 0;
    return s;
  }

  /// Which sequence has that one of `all` tokens. `starts` may be null.
  [[nodiscard]] __device__ int owner(int64_t token, int64_t all, const int32_t* starts) const {
    if (starts == nullptr) {
      return static_cast<int>(token / (all / batch));
    }
    int low = 0;
    for (int high = batch - 1; low < high;) {
      const int middle = (low + high) / 2;
      if (starts[middle + 1] <= token) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  template <class U>
  [[nodiscard]] __device__ U* key_row(const Rows<U>& rows, const Sequence& s, int kv_head,
                                      int key) const {
    if (block_table == nullptr) {
      return rows.at(s.batch, kv_head, s.first_key + key);
    }
    return rows.at(block_table[int64_t{s.batch} * max_pages + key / page_size], kv_head,
                   key % page_size);
  }

  [[nodiscard]] __device__ int first_key(const Query& query) const {
    return static_cast<int>(max(query.position() - left, int64_t{0}));
  }
  [[nodiscard]] __device__ int key_end(const Query& query) const {
    return static_cast<int>(min(query.position() + right + 1, int64_t{query.sequence.keys}));
  }
  [[nodiscard]] __device__ bool sees(const Query& query, int key) const {
    return key >= first_key(query) && key < key_end(query) &&
           (keep.data == nullptr || query.row_in(keep)[key] != 0);
  }

  /// The score over the cap, squashed.
  [[nodiscard]] __device__ float squash(float score) const { return tanhf(score / cap); }
  [[nodiscard]] __device__ float cap_slope(float squashed) const { return 1 - squashed * squashed; }
  [[nodiscard]] __device__ float added(const Query& query, int key) const {
    const float own = bias.data == nullptr ? 0 : static_cast<float>(query.row_in(bias)[key]);
    return slopes == nullptr
               ? own
               : own - slopes[query.head] * static_cast<float>(abs(query.position() - key));
  }
  [[nodiscard]] __device__ float sink(int head) const {
    return sinks == nullptr ? -INFINITY : static_cast<float>(sinks[head]);
  }
  [[nodiscard]] __device__ float shown_lse(float natural) const { return natural; }
};

/// Reads a call's tensors in the layout that it has.
class Layouts {
 public:
  explicit Layouts(const ulpgate::Call& call)
      : call_(call), tokens_first_(call.has_attribute("layout") && call.text("layout") == "bshd") {}

  /// Of a tensor such as q, or a cache.
  template <class T>
  [[nodiscard]] Rows<T> tokens(const std::string& name, bool is_cache = false) const {
    if (!has(name)) {
      return {};
    }
    const ulpgate::TensorView t = view(name);
    const bool swaps = t.rank() == 3 || tokens_first_ || is_cache;
    return {t.data<T>(), t.rank() == 3 ? 0 : t.stride(0), t.stride(swaps ? -2 : -3),
            t.stride(swaps ? -3 : -2)};
  }

  /// Of one that has its heads before its queries in any layout.
  template <class T>
  [[nodiscard]] Rows<T> scores(const std::string& name) const {
    if (!has(name)) {
      return {};
    }
    const ulpgate::TensorView t = view(name);
    const auto stride = [&](int axis) { return t.size(axis) == 1 ? 0 : t.stride(axis); };
    return t.rank() == 2 ? Rows<T>{t.data<T>(), 0, stride(0), stride(1)}
                         : Rows<T>{t.data<T>(), stride(0), stride(1), stride(2)};
  }

  template <class T>
  [[nodiscard]] T* vector(const std::string& name) const {
    return has(name) ? view(name).data<T>() : nullptr;
  }

  [[nodiscard]] int heads_of(const std::string& name, bool is_cache = false) const {
    const ulpgate::TensorView t = view(name);
    return static_cast<int>(t.size(t.rank() == 3 || tokens_first_ || is_cache ? -2 : -3));
  }

  [[nodiscard]] int64_t rows_of(const std::string& name) const {
    const ulpgate::TensorView t = view(name);
    return t.size(0) * t.size(1) * (t.rank() == 3 ? 1 : t.size(2));
  }

 private:
  [[nodiscard]] bool has(const std::string& name) const {
    return call_.has_input(name) || call_.has_output(name);
  }
  [[nodiscard]] ulpgate::TensorView view(const std::string& name) const {
    return call_.has_input(name) ? call_.input(name) : call_.output(name);
  }

  const ulpgate::Call& call_;
  bool tokens_first_;
};

/// Two numbers for each query.
inline uint64_t saved_bytes(const ulpgate::Call& call) {
  return call.has_input("grad_out") ? 2 * sizeof(float) * Layouts(call).rows_of("q") : 0;
}

template <class T>
void read_tensors(const ulpgate::Call& call, Rules<T>& p) {
  const Layouts in(call);
  const bool is_paged = call.has_input("block_table");
  p.q = in.tokens<const T>("q");
  p.k = in.tokens<const T>("k", is_paged);
  p.v = in.tokens<const T>("v", is_paged);
  p.grad_out = in.tokens<const T>("grad_out");
  p.out = in.tokens<T>("out");
  p.grad_q = in.tokens<T>("grad_q");
  p.grad_k = in.tokens<T>("grad_k");
  p.grad_v = in.tokens<T>("grad_v");
  p.bias = in.scores<const T>("bias");
  p.grad_bias = in.scores<T>("grad_bias");
  p.keep = in.scores<const uint8_t>("keep");
  p.lse = in.scores<float>("lse");
  p.slopes = in.vector<const float>("alibi_slopes");
  p.sinks = in.vector<const T>("sinks");
  p.grad_sinks = in.vector<T>("grad_sinks");
  p.query_starts = in.vector<const int32_t>("cu_seqlens_q");
  p.key_starts = in.vector<const int32_t>("cu_seqlens_k");
  p.block_table = in.vector<const int32_t>("block_table");
  p.seq_lens = in.vector<const int32_t>("seq_lens");
}

template <class T>
Rules<T> rules_of(const ulpgate::Call& call) {
  constexpr int64_t unbounded = int64_t{1} << 40;
  const Layouts in(call);
  const bool is_paged = call.has_input("block_table");
  const bool is_packed = call.has_input("cu_seqlens_q");
  Rules<T> p{};
  read_tensors(call, p);
  p.batch = static_cast<int>(is_packed ? call.input("cu_seqlens_q").size(0) - 1
                                       : call.input("q").size(0));
  p.heads = in.heads_of("q");
  p.group = p.heads / in.heads_of("k", is_paged);
  p.all_queries = in.rows_of("q") / p.heads;
  p.all_keys = in.rows_of("k") / in.heads_of("k", is_paged);
  p.bias_elements = call.has_input("bias") ? in.rows_of("bias") * call.input("bias").size(-1) : 0;
  p.dim = static_cast<int>(call.input("q").size(-1));
  p.value_dim = static_cast<int>(call.input("v").size(-1));
  p.page_size = static_cast<int>(call.input("k").size(1));
  p.max_pages = is_paged ? static_cast<int>(call.input("block_table").size(1)) : 0;
  const auto [left, right] =
      call.has_attribute("window") ? call.pair("window") : std::pair<int64_t, int64_t>(-1, -1);
  p.left = left < 0 ? unbounded : left;
  const int64_t ahead = call.flag("causal") ? 0 : right;
  p.right = ahead < 0 ? unbounded : ahead;
  p.ends_align = call.has_attribute("align") && call.text("align") == "bottom_right";
  p.scale = static_cast<float>(call.real("scale"));
  p.cap = call.has_attribute("softcap") ? static_cast<float>(call.real("softcap")) : 0;
  if (call.has_input("grad_out")) {
    p.saved_lse = {call.workspace<float>(), is_packed ? 0 : p.all_queries / p.batch, p.all_queries,
                   1};
    p.row_sums = p.saved_lse;
    p.row_sums.data += p.all_queries * p.heads;
  }
  return p;
}
