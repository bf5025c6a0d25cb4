// Prints the arch that its kernel was built for. With an argument, the kernel stores out of bounds.
#include <cstdio>

extern "C" __global__ void store_arch(int* arch) {
#ifdef __CUDA_ARCH__
  arch[threadIdx.x] = __CUDA_ARCH__;
#endif
}

int main(int count, char** /*arguments*/) {
  int* on_device = nullptr;
  int arch = 0;
  cudaMalloc(&on_device, sizeof arch);
  store_arch<<<1, count>>>(on_device);
  cudaMemcpy(&arch, on_device, sizeof arch, cudaMemcpyDeviceToHost);
  std::printf("%d\n", arch);
}
