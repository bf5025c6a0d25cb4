#include "harness/sim/state/device.h"

#include <charconv>
#include <cstdio>

#include "harness/base/process.h"
#include "harness/sim/hooks.h"

namespace ulpgate::sim {
namespace {

template <class Number>
void read_number(const char* variable, Number& number) {
  if (const std::optional<std::string> text = environment(variable)) {
    const char* end = text->data() + text->size();
    const std::from_chars_result result = std::from_chars(text->data(), end, number);
    if (result.ec != std::errc() || result.ptr != end) {
      throw ptx::unsupported(std::string(variable) + " must be a whole number, not " + *text);
    }
  }
}

ptx::Options options_from_environment() {
  const std::string name = environment(arch_variable).value_or(default_arch);
  const ptx::Arch* arch = ptx::find_arch(name);
  if (arch == nullptr) {
    throw ptx::unsupported(std::string(arch_variable) + ": the simulator has no arch " + name);
  }
  ptx::Options options{*arch};
  if (environment(warp_order_variable) == "reverse") {
    options.warp_order = ptx::WarpOrder::reverse;
  }
  read_number(approx_seed_variable, options.approx_seed);
  read_number(schedule_seed_variable, options.schedule_seed);
  read_number(instruction_limit_variable, options.instruction_limit);
  read_number(threads_variable, options.threads);
  options.finds_races = environment(races_variable) != "0";
  options.finds_uninitialised = environment(uninitialised_variable) != "0";
  return options;
}

struct Meaning {
  cudaError_t status;
  std::string_view check;
};

Meaning meaning_of(ptx::Fault::Kind kind) {
  using enum ptx::Fault::Kind;
  switch (kind) {
    case configuration:
    case shared_size:
      return {cudaErrorInvalidValue, ""};
    case cluster_size:
      return {cudaErrorInvalidClusterSize, ""};
    case not_resident:
      return {cudaErrorCooperativeLaunchTooLarge, ""};
    case illegal_address:
      return {cudaErrorIllegalAddress, "out of bounds"};
    case misaligned_address:
      return {cudaErrorMisalignedAddress, "misaligned"};
    case illegal_instruction:
      return {cudaErrorIllegalInstruction, "illegal instruction"};
    case assertion:
      return {cudaErrorAssert, "assert"};
    // A GPU has no status for the rest: it would hang, or go on with wrong values.
    case deadlock:
      return {cudaErrorLaunchTimeout, "deadlock"};
    case endless_loop:
      return {cudaErrorLaunchTimeout, "endless loop"};
    case race:
      return {cudaErrorLaunchFailure, "race"};
    case uninitialised:
      return {cudaErrorLaunchFailure, "uninitialised"};
    case unsupported:
      break;
  }
  return {cudaErrorNotSupported, ""};
}

}  // namespace

bool is_refusal(const ptx::Fault& fault) {
  using enum ptx::Fault::Kind;
  return fault.kind() == configuration || fault.kind() == shared_size ||
         fault.kind() == cluster_size || fault.kind() == not_resident;
}

Device::Device() : journal(environment(journal_variable).value_or("")) {
  try {
    options = options_from_environment();
  } catch (const ptx::Fault& fault) {
    record(fault);
  }
}

void Device::enqueue(std::optional<cudaStream_t> stream, const Work& work) {
  cudaStream_t handle = stream.value_or(nullptr);
  if (context.streams.capture(handle, work)) {
    return;
  }
  const Stream queue = context.streams.at(handle);
  Operation operation{queue.name, context.streams.start_of_next(handle)};
  perform(work, operation);
  context.streams.note_end(queue, operation.clock);
  if (work.host_wait == HostWait::always ||
      (work.host_wait == HostWait::without_stream && !stream)) {
    wait_for(operation.clock);
  }
}

void Device::perform(const Work& work, Operation& operation) {
  if (context.sticky_error != cudaSuccess) {
    return;
  }
  ++progress.operations;
  activity |= 1U;
  guard_against_host({}, nullptr);
  const auto end = [](Device* gpu) {
    gpu->activity = (gpu->activity | 1U) + 1;
    gpu->guard_pending_work();
  };
  const std::unique_ptr<Device, decltype(end)> at_work(this, end);
  operation.clock.join(pending.known_to_host());
  work.perform(*this, operation);
  if (options.finds_races && context.sticky_error == cudaSuccess) {
    if (const std::optional<std::string> race = pending.add(operation)) {
      record({ptx::Fault::Kind::race, *race});
      context.is_error_pending = true;
    }
  }
}

void Device::wait_for(const Clock& clock) {
  pending.wait_for(clock);
  guard_pending_work();
}

void Device::wait_for_all() {
  pending.wait_for_all();
  guard_pending_work();
}

void Device::guard_pending_work() const {
  // After a fault every wait fails, and the host is free to read what it likes.
  guard_against_host(context.sticky_error == cudaSuccess ? pending.claims() : Claims(),
                     [](const std::string& race) {
                       // At once, since the program may make no further call.
                       device().tell(JournalEntry::Kind::finding, race,
                                     meaning_of(ptx::Fault::Kind::race).check);
                     });
}

cudaError_t Device::record(const ptx::Fault& fault) {
  const auto [status, check] = meaning_of(fault.kind());
  finding = fault.what();
  if (!is_refusal(fault)) {
    context.sticky_error = status;
    guard_pending_work();
    tell(check.empty() ? JournalEntry::Kind::lack : JournalEntry::Kind::finding, finding, check);
  } else if (!this_thread().has_unread_refusal) {
    note("refused", "a launch was refused: " + finding);
  }
  return status;
}

void Device::tell(JournalEntry::Kind kind, std::string_view text, std::string_view label) const {
  append_to_journal(journal.c_str(), kind, text, label);
}

bool Device::wants_note(const std::string& topic) const {
  return !journal.empty() && !noted.contains(topic);
}

void Device::note(const std::string& topic, const std::string& text) {
  if (noted.insert(topic).second) {
    tell(JournalEntry::Kind::note, text);
  }
}

void Device::flush_printed() {
  if (!printed.empty()) {
    std::fwrite(printed.data(), 1, printed.size(), stdout);
    std::fflush(stdout);
    printed.clear();
  }
}

Device& device() {
  // Never destroyed: libraries unregister their kernels while the process exits.
  static auto* const only = new Device();
  return *only;
}

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

cudaError_t call_without_context(const std::function<void(Device&)>& body) {
  Device& gpu = device();
  const std::scoped_lock lock(gpu.mutex);
  cudaError_t status = cudaSuccess;
  try {
    body(gpu);
    return cudaSuccess;
  } catch (const Failure& failure) {
    status = failure.status;
    if (const std::string reason = failure.what(); !reason.empty()) {
      const std::string name = cudaGetErrorName(status);
      gpu.note(name, "a call returned " + name + ": " + reason);
    }
  } catch (const ptx::Fault& fault) {
    status = gpu.record(fault);
  } catch (const std::exception& error) {
    status = gpu.record(ptx::unsupported(std::string("the simulator failed: ") + error.what()));
  }
  this_thread().last_error = status;
  return status;
}

cudaError_t call(const std::function<void(Device&)>& body) {
  return call_without_context([&](Device& gpu) {
    if (this_thread().is_in_callback) {
      throw Failure(cudaErrorNotPermitted, "a host function in a stream called CUDA");
    }
    this_thread().has_used_context = true;
    gpu.flush_printed();
    if (const std::optional<std::string> race = take_host_race()) {
      gpu.record({ptx::Fault::Kind::race, *race});
    }
    gpu.context.is_error_pending = false;
    require(gpu.context.sticky_error == cudaSuccess, gpu.context.sticky_error);
    body(gpu);
  });
}

}  // namespace ulpgate::sim
