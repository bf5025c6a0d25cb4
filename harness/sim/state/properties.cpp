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
  std::size_t memory_kib;
  int cache_mib;
  int clock_mhz;
  int memory_clock_mhz;
  int bus_bits;
  int fp32_over_fp64;
  unsigned pci_device = 0;
  unsigned pci_subsystem = 0;
};

constexpr std::size_t gib = std::size_t{1} << 20U;

constexpr auto boards = std::to_array<Board>({
    {80, 80 * gib, 40, 1410, 1593, 5120, 2},                            // A100
    {86, 48 * gib, 6, 1740, 7251, 384, 64},                             // A40
    {89, 48 * gib, 96, 2520, 9001, 384, 64},                            // L40S
    {90, 83'024'896, 50, 1980, 2619, 5120, 2, 0x233010de, 0x16c110de},  // H100, as one says
    {100, 180 * gib, 126, 1965, 3996, 7680, 2},                         // B200
});
static_assert(std::ranges::equal(boards, ptx::all_archs, {}, &Board::arch, &ptx::Arch::number));

/// Attributes that only the driver's header names, or only a recent one.
enum class Numbered : std::uint8_t {
  texture_gather = 44,
  cooperative_multi_device_launch = 96,
  virtual_memory = 102,
  file_descriptor_handles = 103,
  generic_compression = 107,
  rdma_with_virtual_memory = 110,
  stream_memory_operations = 122,
  stream_wait_nor = 123,
  dma_buf = 124,
  tensor_maps = 127,
  fabric_handles = 128,
  unified_function_pointers = 129,
  numa_id = 131,
  pci_device = 139,
  pci_subsystem = 140,
  host_numa_virtual_memory = 141,
  host_numa_pools = 142,
  host_pools = 144,
  host_virtual_memory = 145,
};

class Description {
 public:
  explicit Description(const ptx::Arch& arch) {
    const Board& board = *std::ranges::find(boards, arch.number, &Board::arch);
    identify(arch, board);
    describe_execution(arch, board);
    describe_memory(arch, board);
    describe_features(arch);
    describe_lacking_features(arch);
    describe_textures();
    describe_limits();
  }

  Properties properties;

 private:
  template <class Field, class Value>
  void set(cudaDeviceAttr attribute, Field& field, Value value) {
    field = static_cast<Field>(value);
    set(attribute, static_cast<int>(value));
  }
  void set(cudaDeviceAttr attribute, int value) { properties.attributes[attribute] = value; }
  void set(Numbered attribute, int value) { set(static_cast<cudaDeviceAttr>(attribute), value); }
  /// The axes of a limit have consecutive attributes.
  template <std::size_t Axes>
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): cudaDeviceProp has them.
  void set_axes(cudaDeviceAttr first, int (&fields)[Axes], const std::array<int, Axes>& values) {
    for (std::size_t axis = 0; axis < Axes; ++axis) {
      set(static_cast<cudaDeviceAttr>(first + axis), fields[axis], values.at(axis));
    }
  }

  void identify(const ptx::Arch& arch, const Board& board) {
    cudaDeviceProp& p = properties.fields;
    std::snprintf(p.name, sizeof p.name, "ulpgate simulator");
    std::snprintf(p.uuid.bytes, sizeof p.uuid.bytes, "ulpgate %s", arch.name().c_str());
    set(cudaDevAttrComputeCapabilityMajor, p.major, arch.number / 10);
    set(cudaDevAttrComputeCapabilityMinor, p.minor, arch.number % 10);
    set(cudaDevAttrPciBusId, p.pciBusID, 1);
    set(Numbered::numa_id, -1);
    set(Numbered::pci_device, static_cast<int>(board.pci_device));
    set(Numbered::pci_subsystem, static_cast<int>(board.pci_subsystem));
#if CUDART_VERSION >= 13000
    p.deviceNumaId = -1;
    p.gpuPciDeviceID = board.pci_device;
    p.gpuPciSubsystemID = board.pci_subsystem;
#endif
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
    p.totalGlobalMem = board.memory_kib * 1024;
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
    set(cudaDevAttrAsyncEngineCount, p.asyncEngineCount, 3);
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
    set(cudaDevAttrHostRegisterReadOnlySupported, p.hostRegisterReadOnlySupported, 1);
    set(Numbered::tensor_maps, p.clusterLaunch);
  }

  /// With a GPU's answers a program goes on to use one of these and is refused by name, where with
  /// zeros it might skip its test and pass.
  void describe_lacking_features(const ptx::Arch& arch) {
    cudaDeviceProp& p = properties.fields;
    const int from_hopper = arch.number >= 90 ? 1 : 0;
    set(cudaDevAttrSparseCudaArraySupported, p.sparseCudaArraySupported, 1);
    set(cudaDevAttrDeferredMappingCudaArraySupported, p.deferredMappingCudaArraySupported, 1);
    set(cudaDevAttrTimelineSemaphoreInteropSupported, p.timelineSemaphoreInteropSupported, 1);
    set(cudaDevAttrIpcEventSupport, p.ipcEventSupported, 1);
    set(cudaDevAttrGPUDirectRDMASupported, p.gpuDirectRDMASupported, 1);
    set(cudaDevAttrGPUDirectRDMAFlushWritesOptions, p.gpuDirectRDMAFlushWritesOptions,
        cudaFlushGPUDirectRDMAWritesOptionHost);
    set(cudaDevAttrGPUDirectRDMAWritesOrdering, p.gpuDirectRDMAWritesOrdering,
        cudaGPUDirectRDMAWritesOrderingOwner);
    constexpr int fabric_handle = 8;
    set(cudaDevAttrMemoryPoolSupportedHandleTypes, p.memoryPoolSupportedHandleTypes,
        cudaMemHandleTypePosixFileDescriptor + from_hopper * fabric_handle);
    p.unifiedFunctionPointers = from_hopper;
    using enum Numbered;
    set(unified_function_pointers, from_hopper);
    set(fabric_handles, from_hopper);
    for (const Numbered feature :
         {texture_gather, cooperative_multi_device_launch, virtual_memory, file_descriptor_handles,
          generic_compression, rdma_with_virtual_memory, stream_memory_operations, stream_wait_nor,
          dma_buf, host_numa_virtual_memory, host_numa_pools, host_pools, host_virtual_memory}) {
      set(feature, 1);
    }
  }

  /// It lacks these too.
  void describe_textures() {
    cudaDeviceProp& p = properties.fields;
    set(cudaDevAttrTextureAlignment, p.textureAlignment, 512);
    set(cudaDevAttrTexturePitchAlignment, p.texturePitchAlignment, 32);
    set(cudaDevAttrMaxTexture1DWidth, p.maxTexture1D, 131072);
    set(cudaDevAttrMaxTexture1DLinearWidth, 1 << 28);
    set(cudaDevAttrMaxTexture1DMipmappedWidth, p.maxTexture1DMipmap, 32768);
    set(cudaDevAttrMaxTextureCubemapWidth, p.maxTextureCubemap, 32768);
    set_axes(cudaDevAttrMaxTexture1DLayeredWidth, p.maxTexture1DLayered, {32768, 2048});
    set_axes(cudaDevAttrMaxTexture2DWidth, p.maxTexture2D, {131072, 65536});
    set_axes(cudaDevAttrMaxTexture2DMipmappedWidth, p.maxTexture2DMipmap, {32768, 32768});
    set_axes(cudaDevAttrMaxTexture2DLinearWidth, p.maxTexture2DLinear, {131072, 65000, 2097120});
    set_axes(cudaDevAttrMaxTexture2DGatherWidth, p.maxTexture2DGather, {32768, 32768});
    set_axes(cudaDevAttrMaxTexture2DLayeredWidth, p.maxTexture2DLayered, {32768, 32768, 2048});
    set_axes(cudaDevAttrMaxTexture3DWidth, p.maxTexture3D, {16384, 16384, 16384});
    set_axes(cudaDevAttrMaxTexture3DWidthAlt, p.maxTexture3DAlt, {8192, 8192, 32768});
    set_axes(cudaDevAttrMaxTextureCubemapLayeredWidth, p.maxTextureCubemapLayered, {32768, 2046});
    set(cudaDevAttrSurfaceAlignment, p.surfaceAlignment, 512);
    set(cudaDevAttrMaxSurface1DWidth, p.maxSurface1D, 32768);
    set(cudaDevAttrMaxSurfaceCubemapWidth, p.maxSurfaceCubemap, 32768);
    set_axes(cudaDevAttrMaxSurface1DLayeredWidth, p.maxSurface1DLayered, {32768, 2048});
    set_axes(cudaDevAttrMaxSurface2DWidth, p.maxSurface2D, {131072, 65536});
    set_axes(cudaDevAttrMaxSurface2DLayeredWidth, p.maxSurface2DLayered, {32768, 32768, 2048});
    set_axes(cudaDevAttrMaxSurface3DWidth, p.maxSurface3D, {16384, 16384, 16384});
    set_axes(cudaDevAttrMaxSurfaceCubemapLayeredWidth, p.maxSurfaceCubemapLayered, {32768, 2046});
  }

  void describe_limits() {
    const auto cache = static_cast<std::size_t>(properties.fields.l2CacheSize);
    properties.limits = {
        {cudaLimitStackSize, 1024},           {cudaLimitPrintfFifoSize, 8448U << 10U},
        {cudaLimitMallocHeapSize, 8U << 20U}, {cudaLimitDevRuntimePendingLaunchCount, 2048},
        {cudaLimitMaxL2FetchGranularity, 64}, {cudaLimitPersistingL2CacheSize, cache / 16 * 3}};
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
