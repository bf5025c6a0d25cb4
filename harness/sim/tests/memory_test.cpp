// Allocations, copies and fills, as a program that links to the stand-in sees them.
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <array>
#include <string>

#include "harness/sim/hooks.h"

namespace ulpgate::sim {
namespace {

cudaMemoryType type_of(const void* pointer) {
  cudaPointerAttributes attributes{};
  EXPECT_EQ(cudaPointerGetAttributes(&attributes, pointer), cudaSuccess);
  return attributes.type;
}

std::size_t free_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  EXPECT_EQ(cudaMemGetInfo(&free, &total), cudaSuccess);
  return free;
}

TEST(RuntimeMemory, RefusesBadCopiesAndFrees) {
  void* memory = nullptr;
  std::array<char, 9> host{};
  ASSERT_EQ(cudaMalloc(&memory, 8), cudaSuccess);
  EXPECT_EQ(cudaMemcpy(memory, host.data(), 9, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpy(memory, host.data(), 8, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpy(memory, nullptr, 8, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpy(memory, host.data(), SIZE_MAX, cudaMemcpyDefault), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpy(memory, host.data(), 8, static_cast<cudaMemcpyKind>(7)),
            cudaErrorInvalidMemcpyDirection);
  EXPECT_EQ(cudaMemcpy(nullptr, nullptr, 0, cudaMemcpyHostToDevice), cudaSuccess);
  EXPECT_EQ(cudaMemset(host.data(), 0, 8), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpyPeer(memory, 1, memory, 0, 8), cudaErrorInvalidDevice);
  EXPECT_FALSE(ulpgate_sim_forget(memory, 9));
  EXPECT_TRUE(ulpgate_sim_forget(memory, 8));
  EXPECT_EQ(cudaFree(static_cast<char*>(memory) + 1), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFreeHost(memory), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFree(memory), cudaSuccess);
  EXPECT_EQ(cudaFree(memory), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemset(memory, 0, 8), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFree(nullptr), cudaSuccess);
}

TEST(RuntimeMemory, RunsOutAndGoesOn) {
  const std::size_t before = free_bytes();
  int stale = 0;
  void* memory = &stale;
  EXPECT_EQ(cudaMalloc(nullptr, 8), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMalloc(&memory, before + 1), cudaErrorMemoryAllocation);
  EXPECT_EQ(memory, nullptr);
  EXPECT_EQ(cudaMallocManaged(&memory, SIZE_MAX), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaMallocHost(&memory, SIZE_MAX), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaMalloc(&memory, 1000), cudaSuccess);
  EXPECT_EQ(free_bytes(), before - 1000);
  EXPECT_EQ(cudaFree(memory), cudaSuccess);
  EXPECT_EQ(free_bytes(), before);
}

TEST(RuntimeMemory, KnowsEachKindAndCopiesBetweenThem) {
  void* device = nullptr;
  void* managed = nullptr;
  void* pinned = nullptr;
  std::string text = "abcd";
  ASSERT_EQ(cudaMalloc(&device, 4), cudaSuccess);
  ASSERT_EQ(cudaMallocManaged(&managed, 4), cudaSuccess);
  ASSERT_EQ(cudaMallocHost(&pinned, 4), cudaSuccess);
  EXPECT_EQ(type_of(static_cast<char*>(device) + 3), cudaMemoryTypeDevice);
  EXPECT_EQ(type_of(managed), cudaMemoryTypeManaged);
  EXPECT_EQ(type_of(pinned), cudaMemoryTypeHost);
  EXPECT_EQ(type_of(text.data()), cudaMemoryTypeUnregistered);

  EXPECT_EQ(cudaMemcpy(managed, text.data(), 4, cudaMemcpyHostToDevice), cudaSuccess);
  EXPECT_EQ(cudaMemset(managed, 'x', 1), cudaSuccess);
  EXPECT_EQ(cudaMemcpy(device, managed, 4, cudaMemcpyDeviceToDevice), cudaSuccess);
  EXPECT_EQ(cudaMemcpy(pinned, device, 4, cudaMemcpyDefault), cudaSuccess);
  EXPECT_EQ(std::string(static_cast<char*>(pinned), 4), "xbcd");
  EXPECT_EQ(cudaStreamAttachMemAsync(nullptr, managed), cudaSuccess);
  EXPECT_EQ(cudaStreamAttachMemAsync(nullptr, device), cudaErrorInvalidValue);

  EXPECT_EQ(cudaHostUnregister(text.data()), cudaErrorHostMemoryNotRegistered);
  EXPECT_EQ(cudaHostRegister(text.data(), 4, 0), cudaSuccess);
  EXPECT_EQ(cudaHostRegister(&text[2], 2, 0), cudaErrorHostMemoryAlreadyRegistered);
  EXPECT_EQ(type_of(text.data()), cudaMemoryTypeHost);
  EXPECT_EQ(cudaHostUnregister(text.data()), cudaSuccess);
  EXPECT_EQ(cudaFree(pinned), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFreeHost(pinned), cudaSuccess);
  EXPECT_EQ(cudaFree(managed), cudaSuccess);
}

TEST(RuntimeMemory, CopiesAndFillsBoxes) {
  cudaPitchedPtr box{};
  ASSERT_EQ(cudaMalloc3D(&box, {3, 2, 2}), cudaSuccess);
  EXPECT_EQ(box.pitch, 512U);
  std::string text = "ab-cd-";
  EXPECT_EQ(cudaMemset3D(box, '.', {3, 2, 2}), cudaSuccess);
  EXPECT_EQ(cudaMemset2D(box.ptr, box.pitch, '#', 1, 4), cudaSuccess);
  cudaMemcpy3DParms copy{};
  copy.srcPtr = {text.data(), 3, 3, 2};
  copy.dstPtr = box;
  copy.dstPos = {1, 0, 1};
  copy.extent = {2, 2, 1};
  copy.kind = cudaMemcpyHostToDevice;
  EXPECT_EQ(cudaMemcpy3D(&copy), cudaSuccess);

  text.assign(12, ' ');
  const auto fetch = [&](std::size_t pitch, std::size_t rows) {
    return cudaMemcpy2D(text.data(), pitch, box.ptr, box.pitch, 3, rows, cudaMemcpyDeviceToHost);
  };
  EXPECT_EQ(fetch(3, 4), cudaSuccess);
  EXPECT_EQ(text, "#..#..#ab#cd");
  EXPECT_EQ(fetch(2, 4), cudaErrorInvalidPitchValue);
  EXPECT_EQ(fetch(3, 5), cudaErrorInvalidValue);
  EXPECT_EQ(fetch(3, SIZE_MAX / 512 + 2), cudaErrorInvalidValue);
}

TEST(RuntimeMemory, PoolsCountWhatIsInUse) {
  cudaMemPool_t pool = nullptr;
  void* memory = nullptr;
  const auto attribute = [&](cudaMemPoolAttr name) {
    std::uint64_t value = 0;
    EXPECT_EQ(cudaMemPoolGetAttribute(pool, name, &value), cudaSuccess);
    return value;
  };
  ASSERT_EQ(cudaDeviceGetDefaultMemPool(&pool, 0), cudaSuccess);
  ASSERT_EQ(cudaMallocAsync(&memory, 300, nullptr), cudaSuccess);
  EXPECT_EQ(attribute(cudaMemPoolAttrUsedMemCurrent), 300U);
  EXPECT_EQ(cudaFreeAsync(memory, nullptr), cudaSuccess);
  EXPECT_EQ(attribute(cudaMemPoolAttrUsedMemCurrent), 0U);
  EXPECT_EQ(attribute(cudaMemPoolAttrUsedMemHigh), 300U);
  EXPECT_EQ(cudaMemPoolDestroy(pool), cudaErrorInvalidValue);
}

}  // namespace
}  // namespace ulpgate::sim
