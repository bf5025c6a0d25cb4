#include "harness/device/device.h"

#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include "harness/base/error.h"
#include "harness/sim/hooks.h"

namespace ulpgate {
namespace {

// A driver that is not kept loaded can take most of a minute to bring up several GPUs.
constexpr Seconds start_limit{120};

std::pair<Descriptor, Descriptor> socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw system_error("cannot make a socket for the worker");
  }
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

OpenRuntime runtime_for(const Target& target) {
  const Path own = installation_root() / "lib/ulpgate";
  if (target.simulated) {
    return {
        {own / "sim" / ULPGATE_CUDART_NAME}, true, sim::variables_for(target.sim, target.arch), 0};
  }
  if (const std::optional<std::string> chosen = environment("ULPGATE_CUDA_RUNTIME")) {
    return {{*chosen}, false, {}, target.ordinal};
  }
  return {{own / "cuda" / ULPGATE_CUDART_NAME, ULPGATE_CUDART_NAME}, false, {}, target.ordinal};
}

}  // namespace

class Device::Worker {
 public:
  Worker() : Worker(socket_pair()) {}

  /// If the worker dies or is late, the reply is a failure, and the worker is gone.
  Reply ask(const Request& request, Seconds time_limit) {
    channel_.set_deadline(Channel::Clock::now() +
                          std::chrono::duration_cast<Channel::Clock::duration>(time_limit));
    try {
      send(channel_, request);
      return receive_reply(channel_);
    } catch (const Channel::TimedOut&) {
      process_.kill();
      return {.failure = fmt::format("hung: no result within {:.3g} s (--timeout sets the limit)",
                                     time_limit.count()),
              .has_hung = true};
    } catch (const Channel::Closed&) {
      return {.failure = "crashed: its process " + ulpgate::describe(process_.kill())};
    }
  }

 private:
  // What a kernel prints goes to stderr, since stdout may have to hold JSON alone.
  explicit Worker(std::pair<Descriptor, Descriptor> ends)
      : process_({installation_root() / "lib/ulpgate/ulpgate-worker"},
                 {{STDOUT_FILENO, STDERR_FILENO}, {worker_descriptor, ends.second.get()}}),
        channel_(std::move(ends.first)) {}

  Process process_;
  Channel channel_;
};

GpuSurvey find_gpus() {
  const Target any{.simulated = false, .arch = "", .ordinal = -1};
  const Reply reply = Device::Worker().ask(runtime_for(any), start_limit);
  return {reply.gpus, reply.failure.empty() ? reply.error : "the CUDA runtime " + reply.failure};
}

Reply Device::ask(const Request& request, Seconds time_limit) {
  const std::scoped_lock lock(mutex_);
  if (!worker_) {
    auto fresh = std::make_shared<Worker>();
    const Reply opened = fresh->ask(runtime_for(target()), start_limit);
    if (!opened.error.empty() || !opened.failure.empty()) {
      throw Error(fmt::format("cannot open {} {}: {}{}", target().device(), target().arch,
                              opened.error, opened.failure));
    }
    worker_ = fresh;
  }
  Reply reply = worker_->ask(request, time_limit);
  if (!reply.error.empty() || !reply.failure.empty()) {
    worker_.reset();
  }
  return reply;
}

std::vector<KernelInfo> Device::describe(const Path& library) {
  const Reply reply = ask(DescribeLibrary{std::filesystem::absolute(library)}, start_limit);
  if (!reply.error.empty() || !reply.failure.empty()) {
    throw Error(library.string() + ": " +
                (reply.error.empty() ? "while it was loading, it " + reply.failure : reply.error));
  }
  return reply.kernels;
}

Reply Device::run(const RunKernel& request, Seconds time_limit) {
  Reply reply = ask(request, time_limit);
  if (!reply.error.empty() && (!reply.lacks_memory || request.strides.empty())) {
    throw Error(fmt::format("{} on {} {}: {}", request.kernel.name, target().device(),
                            target().arch, reply.error));
  }
  return reply;
}

}  // namespace ulpgate
