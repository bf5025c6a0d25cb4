#include "harness/tensor/convert.h"

#include <cstring>

#include "reference/backend/cpu.h"
#include "reference/numbers/vectorise.h"

namespace ulpgate {
namespace {

template <Format Of>
using WordOf = std::conditional_t<
    bytes_of(Of) == 1, std::uint8_t,
    std::conditional_t<bytes_of(Of) == 2, std::uint16_t,
                       std::conditional_t<bytes_of(Of) == 4, std::uint32_t, std::uint64_t>>>;

template <class From, auto Change>
ULPGATE_VECTORISED void change_each(const std::byte* source, std::size_t count, std::byte* target) {
  for (std::size_t i = 0; i < count; ++i) {
    From word = 0;
    std::memcpy(&word, source + i * sizeof word, sizeof word);
    const auto changed = Change(word);
    std::memcpy(target + i * sizeof changed, &changed, sizeof changed);
  }
}

template <Format To>
WordOf<To> from_fp64(double value) {
  if constexpr (is_real(To)) {
    return static_cast<WordOf<To>>(encode(layout(To), value));
  } else if constexpr (To == Format::e2m1) {
    constexpr Layout fp4 = e2m1_layout();
    return static_cast<WordOf<To>>(encode(fp4, std::clamp(value, -fp4.largest, fp4.largest)));
  } else if constexpr (To == Format::e8m0) {
    return encode_e8m0(value);
  } else {
    return static_cast<WordOf<To>>(static_cast<std::int64_t>(value));
  }
}

/// How the bits of a narrow format lie to those of fp32. Words of 32 bits fill a vector twice as
/// well as doubles do.
template <Format Of>
struct InFp32 {
  static constexpr Layout format = layout(Of);
  static constexpr auto dropped = static_cast<unsigned>(23 - format.fraction_bits);
  static constexpr auto sign_place = static_cast<unsigned>(format.bits - 1);
  static constexpr auto rebias = static_cast<std::uint32_t>(format.min_exponent + 126) << 23U;
  static constexpr std::uint32_t smallest_normal = rebias + (1U << 23U);
  static constexpr std::uint32_t largest =
      (std::bit_cast<std::uint32_t>(static_cast<float>(format.largest)) - rebias) >> dropped;
  static constexpr std::uint32_t nan = (1U << sign_place) - 1;
  static constexpr std::uint32_t wide_infinity = 0x7f800000;

  static WordOf<Of> narrowed(std::uint32_t word) {
    // Adding a value whose last place is the format's rounds a subnormal.
    constexpr std::uint32_t shift = smallest_normal + (dropped << 23U);
    const std::uint32_t size = word & ~(1U << 31U);
    const std::uint32_t normal =
        (size - rebias + (1U << (dropped - 1)) - 1 + (size >> dropped & 1U)) >> dropped;
    const std::uint32_t subnormal =
        std::bit_cast<std::uint32_t>(std::bit_cast<float>(size) + std::bit_cast<float>(shift)) -
        shift;
    const std::uint32_t rank =
        std::min(rebias != 0 && size < smallest_normal ? subnormal : normal, largest + 1);
    const bool is_nan = format.has_infinity ? size > wide_infinity : rank > largest;
    return static_cast<WordOf<Of>>(is_nan ? nan : rank | word >> 31U << sign_place);
  }

  static std::uint32_t widened(WordOf<Of> narrow) {
    const std::uint32_t word = narrow;
    const std::uint32_t rank = word & nan;
    const std::uint32_t normal = (rank << dropped) + rebias;
    const auto subnormal = std::bit_cast<std::uint32_t>(std::bit_cast<float>(normal + (1U << 23U)) -
                                                        std::bit_cast<float>(smallest_normal));
    const std::uint32_t finite = rebias != 0 && normal < smallest_normal ? subnormal : normal;
    const std::uint32_t size = rank > largest ? wide_infinity : finite;
    const bool is_nan = rank > largest + (format.has_infinity ? 1 : 0);
    return is_nan ? ~(1U << 31U) : size | word >> sign_place << 31U;
  }
};

using Converter = void (*)(const std::byte*, std::size_t, std::byte*);

constexpr auto encoders = []<std::size_t... Number>(std::index_sequence<Number...>) {
  return std::array<Converter, format_count>{
      change_each<double, from_fp64<static_cast<Format>(Number)>>...};
}(std::make_index_sequence<format_count>());

struct Fp32Converters {
  Converter narrow;
  Converter widen;
};

// NOLINTBEGIN(modernize-avoid-c-style-cast): it takes these template arguments for casts.
template <Format Of>
constexpr Fp32Converters converters_of = {change_each<std::uint32_t, &InFp32<Of>::narrowed>,
                                          change_each<WordOf<Of>, &InFp32<Of>::widened>};
// NOLINTEND(modernize-avoid-c-style-cast)

const Fp32Converters& fp32_converters(Format narrow) {
  static constexpr std::array all = {converters_of<Format::fp16>, converters_of<Format::bf16>,
                                     converters_of<Format::e4m3>, converters_of<Format::e5m2>};
  return all.at(static_cast<std::size_t>(narrow) - static_cast<std::size_t>(Format::fp16));
}

bool is_narrow(Format format) {
  return is_real(format) && bytes_of(format) < 4;
}

}  // namespace

void convert(Format from, std::span<const std::byte> values, Format to, std::byte* target) {
  const std::size_t count = values.size() / bytes_of(from);
  if (from == to && from != Format::fp64) {
    std::ranges::copy(values, target);
  } else if (from == Format::fp64) {
    encoders.at(static_cast<std::size_t>(to))(values.data(), count, target);
  } else if (from == Format::fp32 && is_narrow(to)) {
    fp32_converters(to).narrow(values.data(), count, target);
  } else if (is_narrow(from) && to == Format::fp32) {
    fp32_converters(from).widen(values.data(), count, target);
  } else {
    // Through a format that holds both exactly.
    const Format wide = is_narrow(from) && is_narrow(to) ? Format::fp32 : Format::fp64;
    constexpr std::size_t piece = 1024;
    std::array<double, piece> held{};
    const std::span<std::byte> bytes = std::as_writable_bytes(std::span(held));
    for (std::size_t first = 0; first < count; first += piece) {
      const std::size_t size = std::min(piece, count - first);
      const auto part = values.subspan(first * bytes_of(from), size * bytes_of(from));
      if (wide == Format::fp32) {
        convert(from, part, wide, bytes.data());
      } else {
        run_on_cpu(Gather{part.data(), from, 1, static_cast<Index>(size), 0, 1, nullptr, nullptr,
                          held.data()});
      }
      convert(wide, bytes.first(size * bytes_of(wide)), to, target + first * bytes_of(to));
    }
  }
}

}  // namespace ulpgate
