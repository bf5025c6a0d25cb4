// The process in which kernels run. It answers the parent's requests until the socket closes.
#include <poll.h>
#include <sys/resource.h>

#include <cstdio>
#include <map>
#include <optional>
#include <thread>

#include "harness/device/protocol.h"
#include "harness/device/worker/heartbeat.h"
#include "harness/device/worker/kernel_call.h"

namespace ulpgate {
namespace {

class Server {
 public:
  explicit Server(Channel& channel) : channel_(channel) {}

  Reply operator()(const OpenRuntime& request) {
    return {.gpus = runtime_.emplace(request).gpus()};
  }

  Reply operator()(const DescribeLibrary& request) {
    Reply reply;
    for (const LoadedKernel& kernel : kernels_of(request.path)) {
      reply.kernels.push_back(kernel.info);
    }
    return reply;
  }

  Reply operator()(const RunKernel& request) {
    for (const LoadedKernel& kernel : kernels_of(request.kernel.library)) {
      if (kernel.info.name == request.kernel.name) {
        const Heartbeat heartbeat(runtime(), channel_);
        return call_kernel(runtime(), kernel, request);
      }
    }
    throw Error(request.kernel.library + " no longer holds this kernel");
  }

 private:
  [[nodiscard]] const Runtime& runtime() const {
    if (!runtime_) {
      throw Error("no CUDA runtime is open");
    }
    return *runtime_;
  }

  const std::vector<LoadedKernel>& kernels_of(const std::string& path) {
    if (!libraries_.contains(path)) {
      libraries_.emplace(path, load_kernels(runtime(), path));
    }
    return libraries_.at(path);
  }

  Channel& channel_;
  std::optional<Runtime> runtime_;
  std::map<std::string, std::vector<LoadedKernel>> libraries_;
};

Reply answer(Server& server, const Request& request) {
  try {
    return std::visit(server, request);
  } catch (const KernelFailure& failure) {
    return {.failure = failure.what(), .has_hung = failure.has_hung};
  } catch (const LackOfMemory& error) {
    return {.error = error.what(), .lacks_memory = true};
  } catch (const std::exception& error) {
    return {.error = error.what()};
  }
}

/// A kernel that hangs must not outlive a parent that is killed.
void end_with_parent() {
  std::thread([] {
    pollfd closed{worker_descriptor, POLLRDHUP, 0};
    while (::poll(&closed, 1, -1) <= 0) {
    }
    std::_Exit(0);
  }).detach();
}

[[noreturn]] void serve() {
  Channel channel{Descriptor(worker_descriptor)};
  Server server(channel);
  while (true) {
    const Reply reply = answer(server, receive_request(channel));
    std::fflush(stdout);
    send(channel, reply);
  }
}

}  // namespace
}  // namespace ulpgate

int main() {
  const rlimit no_core_files{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core_files);
  try {
    ulpgate::end_with_parent();
    ulpgate::serve();
  } catch (const ulpgate::Channel::Closed&) {
    std::_Exit(0);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ulpgate-worker: %s\n", error.what());
    std::_Exit(2);
  }
}
