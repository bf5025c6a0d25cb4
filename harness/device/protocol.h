// What the parent and a worker say to each other: a request, then its reply. Each is JSON text,
// followed by the bytes of any tensors. Both ends always come from one build.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "harness/device/channel.h"
#include "harness/device/kernel_info.h"
#include "harness/ptx/counts.h"
#include "harness/tensor/tensor.h"
#include "reference/op.h"

namespace ulpgate {

struct Gpu {
  int ordinal = 0;
  std::string name;
  std::string arch;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

struct TensorForm {
  std::string name;
  Format format = Format::fp32;
  Shape shape;
  std::optional<Format> other_format{};  ///< that a Python callable may give in place of that
};

/// The first request. Its reply lists the GPUs.
struct OpenRuntime {
  std::vector<std::string> candidates;  ///< the first that loads is used
  bool simulated = false;
  std::map<std::string, std::string> environment;
  int ordinal = -1;  ///< of the GPU to use, or -1 to list them alone
};

/// Its reply lists the library's kernels.
struct DescribeLibrary {
  std::string path;
};

/// Its reply holds the outputs, or a failure.
struct RunKernel {
  KernelInfo kernel;
  Format dtype = Format::fp32;
  std::vector<NamedTensor> inputs;
  std::vector<TensorForm> outputs;
  Attributes attributes;
  bool turns_warps = false;                ///< on the simulator, run them in the other order
  bool is_timed = false;                   ///< on a GPU, go on to launch it until its time is known
  std::map<std::string, Shape> strides{};  ///< of the inputs that are not row-major
  /// Call it first with other values in the same memory, to show state that it keeps.
  bool follows_other_call = false;
  bool repeats_backward = false;  ///< of a Python callable: give the second pass over one graph
  /// Those that are set. A library may look them up like attributes; a callable does not get them.
  Attributes conventions{};
};

using Request = std::variant<OpenRuntime, DescribeLibrary, RunKernel>;

struct Reply {
  std::string error{};        ///< the request could not be carried out
  std::string failure{};      ///< it was, and the kernel is at fault
  bool has_hung = false;      ///< and that is its failure
  bool lacks_memory = false;  ///< the device does, and that is the error
  std::string doubt{};        ///< there is no result, and the kernel may not be at fault
  bool is_heartbeat = false;  ///< this is no reply, but says that the simulator is at work
  std::vector<Gpu> gpus{};
  std::vector<KernelInfo> kernels{};
  std::vector<NamedTensor> outputs{};
  ptx::Counts counts{};           ///< on the simulator
  std::vector<double> seconds{};  ///< of each timed launch

  [[nodiscard]] std::string trouble() const { return error + failure + doubt; }
};

void send(Channel& channel, const Request& request);
void send(Channel& channel, const Reply& reply);
Request receive_request(Channel& channel);
Reply receive_reply(Channel& channel);

}  // namespace ulpgate
