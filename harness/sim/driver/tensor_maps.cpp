// The driver's functions that encode tensor maps.
#include "harness/ptx/memory/tiled_encoding.h"
#include "harness/sim/driver/call.h"

namespace ulpgate::sim {
namespace {

CUresult change_map(CUtensorMap* map,
                    const std::function<void(const ptx::Arch&, ptx::TensorMap::Bytes&)>& change) {
  return driver_call_without_context([&](const Device& gpu) {
    if (gpu.options.arch.number < 90) {
      throw Failure(cudaErrorNotSupported, "tensor maps need sm_90 or later");
    }
    try {
      change(gpu.options.arch, given(reinterpret_cast<ptx::TensorMap::Bytes*>(map)));
    } catch (const ptx::BadTensorMap& rule) {
      throw Failure(cudaErrorInvalidValue, rule.what());
    }
  });
}

}  // namespace

extern "C" {

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* address, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  return change_map(map, [&](const ptx::Arch& arch, ptx::TensorMap::Bytes& bytes) {
    require(rank > 0 && sizes != nullptr && box != nullptr && steps != nullptr &&
            (strides != nullptr || rank == 1));
    ptx::encode_tiled(
        {type, address_of(address), std::span(sizes, rank), std::span(strides, rank - 1),
         std::span(box, rank), std::span(steps, rank), interleave, swizzle, promotion, fill},
        arch, bytes);
  });
}

CUresult cuTensorMapReplaceAddress(CUtensorMap* map, void* address) {
  return change_map(map, [&](const ptx::Arch& /*arch*/, ptx::TensorMap::Bytes& bytes) {
    ptx::replace_address(bytes, address_of(address));
  });
}

}  // extern "C"
}  // namespace ulpgate::sim
