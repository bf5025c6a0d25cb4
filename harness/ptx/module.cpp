#include "harness/ptx/module.h"

#include <cstring>

#include "harness/ptx/fault.h"
#include "harness/ptx/lower/decoder.h"
#include "harness/ptx/parse/type.h"

namespace ulpgate::ptx {
namespace {

void initialise(const Declaration& variable, const Source& source, const Globals& globals) {
  const Type type = type_named(variable.type);
  std::byte* place = globals.at(variable.name).host;
  for (const Operand& value : variable.initial) {
    std::uint64_t bits = literal_bits(value, type);
    if (value.kind == Operand::Kind::name) {
      const auto pointee = globals.find(value.name);
      bits = pointee == globals.end() ? function_address(source, value.name)
                                      : pointee->second.start + value.bits;
      // Such as 0xff00(name), for one byte of a pointer in a packed struct.
      bits >>= value.items.empty() ? 0 : std::countr_zero(value.items.front().bits) % 64;
    }
    std::memcpy(place, &bits, type.bits / 8);
    place += type.bits / 8;
  }
}

}  // namespace

Module::Module(std::string_view text, GlobalMemory& memory, const Options& options)
    : options_(options), source_(parse(text)) {
  std::vector<const Declaration*> defined;
  for (const Declaration& variable : source_.variables) {
    if ((variable.space == "global" || variable.space == "const") && !variable.is_extern) {
      const Address start = variable.is_managed ? memory.allocate_managed(bytes_of(variable))
                                                : memory.allocate(bytes_of(variable));
      memory.fill(start, std::byte{0}, bytes_of(variable));
      const Region region = memory.region_near(start);
      if (region.host == nullptr || !globals_.emplace(variable.name, region).second) {
        throw unsupported("the simulator cannot allocate the variable " + variable.name);
      }
      defined.push_back(&variable);
    }
  }
  for (const Declaration* variable : defined) {
    initialise(*variable, source_, globals_);
  }
}

const Program& Module::kernel(const std::string& name) {
  if (const auto known = kernels_.find(name); known != kernels_.end()) {
    return known->second;
  }
  if (!has_kernel(name)) {
    throw unsupported("the PTX holds no kernel named " + name);
  }
  return kernels_[name] = Decoder(source_, globals_, options_).decode(source_.functions.at(name));
}

bool Module::has_kernel(const std::string& name) const {
  const auto function = source_.functions.find(name);
  return function != source_.functions.end() && function->second.is_entry;
}

}  // namespace ulpgate::ptx
