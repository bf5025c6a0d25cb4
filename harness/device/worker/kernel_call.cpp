#include "harness/device/worker/kernel_call.h"

#include <fmt/format.h>

#include <cstring>
#include <deque>

#include "harness/base/text.h"
#include "harness/device/worker/placed_input.h"
#include "harness/device/worker/stopwatch.h"
#include "harness/tensor/codes.h"

namespace ulpgate {
namespace {

/// Tensors as the C interface lists them. It points into the tensors that it is made from.
class TensorList {
 public:
  TensorList(const std::vector<NamedTensor>& tensors, const std::map<std::string, Shape>& given) {
    for (const auto& [name, tensor] : tensors) {
      const Shape& shape = tensor.shape();
      const Shape& strides =
          strides_.emplace_back(given.contains(name) ? given.at(name) : dense_strides(shape));
      pointers_.push_back(&entries_.emplace_back(
          UlpgateTensor{sizeof(UlpgateTensor), static_cast<std::int32_t>(tensor.format()),
                        name.c_str(), nullptr, std::ssize(shape), shape.data(), strides.data()}));
    }
  }

  [[nodiscard]] const UlpgateTensor* const* pointers() const { return pointers_.data(); }
  [[nodiscard]] const Shape& strides(std::size_t i) const { return strides_[i]; }
  std::byte* data(std::size_t i) { return static_cast<std::byte*>(entries_[i].data); }
  void set_data(std::size_t i, std::byte* data) { entries_[i].data = data; }

 private:
  std::deque<Shape> strides_;
  std::deque<UlpgateTensor> entries_;
  std::vector<const UlpgateTensor*> pointers_;
};

UlpgateAttribute to_entry(const std::string& name, const AttributeValue& value) {
  UlpgateAttribute entry{sizeof entry, ULPGATE_ATTRIBUTE_REAL, name.c_str(), 0, 0, nullptr, 0};
  if (const auto* real = std::get_if<double>(&value)) {
    entry.real = *real;
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    entry.kind = ULPGATE_ATTRIBUTE_TEXT;
    entry.text = text->c_str();
  } else if (const auto* pair = std::get_if<IntegerPair>(&value)) {
    entry.kind = ULPGATE_ATTRIBUTE_PAIR;
    entry.integer = pair->front();
    entry.second = pair->back();
  } else {
    const auto* flag = std::get_if<bool>(&value);
    entry.kind = flag == nullptr ? ULPGATE_ATTRIBUTE_INTEGER : ULPGATE_ATTRIBUTE_FLAG;
    entry.integer = flag == nullptr ? std::get<std::int64_t>(value) : static_cast<int>(*flag);
    entry.real = static_cast<double>(entry.integer);
  }
  return entry;
}

std::string complaint_of(const UlpgateStatus& status) {
  if (status.code == ULPGATE_OK) {
    return "";
  }
  const std::string message(status.message, ::strnlen(status.message, sizeof status.message));
  return message.empty() ? "it gave no reason" : printable(message);
}

}  // namespace

Reply call_kernel(const Runtime& runtime, const LoadedKernel& kernel, const RunKernel& request) {
  std::vector<NamedTensor> outputs;
  outputs.reserve(request.outputs.size());
  for (const TensorForm& form : request.outputs) {
    outputs.push_back({form.name, Tensor(form.format, form.shape)});
  }
  TensorList input_list(request.inputs, request.strides);
  TensorList output_list(outputs, {});
  std::vector<Tensor> stored_outputs;
  std::ranges::transform(outputs, std::back_inserter(stored_outputs),
                         [](const NamedTensor& each) { return packed(each.tensor); });
  std::deque<UlpgateAttribute> attributes;
  std::vector<const UlpgateAttribute*> attribute_list;
  for (const Attributes* list : {&request.attributes, &request.conventions}) {
    for (const auto& [name, value] : *list) {
      attribute_list.push_back(&attributes.emplace_back(to_entry(name, value)));
    }
  }
  UlpgateCall call{sizeof call,
                   static_cast<std::int32_t>(request.dtype),
                   input_list.pointers(),
                   std::ssize(request.inputs),
                   output_list.pointers(),
                   std::ssize(outputs),
                   attribute_list.data(),
                   std::ssize(attribute_list),
                   nullptr,
                   0,
                   runtime.stream()};
  UlpgateStatus status{sizeof status, ULPGATE_OK, {}};
  if (kernel.entry.workspace_bytes != nullptr) {
    call.workspace_bytes = kernel.entry.workspace_bytes(kernel.entry.context, &call, &status);
    runtime.finish_launch(complaint_of(status));
  }
  if (call.workspace_bytes > INT64_MAX) {
    throw KernelFailure("it asked for a workspace of a negative size");
  }

  std::vector<GuardedBuffer> buffers;
  const auto allocate = [&](const std::string& name, std::size_t bytes) {
    return buffers.emplace_back(runtime, name, bytes).data();
  };
  // These take the addresses of the last call, for which a cache would hold the right values.
  for (const NamedTensor& input :
       request.follows_other_call ? request.inputs : std::vector<NamedTensor>()) {
    allocate(input.name, input.tensor.bytes().size());
  }
  std::vector<PlacedInput> inputs;
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    buffers.push_back(
        inputs.emplace_back(runtime, request.inputs[i], input_list.strides(i)).buffer());
    input_list.set_data(i, buffers.back().data());
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    output_list.set_data(i, allocate(outputs[i].name, stored_outputs[i].bytes().size()));
  }
  call.workspace = allocate("workspace", call.workspace_bytes);
  runtime.synchronise();

  const auto launch = [&] { kernel.entry.launch(kernel.entry.context, &call, &status); };
  const auto finish = [&] { runtime.finish_launch(complaint_of(status)); };
  if (request.follows_other_call) {
    std::ranges::for_each(inputs,
                          [](const PlacedInput& each) { each.upload(/*is_shifted=*/true); });
    launch();
    finish();
    std::ranges::for_each(inputs,
                          [](const PlacedInput& each) { each.upload(/*is_shifted=*/false); });
    std::ranges::for_each(std::span(buffers).last(outputs.size() + 1), &GuardedBuffer::clear);
    runtime.synchronise();
  }
  if (request.turns_warps) {
    runtime.turn_warp_order();
  }
  launch();
  finish();
  if (request.turns_warps) {
    runtime.turn_warp_order();
  }

  for (std::size_t i = 0; i < request.inputs.size() && !kernel.info.declares("in_place"); ++i) {
    inputs[i].require_unchanged();
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    runtime.download(stored_outputs[i].bytes(), output_list.data(i));
    if (Tensor& tensor = outputs[i].tensor; tensor.format() == Format::e2m1) {
      tensor = unpacked(stored_outputs[i]);
    }
  }
  Reply reply{.outputs = outputs, .counts = runtime.take_counts()};
  if (request.is_timed && !runtime.simulated()) {
    reply.seconds = time_launches(runtime, launch, finish);
  }
  for (const GuardedBuffer& buffer : buffers) {
    buffer.check_guards();
    buffer.release();
  }
  return reply;
}

}  // namespace ulpgate
