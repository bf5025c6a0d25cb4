#include "harness/device/device.h"

#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "harness/base/error.h"
#include "harness/sim/hooks.h"

namespace ulpgate {
namespace {

// A driver that is not kept loaded can take most of a minute to bring up several GPUs.
constexpr Seconds start_limit{120};
/// For a launcher that gives the simulator nothing to do.
constexpr Seconds min_idle_limit{20};

std::pair<Descriptor, Descriptor> socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw system_error("cannot make a socket for the worker");
  }
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

}  // namespace

OpenRuntime runtime_for(const Target& target) {
  const Path own = installation_root() / "lib/ulpgate";
  if (target.simulated) {
    return {
        {own / "sim" / ULPGATE_CUDART_NAME}, true, sim::variables_for(target.sim, target.arch), 0};
  }
  if (const std::optional<std::string> chosen = environment("ULPGATE_CUDA_RUNTIME")) {
    return {{*chosen}, false, {}, target.ordinal};
  }
  return {{own / "cuda" / ULPGATE_CUDART_NAME, cuda_from_pip() / "lib" / ULPGATE_CUDART_NAME,
           ULPGATE_CUDART_NAME},
          false,
          {},
          target.ordinal};
}

Path cuda_from_pip() {
  return installation_root().parent_path() / "nvidia" /
         ("cu" + Path(ULPGATE_CUDART_NAME).extension().string().substr(1));
}

class Device::Worker {
 public:
  Worker() : Worker(socket_pair()) {}

  /// If the worker dies or is late, the reply is a failure or a doubt, and the worker is gone.
  Reply ask(const Request& request, Seconds time_limit, bool is_simulated = false) {
    using Clock = Channel::Clock;
    const auto after = [](Clock::time_point time, Seconds wait) {
      return time + std::chrono::duration_cast<Clock::duration>(wait);
    };
    const Clock::time_point start = Clock::now();
    const Seconds idle_limit =
        is_simulated ? std::max(time_limit / 10, min_idle_limit) : time_limit;
    std::optional<Clock::time_point> last_heartbeat;
    const auto set_deadline = [&] {
      channel_.set_deadline(
          std::min(after(start, time_limit), after(last_heartbeat.value_or(start), idle_limit)));
    };
    try {
      set_deadline();
      send(channel_, request);
      Reply reply = receive_reply(channel_);
      for (; reply.is_heartbeat; reply = receive_reply(channel_)) {
        last_heartbeat = Clock::now();
        set_deadline();
      }
      return reply;
    } catch (const Channel::TimedOut&) {
      process_.kill();
      const Seconds waited = std::min(time_limit, Seconds(Clock::now() - start));
      const std::string late =
          fmt::format("no result within {:.3g} s (--timeout sets the limit)", waited.count());
      // The simulator finds a kernel's endless loops itself, so while it works nothing is hung.
      if (last_heartbeat && Clock::now() - *last_heartbeat < waited / 2) {
        return {.doubt = "the simulator was still running: " + late};
      }
      return {.failure = "hung: " + late, .has_hung = true};
    } catch (const Channel::Closed&) {
      return ending_of_worker();
    }
  }

 private:
  Reply ending_of_worker() {
    // One that has closed its socket by ending is not changed by a kill.
    const Ending ending = process_.kill();
    if (ending.signal == SIGKILL || ending.signal == SIGTERM) {
      return {.doubt = "its process " + ulpgate::describe(ending) +
                       ", from outside: the machine may be out of memory"};
    }
    return {.failure = "crashed: its process " + ulpgate::describe(ending)};
  }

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
  return {reply.gpus,
          reply.failure.empty() ? reply.error + reply.doubt : "the CUDA runtime " + reply.failure};
}

Reply Device::ask(const Request& request, Seconds time_limit) {
  const std::scoped_lock lock(mutex_);
  if (!worker_) {
    auto fresh = std::make_shared<Worker>();
    const Reply opened = fresh->ask(runtime_for(target()), start_limit);
    if (!opened.trouble().empty()) {
      throw Error(
          fmt::format("cannot open {} {}: {}", target().device(), target().arch, opened.trouble()));
    }
    worker_ = fresh;
  }
  Reply reply = worker_->ask(request, time_limit,
                             target().simulated && std::holds_alternative<RunKernel>(request));
  if (!reply.trouble().empty()) {
    worker_.reset();
  }
  return reply;
}

std::vector<KernelInfo> Device::describe(const Path& library) {
  const Reply reply = ask(DescribeLibrary{std::filesystem::absolute(library)}, start_limit);
  if (!reply.trouble().empty()) {
    throw Error(library.string() + ": " +
                (reply.failure.empty() ? "" : "while it was loading, it ") + reply.trouble());
  }
  return reply.kernels;
}

Reply Device::run(const RunKernel& request, Seconds time_limit) {
  Reply reply = ask(request, time_limit);
  if (!reply.error.empty() && (!reply.lacks_memory || request.strides.empty())) {
    throw Error(fmt::format("{} on {} {}: {}", request.kernel.name, target().device(),
                            target().arch, reply.error));
  }
  reply.doubt += std::exchange(reply.error, "");
  return reply;
}

}  // namespace ulpgate
