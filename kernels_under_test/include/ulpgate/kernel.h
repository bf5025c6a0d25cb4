/* The interface between ulpgate and the kernels that it tests.
 *
 * A kernel library is a shared object, built with `nvcc -shared -cudart=shared`, that exports
 * ulpgate_library(). The first half of this file is that interface, in plain C. The second half
 * is a C++ layer that writes it for you:
 *
 *     void launch(const ulpgate::Call& call) {
 *       const ulpgate::TensorView x = call.input("x");
 *       my_norm<<<x.size(0), 256, 0, call.stream()>>>(...);
 *     }
 *     ULPGATE_KERNEL(ulpgate::Kernel("my_norm", "rms_norm", launch).dtypes({ULPGATE_BF16}));
 *
 * The interface only grows. Every struct starts with its own size, new fields go at the end, and a
 * reader takes a field that lies beyond `struct_size` as zero. That is why lists are arrays of
 * pointers. */
#ifndef ULPGATE_KERNEL_H
#define ULPGATE_KERNEL_H

/* NOLINTBEGIN(modernize-*,performance-enum-size): this half is C. */
#include <stddef.h>
#include <stdint.h>

#define ULPGATE_ABI_VERSION 1
#define ULPGATE_EXPORT __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

struct CUstream_st;

enum UlpgateDtype {
  ULPGATE_FP64 = 0,
  ULPGATE_FP32 = 1,
  ULPGATE_FP16 = 2,
  ULPGATE_BF16 = 3,
  ULPGATE_E4M3 = 4,
  ULPGATE_E5M2 = 5,
  ULPGATE_BOOL = 6,
  ULPGATE_INT32 = 7,
  ULPGATE_INT64 = 8,
  ULPGATE_E2M1 =
      9, /* two in a byte, the first in its low half. Shapes and strides count elements */
  ULPGATE_E8M0 = 10,
  ULPGATE_INT8 = 11
};

typedef struct UlpgateTensor {
  uint32_t struct_size;
  int32_t dtype; /* an UlpgateDtype */
  const char* name;
  void* data; /* on the device */
  int64_t rank;
  const int64_t* shape;
  const int64_t* strides; /* in elements; row-major unless the kernel declares "strided" */
} UlpgateTensor;

enum UlpgateAttributeKind {
  ULPGATE_ATTRIBUTE_REAL = 0,
  ULPGATE_ATTRIBUTE_INTEGER = 1,
  ULPGATE_ATTRIBUTE_FLAG = 2, /* 0 or 1, in `integer` */
  ULPGATE_ATTRIBUTE_TEXT = 3,
  ULPGATE_ATTRIBUTE_PAIR = 4 /* in `integer` and `second` */
};

typedef struct UlpgateAttribute {
  uint32_t struct_size;
  int32_t kind; /* an UlpgateAttributeKind */
  const char* name;
  double real;
  int64_t integer;
  const char* text;
  int64_t second;
} UlpgateAttribute;

typedef struct UlpgateCall {
  uint32_t struct_size;
  int32_t dtype; /* the dtype under test */
  const UlpgateTensor* const* inputs;
  int64_t input_count;
  const UlpgateTensor* const* outputs;
  int64_t output_count;
  const UlpgateAttribute* const* attributes;
  int64_t attribute_count;
  void* workspace; /* on the device; null during the workspace query, as is every tensor's data */
  uint64_t workspace_bytes;
  struct CUstream_st* stream; /* a cudaStream_t */
} UlpgateCall;

enum UlpgateCode { ULPGATE_OK = 0, ULPGATE_FAILED = 1 };

/* The caller makes it and sets it to ULPGATE_OK. */
typedef struct UlpgateStatus {
  uint32_t struct_size;
  int32_t code; /* an UlpgateCode */
  char message[512];
} UlpgateStatus;

/* The sizes that a kernel takes for one of its op's named dimensions. */
typedef struct UlpgateLimit {
  uint32_t struct_size;
  const char* dimension;
  int64_t least;
  int64_t most;
  int64_t multiple_of;
} UlpgateLimit;

typedef struct UlpgateKernel {
  uint32_t struct_size;
  const char* name;
  const char* op;
  uint64_t dtypes; /* bit d is set for each UlpgateDtype d that it takes */
  const char* const* features;
  int64_t feature_count;
  const UlpgateLimit* const* limits;
  int64_t limit_count;
  void* context; /* passed back to the two functions */
  /* May be null. Returns the bytes of scratch space that the call needs. */
  uint64_t (*workspace_bytes)(void* context, const UlpgateCall* call, UlpgateStatus* status);
  /* Queues the work on call->stream. It need not wait for it. */
  void (*launch)(void* context, const UlpgateCall* call, UlpgateStatus* status);
} UlpgateKernel;

typedef struct UlpgateLibrary {
  uint32_t struct_size;
  uint32_t abi_version; /* ULPGATE_ABI_VERSION */
  const UlpgateKernel* const* kernels;
  int64_t kernel_count;
  const char* toolchain; /* what built it, such as "nvcc 13.0.88"; may be null */
} UlpgateLibrary;

/* The one symbol that a library exports. What it returns must last until it is unloaded. */
ULPGATE_EXPORT const UlpgateLibrary* ulpgate_library(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size) */

/* Define ULPGATE_C_ONLY to write ulpgate_library() yourself. */
#if defined(__cplusplus) && !defined(ULPGATE_C_ONLY)

#include <cstdio>
#include <deque>
#include <functional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#endif

// Hidden, so that two kernel libraries in one process keep their own lists.
#pragma GCC visibility push(hidden)
namespace ulpgate {

class TensorView {
 public:
  explicit TensorView(const UlpgateTensor& tensor) : tensor_(&tensor) {}

  template <class T>
  [[nodiscard]] T* data() const {
    return static_cast<T*>(tensor_->data);
  }
  [[nodiscard]] UlpgateDtype dtype() const { return static_cast<UlpgateDtype>(tensor_->dtype); }
  [[nodiscard]] int64_t rank() const { return tensor_->rank; }
  /// A negative axis counts from the end.
  [[nodiscard]] int64_t size(int axis) const { return tensor_->shape[place(axis)]; }
  [[nodiscard]] int64_t stride(int axis) const { return tensor_->strides[place(axis)]; }

 private:
  [[nodiscard]] int64_t place(int axis) const {
    if (axis < -rank() || axis >= rank()) {
      throw std::out_of_range(std::string(tensor_->name) + " has no axis " + std::to_string(axis));
    }
    return axis < 0 ? axis + rank() : axis;
  }

  const UlpgateTensor* tensor_;
};

/// A launcher reports a failure by throwing. So do these, for a name that the op does not have.
class Call {
 public:
  explicit Call(const UlpgateCall& call) : call_(&call) {}

  [[nodiscard]] UlpgateDtype dtype() const { return static_cast<UlpgateDtype>(call_->dtype); }
  /// The tensors and attributes of a feature are there in that feature's cases alone.
  [[nodiscard]] bool has_input(const std::string& name) const {
    return search(call_->inputs, call_->input_count, name) != nullptr;
  }
  [[nodiscard]] bool has_output(const std::string& name) const {
    return search(call_->outputs, call_->output_count, name) != nullptr;
  }
  [[nodiscard]] bool has_attribute(const std::string& name) const {
    return search(call_->attributes, call_->attribute_count, name) != nullptr;
  }
  [[nodiscard]] TensorView input(const std::string& name) const {
    return TensorView(find(call_->inputs, call_->input_count, "input", name));
  }
  [[nodiscard]] TensorView output(const std::string& name = "out") const {
    return TensorView(find(call_->outputs, call_->output_count, "output", name));
  }
  [[nodiscard]] double real(const std::string& name) const { return attribute(name).real; }
  [[nodiscard]] int64_t integer(const std::string& name) const { return attribute(name).integer; }
  [[nodiscard]] bool flag(const std::string& name) const { return integer(name) != 0; }
  [[nodiscard]] std::string text(const std::string& name) const {
    const UlpgateAttribute& found = attribute(name);
    if (found.kind != ULPGATE_ATTRIBUTE_TEXT || found.text == nullptr) {
      throw std::invalid_argument("the attribute '" + name + "' is not text");
    }
    return found.text;
  }
  [[nodiscard]] std::pair<int64_t, int64_t> pair(const std::string& name) const {
    const UlpgateAttribute& found = attribute(name);
    if (found.kind != ULPGATE_ATTRIBUTE_PAIR) {
      throw std::invalid_argument("the attribute '" + name + "' is not a pair");
    }
    return {found.integer, found.second};
  }
  template <class T = void>
  [[nodiscard]] T* workspace() const {
    return static_cast<T*>(call_->workspace);
  }
  [[nodiscard]] CUstream_st* stream() const { return call_->stream; }

 private:
  template <class Item>
  static const Item* search(const Item* const* items, int64_t count, const std::string& name) {
    for (int64_t i = 0; i < count; ++i) {
      if (name == items[i]->name) {
        return items[i];
      }
    }
    return nullptr;
  }
  template <class Item>
  static const Item& find(const Item* const* items, int64_t count, const std::string& kind,
                          const std::string& name) {
    if (const Item* found = search(items, count, name)) {
      return *found;
    }
    std::string known;
    for (int64_t i = 0; i < count; ++i) {
      known += std::string(i == 0 ? "" : ", ") + items[i]->name;
    }
    throw std::out_of_range("the op has no " + kind + " '" + name + "'; it has: " + known);
  }
  [[nodiscard]] const UlpgateAttribute& attribute(const std::string& name) const {
    return find(call_->attributes, call_->attribute_count, "attribute", name);
  }

  const UlpgateCall* call_;
};

/// What a kernel declares. It takes fp32, fp16 and bf16, and any size, unless it says otherwise.
class Kernel {
 public:
  Kernel(const char* name, const char* op, std::function<void(const Call&)> launch)
      : launch_(std::move(launch)) {
    entry_.struct_size = sizeof entry_;
    entry_.name = name;
    entry_.op = op;
    dtypes({ULPGATE_FP32, ULPGATE_FP16, ULPGATE_BF16});
  }

  Kernel& dtypes(std::initializer_list<UlpgateDtype> taken) {
    entry_.dtypes = 0;
    for (const UlpgateDtype dtype : taken) {
      entry_.dtypes |= uint64_t{1} << dtype;
    }
    return *this;
  }
  Kernel& features(std::initializer_list<const char*> names) {
    features_ = names;
    return *this;
  }
  Kernel& limit(const char* dimension, int64_t least, int64_t most, int64_t multiple_of = 1) {
    limits_.push_back({sizeof(UlpgateLimit), dimension, least, most, multiple_of});
    return *this;
  }
  Kernel& workspace(std::function<uint64_t(const Call&)> bytes) {
    workspace_ = std::move(bytes);
    return *this;
  }

  /// The C form, which points into this object.
  const UlpgateKernel* entry() {
    limit_list_.clear();
    for (const UlpgateLimit& each : limits_) {
      limit_list_.push_back(&each);
    }
    entry_.limits = limit_list_.data();
    entry_.limit_count = static_cast<int64_t>(limit_list_.size());
    entry_.features = features_.data();
    entry_.feature_count = static_cast<int64_t>(features_.size());
    entry_.context = this;
    entry_.launch = [](void* self, const UlpgateCall* call, UlpgateStatus* status) {
      guarded(static_cast<Kernel*>(self)->launch_, call, status);
    };
    if (workspace_) {
      entry_.workspace_bytes = [](void* self, const UlpgateCall* call, UlpgateStatus* status) {
        return guarded(static_cast<Kernel*>(self)->workspace_, call, status);
      };
    }
    return &entry_;
  }

 private:
  /// No exception may cross the C interface.
  template <class Result>
  static Result guarded(const std::function<Result(const Call&)>& function, const UlpgateCall* call,
                        UlpgateStatus* status) {
    try {
      return function(Call(*call));
    } catch (const std::exception& error) {
      std::snprintf(status->message, sizeof status->message, "%s", error.what());
    } catch (...) {
      std::snprintf(status->message, sizeof status->message, "an exception of an unknown type");
    }
    status->code = ULPGATE_FAILED;
    return Result();
  }

  UlpgateKernel entry_{};
  std::function<void(const Call&)> launch_;
  std::function<uint64_t(const Call&)> workspace_;
  std::vector<const char*> features_;
  std::vector<UlpgateLimit> limits_;
  std::vector<const UlpgateLimit*> limit_list_;
};

/// Holds the place of your launcher in what `ulpgate init` writes.
template <class... Arguments>
void not_written(const Arguments&...) {
  throw std::logic_error("replace ulpgate::not_written with a call to your own launcher");
}

inline std::vector<const UlpgateKernel*>& registered_kernels() {
  static std::vector<const UlpgateKernel*> entries;
  return entries;
}

inline bool register_kernel(const Kernel& kernel) {
  static std::deque<Kernel> kernels;
  kernels.push_back(kernel);
  registered_kernels().push_back(kernels.back().entry());
  return true;
}

/// Not within ulpgate_library(): the loader would share an exported function's static among all
/// the libraries in a process.
inline const UlpgateLibrary* this_library() {
#ifdef __CUDACC_VER_MAJOR__
  static const std::string toolchain = "nvcc " + std::to_string(__CUDACC_VER_MAJOR__) + "." +
                                       std::to_string(__CUDACC_VER_MINOR__) + "." +
                                       std::to_string(__CUDACC_VER_BUILD__);
#else
  static const std::string toolchain = __VERSION__;
#endif
  static const UlpgateLibrary library = {
      sizeof(UlpgateLibrary), ULPGATE_ABI_VERSION, registered_kernels().data(),
      static_cast<int64_t>(registered_kernels().size()), toolchain.c_str()};
  return &library;
}

#ifdef __CUDACC__
/// Throws unless a CUDA call succeeded.
inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string(cudaGetErrorName(status)) + ": " +
                             cudaGetErrorString(status));
  }
}

/// Calls `body` with a value of the call's element type: float, __half or __nv_bfloat16.
template <class Body>
void dispatch(const Call& call, Body body) {
  switch (call.dtype()) {
    case ULPGATE_FP32:
      return body(float{});
    case ULPGATE_FP16:
      return body(__half{});
    case ULPGATE_BF16:
      return body(__nv_bfloat16{});
    default:
      throw std::invalid_argument("ulpgate::dispatch takes fp32, fp16 and bf16 alone");
  }
}
#endif

}  // namespace ulpgate
#pragma GCC visibility pop

extern "C" ULPGATE_EXPORT __attribute__((used)) inline const UlpgateLibrary* ulpgate_library() {
  return ulpgate::this_library();
}

#define ULPGATE_JOIN_TOKENS(a, b) a##b
#define ULPGATE_JOIN(a, b) ULPGATE_JOIN_TOKENS(a, b)
/// Registers an ulpgate::Kernel. Use it at namespace scope, once for each kernel.
#define ULPGATE_KERNEL(...)                                                       \
  [[maybe_unused]] static const bool ULPGATE_JOIN(ulpgate_kernel_, __COUNTER__) = \
      ::ulpgate::register_kernel(__VA_ARGS__)

#endif /* the C++ layer */
#endif /* ULPGATE_KERNEL_H */
