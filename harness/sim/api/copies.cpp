// The runtime's functions that copy and fill. Those without a stream use the null stream.
#include <fmt/format.h>

#include "harness/sim/state/work.h"

namespace ulpgate::sim {
namespace {

cudaExtent one_row(std::size_t bytes) {
  return {bytes, 1, 1};
}

/// `crossing` is the one kind of copy that may have the host at its other end.
Layout part_of_symbol(Device& gpu, const void* symbol, std::size_t offset, std::size_t bytes,
                      cudaMemcpyKind kind, cudaMemcpyKind crossing) {
  const ptx::Region variable = gpu.modules.variable(symbol);
  require(kind == crossing || kind == cudaMemcpyDeviceToDevice || kind == cudaMemcpyDefault,
          cudaErrorInvalidMemcpyDirection);
  if (!variable.holds(variable.start + offset, bytes)) {
    throw Failure(cudaErrorInvalidValue,
                  fmt::format("a copy of {} bytes at offset {} overruns a variable of {} bytes",
                              bytes, offset, variable.size));
  }
  return {pointer_to(variable.start + offset)};
}

using MaybeStream = std::optional<cudaStream_t>;

cudaError_t copy_rows(Layout target, Layout source, std::size_t width, std::size_t height,
                      cudaMemcpyKind kind, MaybeStream stream) {
  return call([&](Device& gpu) {
    require(height <= 1 || width <= std::min(target.row_pitch, source.row_pitch),
            cudaErrorInvalidPitchValue);
    gpu.enqueue(stream, copy_work(gpu, target, source, {width, height, 1}, kind));
  });
}

cudaError_t copy_slices(const cudaMemcpy3DParms* copy, MaybeStream stream) {
  return call([&](Device& gpu) { gpu.enqueue(stream, copy_work(gpu, given(copy))); });
}

/// Without a stream, it is ordered with all other work on the device.
void enqueue_for_peers(Device& gpu, int target_device, int source_device, MaybeStream stream,
                       const Work& work) {
  require_device(target_device);
  require_device(source_device);
  if (!stream) {
    gpu.wait_for_all();
  }
  gpu.enqueue(stream, work);
  if (!stream) {
    gpu.wait_for_all();
  }
}

cudaError_t copy_for_peers(void* target, int target_device, const void* source, int source_device,
                           std::size_t bytes, MaybeStream stream) {
  return call([&](Device& gpu) {
    enqueue_for_peers(gpu, target_device, source_device, stream,
                      copy_work(gpu, {target}, {source}, one_row(bytes), cudaMemcpyDeviceToDevice));
  });
}

cudaError_t copy_slices_for_peers(const cudaMemcpy3DPeerParms* copy, MaybeStream stream) {
  return call([&](Device& gpu) {
    const cudaMemcpy3DPeerParms& c = given(copy);
    enqueue_for_peers(gpu, c.dstDevice, c.srcDevice, stream,
                      copy_work(gpu, {c.srcArray, c.srcPos, c.srcPtr, c.dstArray, c.dstPos,
                                      c.dstPtr, c.extent, cudaMemcpyDeviceToDevice}));
  });
}

cudaError_t copy_to_symbol(const void* symbol, const void* source, std::size_t bytes,
                           std::size_t offset, cudaMemcpyKind kind, MaybeStream stream) {
  return call([&](Device& gpu) {
    const Layout target = part_of_symbol(gpu, symbol, offset, bytes, kind, cudaMemcpyHostToDevice);
    gpu.enqueue(stream, copy_work(gpu, target, {source}, one_row(bytes), kind));
  });
}

cudaError_t copy_from_symbol(void* target, const void* symbol, std::size_t bytes,
                             std::size_t offset, cudaMemcpyKind kind, MaybeStream stream) {
  return call([&](Device& gpu) {
    const Layout source = part_of_symbol(gpu, symbol, offset, bytes, kind, cudaMemcpyDeviceToHost);
    gpu.enqueue(stream, copy_work(gpu, {target}, source, one_row(bytes), kind));
  });
}

cudaError_t fill_slices(cudaPitchedPtr target, int value, cudaExtent extent, MaybeStream stream) {
  return call([&](Device& gpu) {
    require(extent.depth <= 1 || extent.height <= target.ysize);
    gpu.enqueue(stream, fill_work(gpu, {target.ptr, target.pitch, target.pitch * target.ysize},
                                  extent, static_cast<unsigned>(value)));
  });
}

}  // namespace

extern "C" {

cudaError_t cudaMemcpyAsync(void* target, const void* source, std::size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t stream) {
  return copy_rows({target}, {source}, bytes, 1, kind, stream);
}

cudaError_t cudaMemcpy(void* target, const void* source, std::size_t bytes, cudaMemcpyKind kind) {
  return copy_rows({target}, {source}, bytes, 1, kind, std::nullopt);
}

cudaError_t cudaMemcpyPeerAsync(void* target, int target_device, const void* source,
                                int source_device, std::size_t bytes, cudaStream_t stream) {
  return copy_for_peers(target, target_device, source, source_device, bytes, stream);
}

cudaError_t cudaMemcpyPeer(void* target, int target_device, const void* source, int source_device,
                           std::size_t bytes) {
  return copy_for_peers(target, target_device, source, source_device, bytes, std::nullopt);
}

cudaError_t cudaMemcpy2DAsync(void* target, std::size_t target_pitch, const void* source,
                              std::size_t source_pitch, std::size_t width, std::size_t height,
                              cudaMemcpyKind kind, cudaStream_t stream) {
  return copy_rows({target, target_pitch}, {source, source_pitch}, width, height, kind, stream);
}

cudaError_t cudaMemcpy2D(void* target, std::size_t target_pitch, const void* source,
                         std::size_t source_pitch, std::size_t width, std::size_t height,
                         cudaMemcpyKind kind) {
  return copy_rows({target, target_pitch}, {source, source_pitch}, width, height, kind,
                   std::nullopt);
}

cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* copy, cudaStream_t stream) {
  return copy_slices(copy, stream);
}

cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms* copy) {
  return copy_slices(copy, std::nullopt);
}

cudaError_t cudaMemcpy3DPeerAsync(const cudaMemcpy3DPeerParms* copy, cudaStream_t stream) {
  return copy_slices_for_peers(copy, stream);
}

cudaError_t cudaMemcpy3DPeer(const cudaMemcpy3DPeerParms* copy) {
  return copy_slices_for_peers(copy, std::nullopt);
}

cudaError_t cudaGetSymbolAddress(void** pointer, const void* symbol) {
  return call(
      [&](Device& gpu) { given(pointer) = pointer_to(gpu.modules.variable(symbol).start); });
}

cudaError_t cudaGetSymbolSize(std::size_t* bytes, const void* symbol) {
  return call([&](Device& gpu) { given(bytes) = gpu.modules.variable(symbol).size; });
}

cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* source, std::size_t bytes,
                                    std::size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  return copy_to_symbol(symbol, source, bytes, offset, kind, stream);
}

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* source, std::size_t bytes,
                               std::size_t offset, cudaMemcpyKind kind) {
  return copy_to_symbol(symbol, source, bytes, offset, kind, std::nullopt);
}

cudaError_t cudaMemcpyFromSymbolAsync(void* target, const void* symbol, std::size_t bytes,
                                      std::size_t offset, cudaMemcpyKind kind,
                                      cudaStream_t stream) {
  return copy_from_symbol(target, symbol, bytes, offset, kind, stream);
}

cudaError_t cudaMemcpyFromSymbol(void* target, const void* symbol, std::size_t bytes,
                                 std::size_t offset, cudaMemcpyKind kind) {
  return copy_from_symbol(target, symbol, bytes, offset, kind, std::nullopt);
}

cudaError_t cudaMemset3DAsync(cudaPitchedPtr target, int value, cudaExtent extent,
                              cudaStream_t stream) {
  return fill_slices(target, value, extent, stream);
}

cudaError_t cudaMemset3D(cudaPitchedPtr target, int value, cudaExtent extent) {
  return fill_slices(target, value, extent, std::nullopt);
}

cudaError_t cudaMemset2DAsync(void* target, std::size_t pitch, int value, std::size_t width,
                              std::size_t height, cudaStream_t stream) {
  return fill_slices({target, pitch, width, height}, value, {width, height, 1}, stream);
}

cudaError_t cudaMemset2D(void* target, std::size_t pitch, int value, std::size_t width,
                         std::size_t height) {
  return fill_slices({target, pitch, width, height}, value, {width, height, 1}, std::nullopt);
}

cudaError_t cudaMemsetAsync(void* target, int value, std::size_t bytes, cudaStream_t stream) {
  return fill_slices({target, bytes, bytes, 1}, value, one_row(bytes), stream);
}

cudaError_t cudaMemset(void* target, int value, std::size_t bytes) {
  return fill_slices({target, bytes, bytes, 1}, value, one_row(bytes), std::nullopt);
}

}  // extern "C"
}  // namespace ulpgate::sim
