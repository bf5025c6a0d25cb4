#include "harness/ptx/module.h"

#include <cstring>

#include "harness/ptx/decoder.h"
#include "harness/ptx/fault.h"
#include "harness/ptx/type.h"

namespace ulpgate::ptx {
namespace {

void initialise(const Declaration& variable, const Globals& globals) {
  const Type type = type_named(variable.type);
  std::byte* place = globals.at(variable.name).host;
  for (const Operand& value : variable.initial) {
    std::uint64_t bits = literal_bits(value, type);
    if (value.kind == Operand::Kind::name) {
      // A function has no address here. A call through one is refused when it runs.
      const auto pointee = globals.find(value.name);
      bits = pointee == globals.end() ? 0 : pointee->second.start + value.bits;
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
      const Region region = memory.region_near(memory.allocate(bytes_of(variable)));
      if (region.host == nullptr || !globals_.emplace(variable.name, region).second) {
        throw unsupported("the simulator cannot allocate the variable " + variable.name);
      }
      std::memset(region.host, 0, region.size);
      defined.push_back(&variable);
    }
  }
  for (const Declaration* variable : defined) {
    initialise(*variable, globals_);
  }
}

const Program& Module::kernel(const std::string& name) {
  if (const auto known = kernels_.find(name); known != kernels_.end()) {
    return known->second;
  }
  const auto function = source_.functions.find(name);
  if (function == source_.functions.end() || !function->second.is_entry) {
    throw unsupported("the PTX holds no kernel named " + name);
  }
  return kernels_[name] = decode_kernel(source_, function->second, globals_, options_);
}

}  // namespace ulpgate::ptx
