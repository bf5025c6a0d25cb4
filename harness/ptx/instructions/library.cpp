// The functions that the CUDA driver gives to kernels: printf, assert, malloc and free.
#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "harness/ptx/exec/block.h"
#include "harness/ptx/instructions/access.h"
#include "harness/ptx/instructions/all.h"
#include "harness/ptx/sanitize/taint.h"

namespace ulpgate::ptx {
namespace {

using U64 = std::uint64_t;

/// As on a GPU, what does not fit is lost.
constexpr std::size_t max_printed_bytes = std::size_t{1} << 24U;

/// One thread's call. Its inputs are 64 bits wide, and so is its result.
struct Caller {
  Warp& warp;
  const Step& step;
  unsigned lane;

  [[nodiscard]] U64 argument(unsigned number) const {
    return warp.lanes<U64>(step.operands[1 + number])[lane];
  }

  void give(U64 result) const {
    warp.lanes<U64>(step.operands[0])[lane] = result;
    warp.shadow_lanes<U64>(step.operands[0])[lane] = result;
  }

  /// What is printed is an output.
  template <class T>
  [[nodiscard]] T read(Address address) const {
    T value{};
    U64 taint = 0;
    LaneAccess access(warp, step, lane, Space::generic, address, sizeof(T), sizeof(T));
    access.is_counted = false;
    if (access.read(static_cast<void*>(&value), &taint) &&
        warp.block->options->finds_uninitialised) {
      start_shadow(warp, step, lane, access.space_name());
      warp.fault(lane, Fault::Kind::uninitialised,
                 "printf's text depends on uninitialised memory (the block's first was " +
                     warp.block->first_taint + ")");
    }
    return value;
  }

  [[nodiscard]] std::string text_at(Address address, std::size_t most = SIZE_MAX) const {
    std::string text;
    while (address != 0 && text.size() < most) {
      const char letter = read<char>(address + text.size());
      if (letter == 0) {
        break;
      }
      text += letter;
    }
    return text;
  }
};

template <class T>
std::string printed(const std::string& conversion, T value) {
  const int size = std::snprintf(nullptr, 0, conversion.c_str(), value);
  std::string text(std::min<std::size_t>(std::max(size, 0), max_printed_bytes), '\0');
  std::snprintf(text.data(), text.size() + 1, conversion.c_str(), value);
  return text;
}

/// printf's values lie one after the other, each aligned to its size.
class Formatter {
 public:
  explicit Formatter(const Caller& caller) : caller_(caller), next_(caller.argument(1)) {}

  std::string format(std::string_view rest) {
    std::string text;
    for (std::size_t start = 0; (start = rest.find('%')) != std::string_view::npos;) {
      const std::size_t end = rest.find_first_not_of("-+ #0123456789.*hljztL", start + 1);
      if (end == std::string_view::npos) {
        break;
      }
      text += rest.substr(0, start);
      text += convert(rest.substr(start, end - start), rest[end]);
      rest.remove_prefix(end + 1);
    }
    return text.append(rest);
  }

  [[nodiscard]] U64 taken() const { return taken_; }

 private:
  template <class T>
  T take() {
    next_ = (next_ + sizeof(T) - 1) / sizeof(T) * sizeof(T) + sizeof(T);
    ++taken_;
    return caller_.read<T>(next_ - sizeof(T));
  }

  std::string convert(std::string_view written, char kind) {
    const std::size_t length = std::min(written.find_first_of("hljztL"), written.size());
    std::string head;
    for (const char c : written.substr(0, length)) {
      head += c == '*' ? std::to_string(take<int>()) : std::string(1, c);
    }
    head.resize(std::min(head.find(".-"), head.size()));  // a negative precision is none
    const std::string_view size = written.substr(length);
    if (std::string_view("diouxX").find(kind) != std::string_view::npos) {
      return size.empty() || size == "h" || size == "hh"
                 ? printed(head.append(size) + kind, take<int>())
                 : printed(head + "ll" + kind, take<long long>());
    }
    if (std::string_view("aAeEfFgG").find(kind) != std::string_view::npos) {
      return printed(head + kind, take<double>());
    }
    switch (kind) {
      case 'c':
        return printed(head + kind, take<int>());
      case 'p':
        return printed(head + kind, take<void*>());
      case 's':
        return printed(head + kind, take_text(head).c_str());
      default:
        return kind == '%' ? "%" : std::string(written) + kind;
    }
  }

  std::string take_text(const std::string& head) {
    const auto address = take<Address>();
    const std::size_t point = head.find('.');
    const std::size_t most =
        point == std::string::npos ? SIZE_MAX : std::strtoull(&head[point + 1], nullptr, 10);
    return address == 0 ? "(null)" : caller_.text_at(address, most);
  }

  const Caller& caller_;
  Address next_;
  U64 taken_ = 0;
};

void print(const Caller& caller) {
  Formatter formatter(caller);
  const std::string text = formatter.format(caller.text_at(caller.argument(0)));
  std::string& all = caller.warp.block->printed;
  all += all.size() < max_printed_bytes ? text : "";
  caller.give(caller.argument(0) == 0 ? ~U64{0} : formatter.taken());
}

void fail_assertion(const Caller& caller) {
  caller.warp.fault(
      caller.lane, Fault::Kind::assertion,
      fmt::format("a device-side assert failed: `{}` at {}:{}", caller.text_at(caller.argument(0)),
                  caller.text_at(caller.argument(1)), caller.argument(2)));
}

void allocate(const Caller& caller) {
  constexpr U64 largest = U64{1} << 30U;
  const U64 bytes = caller.argument(0);
  caller.give(bytes > largest ? 0 : caller.warp.block->global->allocate(bytes));
}

void release(const Caller& caller) {
  const Address start = caller.argument(0);
  if (start != 0 &&
      (!GlobalMemory::is_device_address(start) || !caller.warp.block->global->release(start))) {
    caller.warp.fault(caller.lane, Fault::Kind::illegal_address,
                      fmt::format("free of {:#x}, where no allocation starts", start));
  }
}

template <void (*Function)(const Caller&)>
void call_in_lanes(Warp& warp, const Step& step) {
  for_each_lane(warp.active, [&](unsigned lane) { Function({warp, step, lane}); });
}

struct LibraryFunction {
  std::string_view name;
  Handler handler;
  std::string_view result;
  std::array<std::string_view, 3> arguments;  ///< those that it uses
};

constexpr auto functions = std::to_array<LibraryFunction>({
    {"vprintf", call_in_lanes<print>, "b32", {"b64", "b64"}},
    {"__assertfail", call_in_lanes<fail_assertion>, "", {"b64", "b64", "u32"}},
    {"malloc", call_in_lanes<allocate>, "b64", {"b64"}},
    {"free", call_in_lanes<release>, "", {"b64"}},
});

}  // namespace

void lower_library_call(Lowering& l, const std::string& name, const std::vector<Operand>& results,
                        const std::vector<Operand>& arguments) {
  const auto* function = std::ranges::find(functions, name, &LibraryFunction::name);
  if (function == functions.end()) {
    throw unsupported("it cannot call '" + name + "', which has no body in this PTX");
  }
  l.program().communicates |= name == "malloc" || name == "free";
  Registers inputs;
  for (const std::string_view type : function->arguments) {
    if (!type.empty()) {
      Lowering::require(inputs.size() < arguments.size());
      const Location where = l.location_of(arguments[inputs.size()].name, Space::local);
      emit_load(l, type_named(type), {inputs.emplace_back(l.temporary(true))}, where);
    }
  }
  const Register result = l.temporary(true);
  l.emit(function->handler, {result}, inputs).is_once = true;
  if (!results.empty()) {
    emit_store(l, type_named(function->result), {result},
               l.location_of(results.front().name, Space::local));
  }
}

}  // namespace ulpgate::ptx
