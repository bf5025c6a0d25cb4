#include "reference/cases/sequences.h"

#include <algorithm>
#include <numeric>

namespace ulpgate {
namespace {

Index total_of_first(const Lengths& lengths, Index count) {
  const Index rounds = count / std::ssize(lengths);
  const auto end = lengths.begin() + count % std::ssize(lengths);
  return rounds * total_of(lengths) + std::reduce(lengths.begin(), end);
}

Index cached_length(const Lengths& lengths, Index sequence, const Sizes& sizes) {
  const Index longest = std::ranges::max(lengths);
  const Index own = lengths[static_cast<std::size_t>(sequence) % lengths.size()];
  return (own * sizes.at("max_pages") * sizes.at("page_size") + longest - 1) / longest;
}

}  // namespace

Index total_of(const Lengths& lengths) {
  return std::reduce(lengths.begin(), lengths.end());
}

Filler offsets(Lengths lengths, std::string dimension, std::string sequences) {
  return [lengths = std::move(lengths), dimension = std::move(dimension),
          sequences = std::move(sequences)](const Draw& d) {
    const Index count = d.sizes->at(sequences);
    const Index before = d.col + (d.cols > count ? 0 : 1);
    const Index size = d.sizes->at(dimension);
    const Index whole = std::max<Index>(total_of_first(lengths, count), 1);
    const Index end = before == count ? size : total_of_first(lengths, before) * size / whole;
    return static_cast<double>(end);
  };
}

Filler cached_lengths(Lengths lengths) {
  return [lengths = std::move(lengths)](const Draw& d) {
    return static_cast<double>(cached_length(lengths, d.col, *d.sizes));
  };
}

Filler cached_offsets(Lengths lengths) {
  return [lengths = std::move(lengths)](const Draw& d) {
    Lengths own;
    for (Index sequence = 0; sequence < std::ssize(lengths); ++sequence) {
      own.push_back(cached_length(lengths, sequence, *d.sizes));
    }
    return static_cast<double>(total_of_first(own, d.col));
  };
}

Filler page_table(Lengths lengths, bool shares_prefix) {
  return [lengths = std::move(lengths), shares_prefix](const Draw& d) {
    constexpr Index prime = 1'000'003;
    const Index usable = d.sizes->at("pages") - 1;
    if (usable == 0 ||
        d.col * d.sizes->at("page_size") >= cached_length(lengths, d.row, *d.sizes)) {
      return 0.0;
    }
    const Index owner = shares_prefix && 2 * d.col < d.cols ? 0 : d.row;
    return static_cast<double>(usable - (owner * d.cols + d.col) * prime % usable);
  };
}

}  // namespace ulpgate
