#include "harness/sim/state/properties.h"

#include <algorithm>
#include <climits>
#include <cstdio>

#include "harness/ptx/lower/program.h"
#include "harness/sim/timing.h"

namespace ulpgate::sim {
namespace {

struct Board {
  int arch;
  std::size_t memory_gib;
  int cache_mib;
  int clock_mhz;
  int memory_clock_mhz;
  int bus_bits;
  int fp32_over_fp64;
};

constexpr auto boards = std::to_array<Board>({
    {80, 80, 40, 1410, 1593, 5120, 2},     // A100
    {86, 48, 6, 1740, 7251, 384, 64},      // A40
    {89, 48, 96, 2520, 9001, 384, 64},     // L40S
    {90, 80, 50, 1980, 2619, 5120, 2},     // H100
    {100, 180, 126, 1965, 3996, 7680, 2},  // B200
});
static_assert(std::ranges::equal(boards, ptx::all_archs, {}, &Board::arch, &ptx::Arch::number));

class Description {
 public:
  explicit Description(const ptx::Arch& arch) {
    const Board& board = *std::ranges::find(boards, arch.number, &Board::arch);
    identify(arch);
    describe_execution(arch, board);
    describe_memory(arch, board);
    describe_features(arch);
    describe_textures();
  }

  Properties properties;

 private:
  template <class Field, class Value>
  void set(cudaDeviceAttr attribute, Field& field, Value value) {
    field = static_cast<Field>(value);
    set(attribute, static_cast<int>(value));
  }
  void set(cudaDeviceAttr attribute, int value) { properties.attributes[attribute] = value; }

  void identify(const ptx::Arch& arch) {
    cudaDeviceProp& p = properties.fields;
    std::snprintf(p.name, sizeof p.name, "ulpgate simulator");
    std::snprintf(p.uuid.bytes, sizeof p.uuid.bytes, "ulpgate %s", arch.name().c_str());
    set(cudaDevAttrComputeCapabilityMajor, p.major, arch.number / 10);
    set(cudaDevAttrComputeCapabilityMinor, p.minor, arch.number % 10);
    set(cudaDevAttrPciBusId, p.pciBusID, 1);
  }

  void describe_execution(const ptx::Arch& arch, const Board& board) {
    constexpr int registers = 65536;
    cudaDeviceProp& p = properties.fields;
    set(cudaDevAttrWarpSize, p.warpSize, ptx::warp_size);
    set(cudaDevAttrMultiProcessorCount, p.multiProcessorCount, arch.multiprocessors);
    set(cudaDevAttrMaxThreadsPerBlock, p.maxThreadsPerBlock, ptx::max_block_threads);
    set(cudaDevAttrMaxThreadsPerMultiProcessor, p.maxThreadsPerMultiProcessor,
        arch.resident_threads);
    set(cudaDevAttrMaxBlocksPerMultiprocessor, p.maxBlocksPerMultiProcessor, arch.resident_blocks);
    set(cudaDevAttrMaxBlockDimX, p.maxThreadsDim[0], ptx::largest_block[0]);
    set(cudaDevAttrMaxBlockDimY, p.maxThreadsDim[1], ptx::largest_block[1]);
    set(cudaDevAttrMaxBlockDimZ, p.maxThreadsDim[2], ptx::largest_block[2]);
    set(cudaDevAttrMaxGridDimX, p.maxGridSize[0], ptx::largest_grid[0]);
    set(cudaDevAttrMaxGridDimY, p.maxGridSize[1], ptx::largest_grid[1]);
    set(cudaDevAttrMaxGridDimZ, p.maxGridSize[2], ptx::largest_grid[2]);
    set(cudaDevAttrMaxRegistersPerBlock, p.regsPerBlock, registers);
    set(cudaDevAttrMaxRegistersPerMultiprocessor, p.regsPerMultiprocessor, registers);
    set(cudaDevAttrClockRate, board.clock_mhz * 1000);
    set(cudaDevAttrMemoryClockRate, board.memory_clock_mhz * 1000);
    set(cudaDevAttrSingleToDoublePrecisionPerfRatio, board.fp32_over_fp64);
    set(cudaDevAttrGpuOverlap, 1);
#if CUDART_VERSION < 13000
    p.clockRate = board.clock_mhz * 1000;
    p.memoryClockRate = board.memory_clock_mhz * 1000;
    p.singleToDoublePrecisionPerfRatio = board.fp32_over_fp64;
    p.deviceOverlap = 1;
#endif
  }

  void describe_memory(const ptx::Arch& arch, const Board& board) {
    constexpr int mib = 1024 * 1024;
    cudaDeviceProp& p = properties.fields;
    p.totalGlobalMem = board.memory_gib << 30U;
    set(cudaDevAttrTotalConstantMemory, p.totalConstMem, 65536);
    set(cudaDevAttrMaxPitch, p.memPitch, INT_MAX);
    set(cudaDevAttrMaxSharedMemoryPerBlock, p.sharedMemPerBlock, ptx::default_shared_bytes);
    set(cudaDevAttrMaxSharedMemoryPerBlockOptin, p.sharedMemPerBlockOptin, arch.max_shared_bytes);
    set(cudaDevAttrMaxSharedMemoryPerMultiprocessor, p.sharedMemPerMultiprocessor,
        arch.max_shared_bytes + ptx::reserved_shared_bytes);
    set(cudaDevAttrReservedSharedMemoryPerBlock, p.reservedSharedMemPerBlock,
        ptx::reserved_shared_bytes);
    set(cudaDevAttrGlobalMemoryBusWidth, p.memoryBusWidth, board.bus_bits);
    set(cudaDevAttrL2CacheSize, p.l2CacheSize, cache_bytes(board.cache_mib * mib));
    set(cudaDevAttrMaxPersistingL2CacheSize, p.persistingL2CacheMaxSize, p.l2CacheSize / 8 * 5);
    set(cudaDevAttrMaxAccessPolicyWindowSize, p.accessPolicyMaxWindowSize, 128 * mib);
  }

  void describe_features(const ptx::Arch& arch) {
    cudaDeviceProp& p = properties.fields;
    set(cudaDevAttrAsyncEngineCount, p.asyncEngineCount, 2);
    set(cudaDevAttrCanMapHostMemory, p.canMapHostMemory, 1);
    set(cudaDevAttrCanUseHostPointerForRegisteredMem, p.canUseHostPointerForRegisteredMem, 1);
    set(cudaDevAttrComputePreemptionSupported, p.computePreemptionSupported, 1);
    set(cudaDevAttrConcurrentKernels, p.concurrentKernels, 1);
    set(cudaDevAttrConcurrentManagedAccess, p.concurrentManagedAccess, 1);
    set(cudaDevAttrCooperativeLaunch, p.cooperativeLaunch, 1);
    set(cudaDevAttrEccEnabled, p.ECCEnabled, 1);
    set(cudaDevAttrGlobalL1CacheSupported, p.globalL1CacheSupported, 1);
    set(cudaDevAttrHostRegisterSupported, p.hostRegisterSupported, 1);
    set(cudaDevAttrLocalL1CacheSupported, p.localL1CacheSupported, 1);
    set(cudaDevAttrManagedMemory, p.managedMemory, 1);
    set(cudaDevAttrMemoryPoolsSupported, p.memoryPoolsSupported, 1);
    set(cudaDevAttrStreamPrioritiesSupported, p.streamPrioritiesSupported, 1);
    set(cudaDevAttrUnifiedAddressing, p.unifiedAddressing, 1);
    set(cudaDevAttrClusterLaunch, p.clusterLaunch, arch.number >= 90 ? 1 : 0);
    set(cudaDevAttrMemSyncDomainCount, arch.number >= 90 ? 4 : 1);
  }

  /// The simulator has none. With a GPU's limits a program goes on to use one and is refused by
  /// name, where with zeros it might skip its test and pass.
  void describe_textures() {
    cudaDeviceProp& p = properties.fields;
    set(cudaDevAttrTextureAlignment, p.textureAlignment, 512);
    set(cudaDevAttrTexturePitchAlignment, p.texturePitchAlignment, 32);
    set(cudaDevAttrSurfaceAlignment, p.surfaceAlignment, 512);
    set(cudaDevAttrMaxTexture1DWidth, p.maxTexture1D, 131072);
    set(cudaDevAttrMaxTexture1DLinearWidth, 1 << 28);
    set(cudaDevAttrMaxTexture2DWidth, p.maxTexture2D[0], 131072);
    set(cudaDevAttrMaxTexture2DHeight, p.maxTexture2D[1], 65536);
    set(cudaDevAttrMaxTexture3DWidth, p.maxTexture3D[0], 16384);
    set(cudaDevAttrMaxTexture3DHeight, p.maxTexture3D[1], 16384);
    set(cudaDevAttrMaxTexture3DDepth, p.maxTexture3D[2], 16384);
    set(cudaDevAttrMaxSurface1DWidth, p.maxSurface1D, 32768);
    set(cudaDevAttrMaxSurface2DWidth, p.maxSurface2D[0], 131072);
    set(cudaDevAttrMaxSurface2DHeight, p.maxSurface2D[1], 65536);
  }
};

}  // namespace

const Properties& properties_of(const ptx::Arch& arch) {
  // Never destroyed: a program may allocate while it exits.
  static auto* const known = new std::map<int, Properties>();
  if (!known->contains(arch.number)) {
    known->emplace(arch.number, Description(arch).properties);
  }
  return known->at(arch.number);
}

}  // namespace ulpgate::sim
