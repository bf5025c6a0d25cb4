#include "harness/sim/state/work.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <span>
#include <utility>

#include "harness/base/text.h"
#include "harness/ptx/launch.h"
#include "harness/sim/state/clusters.h"

namespace ulpgate::sim {
namespace {

using ptx::Address;
using ptx::GlobalMemory;

std::string count_of_bytes(std::size_t bytes) {
  return counted(static_cast<std::int64_t>(std::min<std::size_t>(bytes, INT64_MAX)), "byte");
}

bool is_empty(const cudaExtent& extent) {
  return extent.width == 0 || extent.height == 0 || extent.depth == 0;
}

Address row_of(const Layout& layout, std::size_t row, std::size_t slice) {
  return address_of(layout.start) + row * layout.row_pitch + slice * layout.slice_pitch;
}

template <class Visit>
void for_each_row(const cudaExtent& extent, Visit visit) {
  for (std::size_t slice = 0; slice < extent.depth; ++slice) {
    for (std::size_t row = 0; row < extent.height; ++row) {
      visit(row, slice);
    }
  }
}

/// From the first byte to the last, or the most that there can be.
std::size_t span_of(const Layout& layout, const cudaExtent& extent) {
  std::size_t rows = 0;
  std::size_t slices = 0;
  std::size_t span = 0;
  const bool overflows = __builtin_mul_overflow(extent.height - 1, layout.row_pitch, &rows) ||
                         __builtin_mul_overflow(extent.depth - 1, layout.slice_pitch, &slices) ||
                         __builtin_add_overflow(rows, slices, &span) ||
                         __builtin_add_overflow(span, extent.width, &span);
  return overflows ? SIZE_MAX : span;
}

enum class Side : std::uint8_t { host, device, either };

/// `role` is a phrase such as "a copy's source". Pinned and managed memory are on both sides.
void check_range(const Device& gpu, const Layout& layout, const cudaExtent& extent, Side side,
                 std::string_view role) {
  const Address start = address_of(layout.start);
  const bool is_on_device = GlobalMemory::is_device_address(start);
  const ptx::Region allocation = gpu.memory.allocation_of(start);
  const std::size_t span = span_of(layout, extent);
  std::string fault;
  if (start == 0) {
    fault = "is null";
  } else if (side == Side::host && is_on_device) {
    fault = "is on the device, though its cudaMemcpyKind says the host";
  } else if (allocation.size == 0 && (is_on_device || side == Side::device)) {
    fault = is_on_device ? "is outside every allocation, or was freed" : "is not device memory";
  } else if (allocation.size != 0 && !allocation.holds(start, span)) {
    fault = fmt::format("has {} left in its allocation, and needs {}",
                        count_of_bytes(allocation.start + allocation.size - start),
                        count_of_bytes(span));
  }
  if (!fault.empty()) {
    throw Failure(cudaErrorInvalidValue, fmt::format("{} {}", role, fault));
  }
}

void copy_to_host(Device& gpu, Address target, Address source, std::size_t bytes) {
  require(gpu.memory.read(pointer_to(target), source, bytes));
  const std::string topic = "unwritten";
  if (gpu.options.finds_uninitialised && gpu.wants_note(topic)) {
    if (const std::uint64_t unwritten = gpu.memory.uninitialised_bytes(source, bytes)) {
      gpu.note(topic, fmt::format("a copy of {} to the host held {} that nothing had written",
                                  count_of_bytes(bytes), count_of_bytes(unwritten)));
    }
  }
}

bool is_pageable(const Device& gpu, const Layout& layout) {
  return gpu.memory.allocation_of(address_of(layout.start)).size == 0;
}

bool lies_on_device(const Layout& layout) {
  return GlobalMemory::is_device_address(address_of(layout.start));
}

/// As "API synchronization behavior" in CUDA's manual has it. Where that leaves a choice, it is
/// the one that finds no race.
HostWait wait_for_copy(const Device& gpu, const Layout& target, const Layout& source) {
  if (lies_on_device(target)) {
    return lies_on_device(source) ? HostWait::never : HostWait::without_stream;
  }
  return is_pageable(gpu, target) || !lies_on_device(source) ? HostWait::always
                                                             : HostWait::without_stream;
}

/// Null for memory that has been freed since the work was made.
const std::byte* bytes_at(const Device& gpu, Address address) {
  if (!GlobalMemory::is_device_address(address)) {
    return static_cast<const std::byte*>(pointer_to(address));
  }
  const ptx::Region allocation = gpu.memory.allocation_of(address);
  return allocation.size == 0 ? nullptr : allocation.host + (address - allocation.start);
}

/// Before the row is written. `holds_it_already` takes its present bytes.
template <class Compare>
void note_row_written(const Device& gpu, Address start, std::size_t bytes, Compare holds_it_already,
                      ptx::Footprint& footprint) {
  if (gpu.options.finds_races && gpu.memory.allocation_of(start).size != 0) {
    footprint.written.add_range(start, bytes);
    if (!holds_it_already(bytes_at(gpu, start))) {
      footprint.changed.add_range(start, bytes);
    }
  }
}

/// Pageable memory has no footprint, since the host is done with it when the call returns.
void note_row_copied(const Device& gpu, Address target, Address source, std::size_t bytes,
                     ptx::Footprint& footprint) {
  const std::byte* fresh = bytes_at(gpu, source);
  const auto is_fresh = [&](const std::byte* present) {
    return fresh != nullptr && std::memcmp(present, fresh, bytes) == 0;
  };
  note_row_written(gpu, target, bytes, is_fresh, footprint);
  if (gpu.options.finds_races && gpu.memory.allocation_of(source).size != 0) {
    footprint.read.add_range(source, bytes);
  }
}

std::string name_of_copy(const Layout& target, const Layout& source, const cudaExtent& extent) {
  const char* direction = lies_on_device(target) ? "to the device" : "to the host";
  return fmt::format(
      "the copy of {} {}", count_of_bytes(extent.width * extent.height * extent.depth),
      lies_on_device(target) && lies_on_device(source) ? "on the device" : direction);
}

void copy_row(Device& gpu, Address target, Address source, std::size_t bytes) {
  const bool to_device = GlobalMemory::is_device_address(target);
  const bool from_device = GlobalMemory::is_device_address(source);
  gpu.progress.bytes += bytes;
  if (to_device) {
    require(from_device ? gpu.memory.copy(target, source, bytes)
                        : gpu.memory.write(target, pointer_to(source), bytes));
  } else if (from_device) {
    copy_to_host(gpu, target, source, bytes);
  } else {
    std::memmove(pointer_to(target), pointer_to(source), bytes);
  }
}

Layout layout_of(const cudaPitchedPtr& pointer, const cudaPos& position, const cudaExtent& extent) {
  require(position.x + extent.width <= pointer.pitch, cudaErrorInvalidPitchValue);
  require(extent.depth <= 1 || position.y + extent.height <= pointer.ysize);
  Layout layout{pointer.ptr, pointer.pitch, pointer.pitch * pointer.ysize};
  layout.start = pointer_to(row_of(layout, position.y, position.z) + position.x);
  return layout;
}

/// Whether the kernel may have set a flag for which the host spins. A plain atomic is taken for a
/// result, and a volatile store or anything with the system's scope for a flag.
bool signals_host(const ptx::Program& program, const ptx::Footprint& footprint) {
  const auto has = [&](std::string_view part) {
    return std::ranges::any_of(program.origins, [&](const ptx::Program::Origin& origin) {
      return origin.text.find(part) != std::string::npos;
    });
  };
  const bool updates = reaches_host(footprint.updated);
  return ((updates || reaches_host(footprint.written)) && has(".sys")) ||
         (updates && has("st.volatile"));
}

void run_kernel(Device& gpu, const ptx::Program& program, ptx::Launch launch, bool may_start_early,
                Operation& operation) {
  if (!std::exchange(gpu.has_launched, true)) {
    gpu.tell(JournalEntry::Kind::launch);
  }
  launch.print = [&gpu](std::string_view text) { gpu.printed += text; };
  ptx::FootprintRecorder recorder(gpu.context.streams.can_overlap());
  gpu.memory.recorder = gpu.options.finds_races ? &recorder : nullptr;
  ptx::FootprintRecorder before_wait(&recorder);
  launch.before_wait = may_start_early && gpu.options.finds_races ? &before_wait : nullptr;
  const auto detach = [](GlobalMemory* memory) { memory->recorder = nullptr; };
  const std::unique_ptr<GlobalMemory, decltype(detach)> recording(&gpu.memory, detach);
  try {
    const ptx::Counts counts = ptx::run(program, launch, gpu.memory, gpu.options);
    operation.name = "the kernel " + ptx::readable_name(program.name);
    operation.is_kernel = true;
    operation.footprint = recorder.result();
    operation.before_wait = before_wait.result();
    operation.signals_host = signals_host(program, operation.footprint);
    gpu.counts += counts;
    gpu.progress.instructions += counts.instructions;
  } catch (const ptx::Fault& fault) {
    if (is_refusal(fault) || fault.kind() == ptx::Fault::Kind::unsupported) {
      throw;
    }
    gpu.record(fault);
    gpu.context.is_error_pending = true;
  }
}

/// All the others are advice.
void apply(const cudaLaunchAttribute& attribute, LaunchRequest& request) {
  const cudaLaunchAttributeValue& value = attribute.val;
  if (attribute.id == cudaLaunchAttributeCooperative) {
    request.is_cooperative = value.cooperative != 0;
  } else if (attribute.id == cudaLaunchAttributeClusterDimension) {
    request.cluster = {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
  } else if (attribute.id == cudaLaunchAttributeProgrammaticStreamSerialization) {
    request.may_start_early = value.programmaticStreamSerializationAllowed != 0;
  } else if (attribute.id == cudaLaunchAttributeProgrammaticEvent) {
    throw ptx::unsupported("the simulator lacks cudaLaunchAttributeProgrammaticEvent");
  }
}

}  // namespace

LaunchRequest request_for(const cudaLaunchConfig_t& configuration, const void* function,
                          void** arguments) {
  const cudaLaunchConfig_t& c = configuration;
  LaunchRequest request{function, c.gridDim, c.blockDim, c.dynamicSmemBytes, arguments};
  require(c.attrs != nullptr || c.numAttrs == 0);
  for (const cudaLaunchAttribute& attribute : std::span(c.attrs, c.numAttrs)) {
    apply(attribute, request);
  }
  return request;
}

Work launch_work(Device& gpu, const LaunchRequest& request) {
  const ptx::Program& program = gpu.modules.program(request.function);
  std::vector<std::string> values;
  values.reserve(program.parameters.size());
  for (std::size_t i = 0; i < program.parameters.size(); ++i) {
    require(request.arguments != nullptr);
    values.emplace_back(&given(static_cast<const char*>(request.arguments[i])),
                        program.parameters[i].bytes);
  }
  ptx::Launch launch;
  launch.grid = {request.grid.x, request.grid.y, request.grid.z};
  launch.block = {request.block.x, request.block.y, request.block.z};
  launch.dynamic_shared_bytes = request.shared_bytes;
  launch.opted_shared_bytes = gpu.modules.kernel(request.function).opted_shared_bytes;
  launch.is_cooperative = request.is_cooperative;
  launch.cluster = cluster_of(gpu, request);
  const bool may_start_early = request.may_start_early && gpu.options.arch.number >= 90;
  return {cudaGraphNodeTypeKernel, [=, &program](Device& device, Operation& operation) {
            std::vector<const void*> arguments(values.size());
            std::ranges::transform(values, arguments.begin(), &std::string::c_str);
            ptx::Launch bound = launch;
            bound.arguments = arguments.data();
            run_kernel(device, program, std::move(bound), may_start_early, operation);
          }};
}

Work copy_work(const Device& gpu, Layout target, Layout source, cudaExtent extent,
               cudaMemcpyKind kind) {
  require(kind <= cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection);
  if (is_empty(extent)) {
    return {};
  }
  const auto side = [&](cudaMemcpyKind crossing) {
    if (kind == cudaMemcpyDefault) {
      return Side::either;
    }
    return kind == crossing || kind == cudaMemcpyDeviceToDevice ? Side::device : Side::host;
  };
  check_range(gpu, target, extent, side(cudaMemcpyHostToDevice), "a copy's target");
  check_range(gpu, source, extent, side(cudaMemcpyDeviceToHost), "a copy's source");
  const auto perform = [=](Device& device, Operation& operation) {
    operation.name = name_of_copy(target, source, extent);
    for_each_row(extent, [&](std::size_t row, std::size_t slice) {
      const Address to = row_of(target, row, slice);
      const Address from = row_of(source, row, slice);
      note_row_copied(device, to, from, extent.width, operation.footprint);
      copy_row(device, to, from, extent.width);
    });
  };
  return {cudaGraphNodeTypeMemcpy, perform, wait_for_copy(gpu, target, source)};
}

Work copy_work(const Device& gpu, const cudaMemcpy3DParms& copy) {
  require(copy.srcArray == nullptr && copy.dstArray == nullptr, cudaErrorInvalidResourceHandle);
  return copy_work(gpu, layout_of(copy.dstPtr, copy.dstPos, copy.extent),
                   layout_of(copy.srcPtr, copy.srcPos, copy.extent), copy.extent, copy.kind);
}

Work fill_work(const Device& gpu, Layout target, cudaExtent extent, unsigned value,
               unsigned value_bytes) {
  if (is_empty(extent)) {
    return {};
  }
  require(extent.height == 1 || extent.width <= target.row_pitch);
  check_range(gpu, target, extent, Side::device, "the target of a memset");
  std::vector<std::byte> pattern(value_bytes == 1 ? 0 : extent.width);
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    pattern[i] = static_cast<std::byte>(value >> (i % value_bytes * CHAR_BIT));
  }
  const auto perform = [=](Device& device, Operation& operation) {
    const auto byte = static_cast<std::byte>(value);
    const auto is_filled = [&](const std::byte* present) {
      // Bytes are all alike if they equal themselves, moved along by one.
      return pattern.empty()
                 ? *present == byte && std::memcmp(present, present + 1, extent.width - 1) == 0
                 : std::memcmp(present, pattern.data(), extent.width) == 0;
    };
    operation.name = "the memset of " + count_of_bytes(extent.width * extent.height * extent.depth);
    ++device.progress.fills;
    for_each_row(extent, [&](std::size_t row, std::size_t slice) {
      const Address start = row_of(target, row, slice);
      note_row_written(device, start, extent.width, is_filled, operation.footprint);
      device.progress.bytes += extent.width;
      require(pattern.empty() ? device.memory.fill(start, byte, extent.width)
                              : device.memory.write(start, pattern.data(), extent.width));
    });
  };
  return {cudaGraphNodeTypeMemset, perform,
          lies_on_device(target) ? HostWait::never : HostWait::without_stream};
}

Work host_work(const std::function<void()>& function) {
  return {cudaGraphNodeTypeHost, [function](Device& gpu, const Operation& operation) {
            gpu.flush_printed();
            // It can tell the host's other threads that the work before it is done.
            gpu.wait_for(operation.clock);
            // It may wait for a thread that calls CUDA.
            gpu.mutex.unlock();
            this_thread().is_in_callback = true;
            function();
            this_thread().is_in_callback = false;
            gpu.mutex.lock();
          }};
}

}  // namespace ulpgate::sim
