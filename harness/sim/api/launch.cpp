// The runtime's functions that launch kernels. nvcc generates the calls to those whose names start
// with two underscores.
#include "harness/ptx/launch.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "harness/sim/state/work.h"

namespace ulpgate::sim {
namespace {

struct Configuration {
  dim3 grid;
  dim3 block;
  std::size_t shared_bytes;
  cudaStream_t stream;
};

/// A stack, because the arguments of one launch may themselves launch. It has no destructor, since
/// those of a program's static objects run after a thread's, and may launch too.
constinit thread_local std::array<Configuration, 32> configurations{};
thread_local std::size_t configuration_count = 0;
/// The next launch is of the <<<>>> form.
thread_local bool is_configured = false;

cudaError_t launch(const LaunchRequest& request, cudaStream_t stream) {
  // The <<<>>> form drops the status, so only the last error can tell the program of a refusal.
  // An empty grid has nothing to do, and programs launch them for empty inputs.
  const bool must_be_asked_about = std::exchange(is_configured, false) &&
                                   std::min({request.grid.x, request.grid.y, request.grid.z}) > 0;
  return call([&](Device& gpu) {
    const auto tell_of_refusal = [&](const std::string& reason) {
      if (must_be_asked_about && !std::exchange(this_thread().has_unread_refusal, true)) {
        gpu.tell(JournalEntry::Kind::refused_launch, reason);
      }
    };
    try {
      gpu.enqueue(stream, launch_work(gpu, request));
    } catch (const Failure& failure) {
      tell_of_refusal(ptx::readable_name(gpu.modules.kernel(request.function).name) + ": " +
                      cudaGetErrorString(failure.status));
      throw;
    } catch (const ptx::Fault& fault) {
      if (is_refusal(fault)) {
        tell_of_refusal(fault.what());
      }
      throw;
    }
  });
}

}  // namespace

extern "C" {

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes,
                                     cudaStream_t stream) {
  if (configuration_count == configurations.size()) {
    return call([](Device& /*gpu*/) {
      throw ptx::unsupported("the simulator cannot nest launches so deeply in their arguments");
    });
  }
  configurations.at(configuration_count++) = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes,
                                       void* stream) {
  if (configuration_count == 0) {
    return this_thread().last_error = cudaErrorMissingConfiguration;
  }
  const Configuration& top = configurations.at(--configuration_count);
  *grid = top.grid;
  *block = top.block;
  *shared_bytes = top.shared_bytes;
  *static_cast<cudaStream_t*>(stream) = top.stream;
  is_configured = true;
  return cudaSuccess;
}

/// A kernel's handle is the address of its host function.
cudaError_t __cudaGetKernel(const void** handle, const void* function) {
  *handle = function;
  return cudaSuccess;
}

#if CUDART_VERSION >= 12010
cudaError_t cudaGetKernel(cudaKernel_t* handle, const void* function) {
  return call([&](Device& gpu) {
    gpu.modules.kernel(function);
    given(handle) = static_cast<cudaKernel_t>(const_cast<void*>(function));
  });
}
#endif

cudaError_t cudaGetFuncBySymbol(cudaFunction_t* handle, const void* function) {
  return call([&](Device& gpu) {
    gpu.modules.kernel(function);
    given(handle) = static_cast<cudaFunction_t>(const_cast<void*>(function));
  });
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             std::size_t shared_bytes, cudaStream_t stream) {
  return launch({function, grid, block, shared_bytes, arguments}, stream);
}

cudaError_t __cudaLaunchKernel(const void* handle, dim3 grid, dim3 block, void** arguments,
                               std::size_t shared_bytes, cudaStream_t stream) {
  return launch({handle, grid, block, shared_bytes, arguments}, stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void* function, dim3 grid, dim3 block,
                                        void** arguments, std::size_t shared_bytes,
                                        cudaStream_t stream) {
  return launch({function, grid, block, shared_bytes, arguments, true}, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* configuration, const void* function,
                                void** arguments) {
  return call([&](Device& gpu) {
    const cudaLaunchConfig_t& c = given(configuration);
    gpu.enqueue(c.stream, launch_work(gpu, request_for(c, function, arguments)));
  });
}

}  // extern "C"
}  // namespace ulpgate::sim
