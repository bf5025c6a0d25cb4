#include "harness/tensor/convert.h"

#include <gtest/gtest.h>

#include <cstring>
#include <vector>

#include "reference/numbers/random.h"

namespace ulpgate {
namespace {

/// Every value of a narrow format. Of a wide one, those at and beside every tie of the narrow ones.
std::vector<std::uint64_t> words_of(Format format) {
  const auto bits = static_cast<unsigned>(layout(format).bits);
  std::vector<std::uint64_t> words;
  for (std::uint64_t high = 0; high < std::uint64_t{1} << (bits > 16 ? 20 : bits); ++high) {
    const std::uint64_t word = bits > 16 ? high << (bits - 20) : high;
    words.push_back(word);
    if (bits > 16) {
      words.push_back(random_bits(0, high) % 2 == 0 ? word + 1
                                                    : (word - 1) & (~0ULL >> (64 - bits)));
    }
  }
  return words;
}

TEST(Convert, GivesWhatDecodingAndEncodingGive) {
  for (const Format from : all_formats) {
    const std::vector<std::uint64_t> words = words_of(from);
    std::vector<std::byte> source(words.size() * bytes_of(from));
    for (std::size_t i = 0; i < words.size(); ++i) {
      std::memcpy(&source[i * bytes_of(from)], &words[i], bytes_of(from));
    }
    for (const Format to : all_formats) {
      std::vector<std::byte> target(words.size() * bytes_of(to));
      convert(from, source, to, target.data());
      for (std::size_t i = 0; i < words.size(); ++i) {
        std::uint64_t found = 0;
        std::memcpy(&found, &target[i * bytes_of(to)], bytes_of(to));
        ASSERT_EQ(found, from == to && from != Format::fp64
                             ? words[i]
                             : encode(layout(to), decode(layout(from), words[i])))
            << name_of(from) << " " << words[i] << " to " << name_of(to);
      }
    }
  }
}

}  // namespace
}  // namespace ulpgate
