// The checks that every memory access passes through.
#pragma once

#include "harness/ptx/lowering.h"

namespace ulpgate::ptx {

enum class Access : std::uint8_t { read, write };

/// Adds a step that has `where` as its first input. `Step::space` and `immediate` hold the rest.
Step& emit_access(Lowering& l, Handler handler, const Registers& outputs, const Location& where,
                  Registers inputs = {});

/// The host memory behind each active lane's address in such a step. Faults on an address that is
/// out of bounds, in the wrong space, or not a multiple of `bytes`.
void locate(Warp& warp, const Step& step, unsigned bytes, Access access, Lanes<std::byte*>& hosts);

/// The same for one lane, and an address within `space`.
std::byte* locate(Warp& warp, unsigned lane, Space space, Address address, unsigned bytes,
                  unsigned alignment, Access access);

/// Takes the modifiers that order accesses or advise the caches. Here they change nothing.
void ignore_hints(Lowering& l);

}  // namespace ulpgate::ptx
