// The CUDA backend: memory, launches and cuBLAS. It is a library of its own, which is loaded only
// where a GPU or the simulator is to compute a reference.
#include <dlfcn.h>

#include <climits>
#include <string>

#include "reference/backend/cuda.h"
#include "reference/backend/cuda_kernels.cuh"

namespace ulpgate::cuda {
namespace {

void require(cudaError_t status) {
  if (status != cudaSuccess) {
    cudaGetLastError();  // so that the caller's framework does not take it for its own
    throw BackendError(cudaGetErrorString(status));
  }
}

unsigned blocks_for(Index work, Index per_block) {
  const Index blocks = (work + per_block - 1) / per_block;
  if (blocks > INT_MAX) {
    throw BackendError("a launch would have too many blocks");
  }
  return static_cast<unsigned>(blocks);
}

/// For kernels whose threads each take several elements.
unsigned striding_blocks(Index elements) {
  return blocks_for(elements, 4 * block_threads);
}

template <class Function>
void launch(const Step& step, cudaStream_t stream) {
  constexpr std::size_t operands = functions::signature_of<Function>.operands;
  constexpr std::size_t results = functions::signature_of<Function>.results;
  const auto function = functions::function_of<Function>(step);
  if constexpr (functions::Reduction<Function>) {
    const unsigned blocks = blocks_for(step.rows * step.lanes(), block_threads);
    each_row<Function, operands, results>
        <<<blocks, block_threads, 0, stream>>>(function, step, step.lanes());
  } else {
    const unsigned blocks = striding_blocks(step.rows * step.cols);
    each_element<Function, operands, results><<<blocks, block_threads, 0, stream>>>(function, step);
  }
}

template <class... All>
constexpr auto launchers_of(const std::tuple<All...>* /*list*/) {
  return std::array{&launch<All>...};
}

/// The few functions of cuBLAS that are needed, by the signatures of its documentation.
class Blas {
 public:
  Blas(void* library, cudaStream_t stream) : library_(library) {
    if (library != nullptr && (call("cublasCreate_v2", &handle_) != 0 ||
                               call("cublasSetStream_v2", handle_, stream) != 0)) {
      library_ = nullptr;
    }
  }
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas() {
    if (library_ != nullptr) {
      call("cublasDestroy_v2", handle_);
    }
  }

  /// Returns whether it could. cuBLAS goes by columns, so it is asked for the transpose.
  [[nodiscard]] bool multiply(const Product& work) const {
    const bool is_along = work.b_term_step == 1 && work.b_step >= work.terms;
    const Index b_step = is_along ? work.b_step : work.b_term_step;
    if (library_ == nullptr ||
        std::max({work.rows, work.cols, work.a_step, b_step, work.batch}) > INT_MAX) {
      return false;
    }
    const auto small = [](Index size) { return static_cast<int>(size); };
    const double one = 1;
    const double zero = 0;
    const long long step = work.batch_step;
    const long long out_step = work.rows * work.cols;
    return call("cublasDgemmStridedBatched", handle_, is_along ? 1 : 0, 0, small(work.cols),
                small(work.rows), small(work.terms), &one, work.b, small(b_step), step, work.a,
                small(work.a_step), step, &zero, work.out, small(work.cols), out_step,
                small(work.batch)) == 0;
  }

 private:
  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    auto* function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(library_, name));
    return function == nullptr ? -1 : function(arguments...);
  }

  void* library_;
  void* handle_ = nullptr;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const CudaOptions& options)
      : options_(options), stream_(static_cast<cudaStream_t>(options.stream)) {}
  ~CudaBackend() override {
    if (pool_ != nullptr) {
      cudaMemPoolDestroy(pool_);
    }
  }

  void begin() override {
    require(cudaGetDevice(&callers_device_));
    require(cudaSetDevice(options_.ordinal));
    if (pool_ == nullptr) {
      cudaMemPoolProps properties{};
      properties.allocType = cudaMemAllocationTypePinned;
      properties.location = {cudaMemLocationTypeDevice, options_.ordinal};
      require(cudaMemPoolCreate(&pool_, &properties));
      // By default a pool gives up its free memory at each download.
      std::uint64_t kept = UINT64_MAX;
      require(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept));
      blas_ = std::make_unique<Blas>(options_.blas, stream_);
    }
    std::size_t total = 0;
    require(cudaMemGetInfo(&free_bytes_, &total));
  }

  void end() noexcept override {
    if (pool_ != nullptr) {
      cudaStreamSynchronize(stream_);
      cudaMemPoolTrimTo(pool_, 0);
    }
    // Choosing a device makes a context on it, which takes memory.
    if (callers_device_ != options_.ordinal && options_.restores_device) {
      cudaSetDevice(callers_device_);
    }
  }

  [[nodiscard]] std::size_t free_bytes() const override { return free_bytes_; }

  void* allocate(std::size_t bytes) override {
    void* address = nullptr;
    require(cudaMallocFromPoolAsync(&address, bytes, pool_, stream_));
    return address;
  }

  void release(void* address) noexcept override { cudaFreeAsync(address, stream_); }

  void upload(const void* from, void* to, std::size_t bytes) override {
    // Memory that is not pinned has been read when this returns.
    require(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream_));
  }

  void download(const void* from, void* to, std::size_t bytes) override {
    require(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_));
    require(cudaStreamSynchronize(stream_));
  }

  void run(const Step& work) override {
    constexpr auto launchers = launchers_of(static_cast<const functions::List*>(nullptr));
    launchers.at(work.function)(work, stream_);
    require(cudaGetLastError());
  }

  void run(const Gather& work) override {
    gather<<<striding_blocks(work.rows * work.cols), block_threads, 0, stream_>>>(work);
    require(cudaGetLastError());
  }

  void run(const Product& work) override {
    const Index row_tiles = blocks_for(work.rows, product_tile);
    const Index col_tiles = blocks_for(work.cols, product_tile);
    const unsigned blocks = blocks_for(work.batch * row_tiles * col_tiles, 1);
    if (work.half_ulps != nullptr) {
      multiply<true><<<blocks, block_threads, 0, stream_>>>(work, row_tiles, col_tiles);
    } else if (!blas_->multiply(work)) {
      multiply<false><<<blocks, block_threads, 0, stream_>>>(work, row_tiles, col_tiles);
    }
    require(cudaGetLastError());
  }

  void run(const Repeats& work) override {
    const int bits = work.slot_bits();
    const Index slots = Index{1} << static_cast<unsigned>(bits);
    // The tables should stay in the GPU's cache.
    const Index blocks = std::clamp<Index>((1 << 23) / slots, 1, std::min<Index>(work.rows, 1024));
    const std::shared_ptr<unsigned> tables = allocate_for<unsigned>(blocks * slots);
    count_repeats<<<blocks_for(blocks, 1), block_threads, 0, stream_>>>(work, tables.get(), bits);
    require(cudaGetLastError());
  }

 private:
  CudaOptions options_;
  cudaStream_t stream_;
  cudaMemPool_t pool_ = nullptr;
  std::unique_ptr<Blas> blas_;
  int callers_device_ = 0;
  std::size_t free_bytes_ = 0;
};

}  // namespace
}  // namespace ulpgate::cuda

ulpgate::Backend* ulpgate_make_cuda_backend(const ulpgate::CudaOptions* options) {
  return new ulpgate::cuda::CudaBackend(*options);
}
