// An ordinary CUDA program for `ulpgate simulate`. Given any argument, it leaves out a barrier,
// which a GPU will often forgive.
#include <cstdio>

namespace {

constexpr int threads = 64;

__global__ void block_sum(int* total, bool is_forgetful) {
  __shared__ int parts[threads];
  parts[threadIdx.x] = static_cast<int>(threadIdx.x);
  if (!is_forgetful) {
    __syncthreads();
  }
  if (threadIdx.x == threads - 1) {
    for (const int part : parts) {
      *total += part;
    }
  }
}

}  // namespace

int main(int count, char** /*arguments*/) {
  int* total = nullptr;
  if (cudaMallocManaged(&total, sizeof *total) != cudaSuccess) {
    return 1;
  }
  *total = 0;
  block_sum<<<1, threads>>>(total, count > 1);
  const cudaError_t status = cudaDeviceSynchronize();
  std::printf("%s, and the sum is %d\n", cudaGetErrorString(status), *total);
  return *total == threads * (threads - 1) / 2 ? 0 : 1;
}
