#include "harness/tensor/formats/npy_header.h"

#include <fmt/format.h>

#include <charconv>
#include <set>
#include <utility>

#include "harness/base/text.h"
#include "harness/tensor/formats/bytes.h"

namespace ulpgate {
namespace {

constexpr std::size_t longest_header = 1U << 20U;

/// The Python dict literal that heads an array.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  ArrayHeader parse() {
    ArrayHeader header;
    std::set<std::string_view> keys;
    expect(accept("{"));
    while (!accept("}")) {
      const std::string_view key = quoted();
      expect(keys.insert(key).second && accept(":"));
      if (key == "descr") {
        header.descr = accept("[") ? skip_fields() : quoted();
      } else if (key == "fortran_order") {
        header.is_fortran = accept("True");
        expect(header.is_fortran || accept("False"));
      } else {
        expect(key == "shape");
        header.shape = sizes();
      }
      expect(accept(",") || rest_.starts_with('}'));
    }
    expect(keys.size() == 3 && stripped(rest_).empty());
    return header;
  }

 private:
  static void expect(bool is_as_expected) {
    if (!is_as_expected) {
      throw Error("has a header that is not a dict of descr, fortran_order and shape");
    }
  }

  bool accept(std::string_view word) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size()));
    const bool is_there = rest_.starts_with(word);
    rest_.remove_prefix(is_there ? word.size() : 0);
    return is_there;
  }

  std::string_view quoted() {
    const char quote = accept("'") ? '\'' : '"';
    expect(quote == '\'' || accept("\""));
    std::size_t end = 0;
    while (end < rest_.size() && rest_[end] != quote) {
      end += rest_[end] == '\\' ? 2 : 1;
    }
    expect(end < rest_.size());
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  std::string_view skip_fields() {
    for (int depth = 1; depth > 0;) {
      if (accept("[")) {
        ++depth;
      } else if (accept("]")) {
        --depth;
      } else if (rest_.starts_with('\'') || rest_.starts_with('"')) {
        quoted();
      } else {
        expect(!rest_.empty());
        rest_.remove_prefix(1);
      }
    }
    return "a structured array";
  }

  Shape sizes() {
    Shape shape;
    expect(accept("("));
    while (!accept(")")) {
      Index size = 0;
      const auto [end, code] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (code == std::errc::result_out_of_range) {
        throw Error("has a shape that overflows");
      }
      expect(code == std::errc());
      rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
      shape.push_back(size);
      accept("L");  // Python 2's long
      expect(accept(",") || rest_.starts_with(')'));
    }
    return shape;
  }

  std::string_view rest_;
};

}  // namespace

NpyExtent find_npy_header(std::string_view start) {
  Cursor cursor{start, "has a header that"};
  cursor.take(npy_magic.size());
  const std::uint64_t major = cursor.number(1);
  const std::uint64_t minor = cursor.number(1);
  if (major < 1 || major > 3 || minor != 0) {
    throw Error(fmt::format("is in .npy version {}.{}, and 1.0 to 3.0 are known", major, minor));
  }
  const std::uint64_t length = cursor.number(major == 1 ? 2 : 4);
  if (length > longest_header) {
    throw Error(fmt::format("has a header that claims {} bytes: it is damaged", length));
  }
  const std::size_t offset = start.size() - cursor.rest.size();
  return {offset, offset + length};
}

ArrayHeader parse_npy_header(std::string_view start, const NpyExtent& extent) {
  Cursor cursor{start, "has a header that"};
  return HeaderParser(cursor.take(extent.end).substr(extent.start)).parse();
}

}  // namespace ulpgate
