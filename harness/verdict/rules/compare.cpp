#include "harness/verdict/rules/compare.h"

#include <cstring>

#include "harness/base/parallel.h"
#include "harness/tensor/convert.h"
#include "harness/verdict/budget/accuracy.h"
#include "reference/backend/elementwise.h"
#include "reference/numbers/vectorise.h"

namespace ulpgate {
namespace {

constexpr Index chunk_elements = 1 << 13;  // its counts fit 16 bits
constexpr Index part_elements = 1 << 20;

struct Tally {
  Index unequal = 0;
  Index beyond = 0;
  Index non_finite = 0;
  double most = 0;
};

/// All ones or all zeros. With `?:` in its place, g++ makes branches that it cannot vectorise.
template <class Word>
Word mask_if(bool condition) {
  return static_cast<Word>(-static_cast<Word>(condition));
}

/// `ulp_distance` on bit patterns, which fills each lane of a vector with one element.
template <class Word>
ULPGATE_VECTORISED Tally tally_words(ByteSpan left, ByteSpan right, Layout format, double allowed) {
  using Count = std::conditional_t<sizeof(Word) == 1, std::uint16_t, Word>;
  constexpr Word endless = std::numeric_limits<Word>::max();
  constexpr Word magnitude = endless >> 1U;
  const auto largest = static_cast<Word>(rank_of(format, format.largest));
  const auto last_number = static_cast<Word>(largest + (format.has_infinity ? 1 : 0));
  const Word limit =
      allowed < static_cast<double>(endless) ? static_cast<Word>(allowed) : endless - 1;
  Count unequal = 0;
  Count beyond = 0;
  Count non_finite = 0;
  Word most = 0;
  for (std::size_t i = 0; i < left.size() / sizeof(Word); ++i) {
    Word a = 0;
    Word b = 0;
    std::memcpy(&a, left.data() + i * sizeof a, sizeof a);
    std::memcpy(&b, right.data() + i * sizeof b, sizeof b);
    const Word high = std::max<Word>(a & magnitude, b & magnitude);
    const Word low = std::min<Word>(a & magnitude, b & magnitude);
    const Word across_zero = mask_if<Word>(static_cast<Word>(a ^ b) > magnitude);
    const Word steps = high - low + (2 * low & across_zero);
    const Word same = mask_if<Word>(low > last_number) | mask_if<Word>(a == b);
    const Word distance = (steps | mask_if<Word>(high > largest)) & ~same;
    unequal += static_cast<Count>(distance != 0);
    beyond += static_cast<Count>(distance > limit);
    non_finite += static_cast<Count>(distance == endless);
    most = std::max(most, distance);
  }
  return {static_cast<Index>(unequal), static_cast<Index>(beyond), static_cast<Index>(non_finite),
          most == endless ? infinity : static_cast<double>(most)};
}

Tally tally_floats(ByteSpan left, ByteSpan right, Format format, double allowed) {
  constexpr std::array by_width = {tally_words<std::uint8_t>, tally_words<std::uint16_t>,
                                   tally_words<std::uint32_t>, tally_words<std::uint64_t>};
  const auto width = static_cast<std::size_t>(std::countr_zero(bytes_of(format)));
  return by_width.at(width)(left, right, layout(format), allowed);
}

long double decode_one(const Dtype& dtype, ByteSpan bytes, Index place) {
  std::uint64_t word = 0;
  std::memcpy(&word, &bytes[static_cast<std::size_t>(place) * dtype.bytes], dtype.bytes);
  const auto unused = static_cast<unsigned>(64 - 8 * dtype.bytes);
  switch (dtype.kind) {
    case Dtype::Kind::floating:
      return decode(layout(dtype.format), word);
    case Dtype::Kind::signed_integer:
      return static_cast<long double>(static_cast<std::int64_t>(word << unused) >> unused);
    case Dtype::Kind::boolean:
      return word == 0 ? 0 : 1;
    default:
      return static_cast<long double>(word);
  }
}

/// One thread's share of a comparison.
class Part {
 public:
  Part(const StoredTensor& expected, const StoredTensor& actual, double allowed)
      : expected_(expected),
        actual_(actual),
        are_floats_(expected.dtype.kind == Dtype::Kind::floating &&
                    actual.dtype.kind == Dtype::Kind::floating),
        allowed_(are_floats_ ? allowed : 0) {}

  void add(Index first, Index count) {
    const ByteSpan left = expected_.bytes(first, count, left_scratch_);
    const ByteSpan right = actual_.bytes(first, count, right_scratch_);
    const ByteSpan wanted = are_floats_ ? rounded(left, count) : left;
    if ((are_floats_ || expected_.dtype == actual_.dtype) &&
        std::memcmp(wanted.data(), right.data(), right.size()) == 0) {
      return;
    }
    const Tally chunk = are_floats_ ? tally_floats(wanted, right, actual_.dtype.format, allowed_)
                                    : tally_others(left, right, count);
    total.unequal += chunk.unequal;
    total.beyond += chunk.beyond;
    total.non_finite += chunk.non_finite;
    total.most = std::max(total.most, chunk.most);
    for (Index i = 0; i < count && chunk.beyond > 0 && worst.has_room_for(chunk.most); ++i) {
      const double apart = distance(left, right, i);
      worst.offer(first + i, apart > allowed_ ? apart : 0);
    }
  }

  Tally total;
  WorstElements worst;

 private:
  [[nodiscard]] double distance(ByteSpan left, ByteSpan right, Index place) const {
    const long double a = decode_one(expected_.dtype, left, place);
    const long double b = decode_one(actual_.dtype, right, place);
    if (!are_floats_) {
      return std::isfinite(a - b) ? static_cast<double>(std::abs(a - b)) : infinity;
    }
    const Layout format = layout(actual_.dtype.format);
    return ulp_distance(format, round_to(format, static_cast<double>(a)), static_cast<double>(b));
  }

  [[nodiscard]] Tally tally_others(ByteSpan left, ByteSpan right, Index count) const {
    Tally tally;
    for (Index i = 0; i < count; ++i) {
      const double apart = distance(left, right, i);
      tally.unequal += apart > 0 ? 1 : 0;
      tally.most = std::max(tally.most, apart);
    }
    tally.beyond = tally.unequal;
    return tally;
  }

  /// In the actual dtype.
  ByteSpan rounded(ByteSpan expected, Index count) {
    if (expected_.dtype == actual_.dtype) {
      return expected;
    }
    rounded_.resize(static_cast<std::size_t>(count) * actual_.dtype.bytes);
    convert(expected_.dtype.format, expected, actual_.dtype.format, rounded_.data());
    return rounded_;
  }

  const StoredTensor& expected_;
  const StoredTensor& actual_;
  bool are_floats_;
  double allowed_;
  std::vector<std::byte> left_scratch_;
  std::vector<std::byte> right_scratch_;
  std::vector<std::byte> rounded_;
};

}  // namespace

long double value_at(const StoredTensor& tensor, Index flat) {
  std::vector<std::byte> scratch;
  return decode_one(tensor.dtype, tensor.bytes(flat, 1, scratch), 0);
}

bool are_close_in_place(const Tensor& expected, const Tensor& actual, std::optional<double> ulp) {
  constexpr Index width = 4096;
  const Index height =
      std::clamp<Index>(static_cast<Index>(actual.backend()->free_bytes() / 128) / width, 1, 8192);
  bool has_number = false;
  for (Index first = 0; first < actual.size();) {
    const Index cols = std::min(width, actual.size() - first);
    const Index rows = std::min(height, (actual.size() - first) / cols);
    const auto part_of = [&](const Tensor& tensor) {
      return tensor.reshaped({1, tensor.size()}).columns(first, rows * cols).reshaped(rows, cols);
    };
    const Array wanted = part_of(expected);
    const Array values = part_of(actual);
    const Array distances = distances_of(actual.format(), values, wanted, wanted);
    if (!(reduce_all(functions::Largest(), distances)[0] <= ulp.value_or(0))) {
      return false;
    }
    has_number = has_number || reduce_all(functions::CountUpTo{infinity}, values)[0] > 0;
    first += rows * cols;
  }
  return has_number && (ulp || expected.format() == actual.format());
}

TensorComparison compare_tensors(const StoredTensor& expected, const StoredTensor& actual,
                                 std::optional<double> ulp) {
  const Index size = actual.size();
  std::vector<std::pair<Tally, WorstElements>> parts(
      static_cast<std::size_t>((size + part_elements - 1) / part_elements));
  parallel_for(parts.size(), [&](std::size_t number) {
    Part part(expected, actual, ulp.value_or(0));
    const Index start = static_cast<Index>(number) * part_elements;
    for (Index first = start; first < std::min(start + part_elements, size);
         first += chunk_elements) {
      part.add(first, std::min(chunk_elements, size - first));
    }
    parts[number] = {part.total, part.worst};
  });

  TensorComparison result;
  result.elements = size;
  const auto is_float = [](const StoredTensor& each) {
    return each.dtype.kind == Dtype::Kind::floating;
  };
  result.dtypes_clash =
      ulp ? is_float(expected) != is_float(actual) : expected.dtype != actual.dtype;
  WorstElements worst;
  for (const auto& [tally, elements] : parts) {
    result.unequal += tally.unequal;
    result.mismatches += tally.beyond;
    result.non_finite += tally.non_finite;
    result.max_ulp = std::max(result.max_ulp, tally.most);
    worst.merge(elements);
  }
  result.worst = worst.list();
  for (WrongElement& element : result.worst) {
    element.index = Tensor(Format::fp32, actual.shape, nullptr).coordinates(element.flat);
    element.actual = static_cast<double>(value_at(actual, element.flat));
    element.expected = static_cast<double>(value_at(expected, element.flat));
    element.ulp = element.badness;
  }
  return result;
}

}  // namespace ulpgate
