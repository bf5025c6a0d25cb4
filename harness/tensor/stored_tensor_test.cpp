#include "harness/tensor/stored_tensor.h"

#include <gmock/gmock.h>

#include <numeric>

#include "harness/base/error.h"

namespace ulpgate {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// Over the bytes 0 to 23.
StoredTensor view_of_counting(StoredTensor view, Index offset) {
  const auto bytes = std::make_shared<std::array<std::uint8_t, 24>>();
  std::iota(bytes->begin(), bytes->end(), 0);
  place(view, {{bytes, reinterpret_cast<std::byte*>(bytes->data())}, bytes->size()}, offset);
  return view;
}

std::vector<int> numbers(const StoredTensor& view, Index first, Index count) {
  std::vector<std::byte> scratch;
  std::vector<int> result;
  for (const std::byte byte : view.bytes(first, count, scratch)) {
    result.push_back(std::to_integer<int>(byte));
  }
  return result;
}

TEST(StoredTensors, EveryRangeOfAViewWithStridesOfEachSign) {
  const StoredTensor view = view_of_counting({integer_dtype(false, 1), {2, 2, 3}, {1, 0, -4}}, 9);
  const std::vector all = {9, 5, 1, 9, 5, 1, 10, 6, 2, 10, 6, 2};
  for (Index first = 0; first <= 12; ++first) {
    for (Index end = first; end <= 12; ++end) {
      EXPECT_THAT(numbers(view, first, end - first),
                  ElementsAreArray(all.begin() + first, all.begin() + end));
    }
  }
}

TEST(StoredTensors, AContiguousViewIsNotCopied) {
  const StoredTensor view = view_of_counting({dtype_of(Format::bf16), {2, 1, 3}, {3, 77, 1}}, 2);
  std::vector<std::byte> scratch;
  EXPECT_EQ(view.bytes(1, 4, scratch).data(), view.data.get() + 2);
}

TEST(StoredTensors, SwapsBytesBeforeItNegates) {
  StoredTensor view = view_of_counting({dtype_of(Format::fp16), {1}, {}, {}, true, true}, 1);
  EXPECT_THAT(numbers(view, 0, 1), ElementsAre(3, 0x82));
  view.dtype = integer_dtype(true, 2);
  EXPECT_THAT(numbers(view, 0, 1), ElementsAre(0xfd, 0xfd));  // -0x0203
}

TEST(StoredTensors, AViewMustStayInItsStorage) {
  const auto placing = [](const Shape& shape, const Shape& strides, Index offset) {
    return [=] { view_of_counting({dtype_of(Format::fp32), shape, strides}, offset); };
  };
  EXPECT_NO_THROW(placing({2, 3}, {3, 1}, 0)());
  EXPECT_NO_THROW(placing({0, 3}, {3, 1}, 99)());
  const auto overruns = ThrowsMessage<Error>(HasSubstr("overruns its storage"));
  EXPECT_THAT(placing({2, 3}, {3, 1}, 1), overruns);
  EXPECT_THAT(placing({2, 3}, {}, 1), overruns);
  EXPECT_THAT(placing({3}, {-1}, 1), overruns);
  EXPECT_THAT(placing({}, {}, -1), overruns);
  EXPECT_THAT(placing({5}, {Index{1} << 62U}, 0), overruns);
  EXPECT_THAT(placing({Index{1} << 50U}, {0}, 0), ThrowsMessage<Error>(HasSubstr("too large")));
  EXPECT_THAT(placing({Index{1} << 62U}, {0}, 0), ThrowsMessage<Error>(HasSubstr("overflows")));
}

}  // namespace
}  // namespace ulpgate
