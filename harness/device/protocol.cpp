#include "harness/device/protocol.h"

#include <nlohmann/json.hpp>

template <>
struct nlohmann::adl_serializer<ulpgate::AttributeValue> {
  static void to_json(json& text, const ulpgate::AttributeValue& value) {
    std::visit([&](const auto& held) { text = held; }, value);
  }
  static void from_json(const json& text, ulpgate::AttributeValue& value) {
    if (text.is_boolean()) {
      value = text.get<bool>();
    } else if (text.is_string()) {
      value = text.get<std::string>();
    } else if (text.is_array()) {
      value = text.get<ulpgate::IntegerPair>();
    } else if (text.is_number_integer()) {
      value = text.get<std::int64_t>();
    } else {
      value = text.get<double>();
    }
  }
};

namespace ulpgate {

using Json = nlohmann::json;

// NOLINTBEGIN(misc-use-internal-linkage): the library finds these by argument-dependent lookup.
namespace ptx {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Counts, instructions, loads, stores, bytes_loaded, bytes_stored)
}  // namespace ptx
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Gpu, ordinal, name, arch)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SizeLimit, dimension, min_size, max_size, multiple_of)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KernelInfo, name, op, library, dtypes, features, limits,
                                   toolchain)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorForm, name, format, shape)

void to_json(Json& text, const NamedTensor& named) {
  text = TensorForm{named.name, named.tensor.format(), named.tensor.shape()};
}

/// Makes room for the bytes, which follow the text.
void from_json(const Json& text, NamedTensor& named) {
  const auto form = text.get<TensorForm>();
  named = {form.name, Tensor(form.format, form.shape)};
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OpenRuntime, candidates, simulated, environment, ordinal)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DescribeLibrary, path)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunKernel, kernel, dtype, inputs, outputs, attributes,
                                   turns_warps, is_timed, strides, follows_other_call, conventions)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reply, error, failure, has_hung, lacks_memory, doubt,
                                   is_heartbeat, gpus, kernels, outputs, counts, seconds)
// NOLINTEND(misc-use-internal-linkage)

namespace {

void send_message(Channel& channel, const Json& message, std::span<const NamedTensor> tensors) {
  channel.send_text(message.dump(-1, ' ', false, Json::error_handler_t::replace));
  for (const NamedTensor& each : tensors) {
    channel.send(each.tensor.bytes());
  }
}

template <class Message>
Message receive_tensors(Channel& channel, Message message,
                        std::vector<NamedTensor> Message::* tensors) {
  for (const NamedTensor& each : message.*tensors) {
    channel.receive(each.tensor.bytes());
  }
  return message;
}

}  // namespace

void send(Channel& channel, const Request& request) {
  const Json body = std::visit([](const auto& held) { return Json(held); }, request);
  const auto* run = std::get_if<RunKernel>(&request);
  send_message(channel, {{"kind", request.index()}, {"body", body}},
               run == nullptr ? std::span<const NamedTensor>() : run->inputs);
}

void send(Channel& channel, const Reply& reply) {
  send_message(channel, reply, reply.outputs);
}

Request receive_request(Channel& channel) {
  const Json message = Json::parse(channel.receive_text());
  const Json& body = message.at("body");
  switch (message.at("kind").get<int>()) {
    case 0:
      return body.get<OpenRuntime>();
    case 1:
      return body.get<DescribeLibrary>();
    default:
      return receive_tensors(channel, body.get<RunKernel>(), &RunKernel::inputs);
  }
}

Reply receive_reply(Channel& channel) {
  try {
    return receive_tensors(channel, Json::parse(channel.receive_text()).get<Reply>(),
                           &Reply::outputs);
  } catch (const Json::exception&) {
    throw Channel::Closed();  // a launcher has overwritten the worker's memory
  }
}

}  // namespace ulpgate
