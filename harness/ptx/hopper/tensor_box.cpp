#include "harness/ptx/hopper/tensor_box.h"

#include <fmt/format.h>

#include <cstring>

#include "harness/ptx/lower/scopes.h"

namespace ulpgate::ptx {
namespace {

constexpr unsigned chunk_bytes = 16;

Type type_of(TensorMap::Element element) {
  constexpr auto names = std::to_array<std::string_view>(
      {"u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32", "f64", "bf16", "f32", "f32"});
  return type_named(names.at(static_cast<std::size_t>(element)));
}

/// A load of tf32 rounds to nearest, with ties to even.
void round_to_tf32(std::span<std::byte> bytes) {
  for (std::size_t at = 0; at < bytes.size(); at += 4) {
    std::uint32_t word = 0;
    std::memcpy(&word, &bytes[at], sizeof word);
    const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;
    word = (is_nan ? 0x7fffffffU : word + 0xfffU + (word >> 13U & 1U)) & 0xffffe000U;
    std::memcpy(&bytes[at], &word, sizeof word);
  }
}

}  // namespace

TensorBox::TensorBox(const Starter& starter, const TensorMap& map, const Corner& corner,
                     bool is_store)
    : map_(map), corner_(corner), row_bytes_(map.box[0] * map.element_bytes()) {
  if (map.interleave_bytes != 0) {
    starter.fault(Fault::Kind::unsupported, "the simulator lacks interleaved tensor maps");
  }
  if (row_bytes_ % chunk_bytes != 0 || (map.swizzle_bytes != 0 && row_bytes_ > map.swizzle_bytes)) {
    starter.fault(Fault::Kind::illegal_instruction,
                  fmt::format("an invalid tensor map: a row of its box has {} bytes, which must be "
                              "a multiple of 16, and no more than its swizzle",
                              row_bytes_));
  }
  if (corner[0] * std::int64_t{map.element_bytes()} % chunk_bytes != 0) {
    starter.fault(Fault::Kind::illegal_instruction,
                  fmt::format("a tensor copy must start at a multiple of 16 bytes in its row, and "
                              "its first coordinate is {}",
                              corner[0]));
  }
  if (is_store && std::ranges::min(corner) < 0) {
    starter.fault(Fault::Kind::illegal_instruction, "a tensor store has a negative coordinate");
  }
  for (unsigned axis = 1; axis < map.rank; ++axis) {
    extents_.at(axis) = (map.box.at(axis) + map.steps.at(axis) - 1) / map.steps.at(axis);
    rows_ *= extents_.at(axis);
  }
}

Pieces TensorBox::pieces(Address offset) const {
  Pieces pieces;
  pieces.offsets.reserve(rows_ * row_bytes_ / chunk_bytes);
  for (std::uint64_t row = 0; row < rows_; ++row) {
    for (std::uint32_t byte = 0; byte < row_bytes_; byte += chunk_bytes) {
      pieces.offsets.push_back(
          swizzled(static_cast<std::uint32_t>(offset + row * pitch() + byte), map_.swizzle_bytes));
    }
  }
  return pieces;
}

std::vector<PendingStore::Run> TensorBox::runs() const {
  const std::int64_t left = corner_[0] * std::int64_t{map_.element_bytes()};
  const auto width = static_cast<std::int64_t>(map_.sizes[0] * map_.element_bytes());
  const std::int64_t first = std::max<std::int64_t>(left, 0);
  const std::int64_t end = std::min(left + row_bytes_, width);
  std::vector<PendingStore::Run> runs;
  for (std::uint64_t row = 0; row < rows_ && first < end; ++row) {
    Address address = map_.address + static_cast<Address>(first);
    bool is_inside = true;
    std::uint64_t rest = row;
    for (unsigned axis = 1; axis < map_.rank; ++axis) {
      // A negative coordinate wraps beyond every size.
      const std::uint64_t place = static_cast<std::uint64_t>(std::int64_t{corner_.at(axis)}) +
                                  rest % extents_.at(axis) * map_.steps.at(axis);
      rest /= extents_.at(axis);
      is_inside = is_inside && place < map_.sizes.at(axis);
      address += place * map_.strides.at(axis - 1);
    }
    if (is_inside) {
      runs.push_back({address, static_cast<std::uint32_t>(row * row_bytes_ + (first - left)),
                      static_cast<std::uint32_t>(end - first)});
    }
  }
  return runs;
}

/// An H100 stores the last 16 bytes of a row whole, even where the tensor ends within them. Past
/// the end of an allocation they do no harm, since a GPU's are rounded up.
std::vector<PendingStore::Run> TensorBox::stored_runs(const Starter& starter) const {
  std::vector<PendingStore::Run> stored = runs();
  for (PendingStore::Run& run : stored) {
    if (run.bytes % chunk_bytes != 0) {
      const Region whole = starter.warp.block->global->allocation_of(run.address);
      const std::uint64_t room =
          whole.holds(run.address, run.bytes) ? whole.start + whole.size - run.address : run.bytes;
      run.bytes = static_cast<std::uint32_t>(std::min(rounded_up(run.bytes, chunk_bytes), room));
    }
    check_global(starter, run.address, run.bytes, /*writes=*/true);
  }
  return stored;
}

Payload TensorBox::load(const Starter& starter) const {
  Payload payload;
  payload.resize(rows_ * row_bytes_);
  // The fill is 0x7ff7 again and again, which is a NaN in each format.
  for (std::size_t at = 0; map_.fills_with_nan && at < payload.bytes.size(); ++at) {
    payload.bytes[at] = at % 2 == 0 ? std::byte{0xf7} : std::byte{0x7f};
  }
  for (const PendingStore::Run& run : runs()) {
    read_global(starter, run.address, run.bytes, payload, run.start);
    if (map_.element == TensorMap::Element::tf32 || map_.element == TensorMap::Element::tf32_ftz) {
      round_to_tf32(std::span(payload.bytes).subspan(run.start, run.bytes));
    }
  }
  return payload;
}

void TensorBox::set_reduction(const Starter& starter, std::string_view operation,
                              Payload& payload) const {
  const Type type = type_of(map_.element);
  const std::optional<unsigned> form = find_atomic_form(operation, type);
  if (!form || (!type.is_floating() && type.bits < 32)) {
    starter.fault(Fault::Kind::illegal_instruction,
                  fmt::format("a tensor of {} cannot be reduced with {}", type.name, operation));
  }
  payload.reduction = &atomic_form(*form);
  payload.element_bytes = map_.element_bytes();
  payload.flushes =
      map_.element == TensorMap::Element::f32_ftz || map_.element == TensorMap::Element::tf32_ftz;
}

}  // namespace ulpgate::ptx
