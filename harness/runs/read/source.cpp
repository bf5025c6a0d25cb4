#include "harness/runs/read/source.h"

#include <fmt/format.h>
#include <zlib.h>

#include <boost/locale/encoding_utf.hpp>
#include <utility>

#include "harness/base/error.h"

namespace ulpgate::runs {
namespace {

constexpr unsigned chunk_bytes = 1U << 18U;
constexpr auto npos = std::string_view::npos;

/// Without CSI and OSC sequences, and without the NULs that a file server leaves after a crash.
std::string_view without_escapes(std::string_view line, std::string& clean) {
  line.remove_prefix(std::min(line.find_first_not_of('\0'), line.size()));
  std::size_t escape = line.find('\x1b');
  if (escape == npos) {
    return line;
  }
  clean.clear();
  for (; escape != npos; escape = line.find('\x1b')) {
    clean += line.substr(0, escape);
    line.remove_prefix(escape + 1);
    std::size_t end = 0;
    if (line.starts_with('[')) {
      for (end = 1; end < line.size() && line[end] < '@'; ++end) {
      }
    } else if (line.starts_with(']')) {
      end = std::min(line.find_first_of("\a\\"), line.size());
    }
    line.remove_prefix(std::min(end + 1, line.size()));
  }
  return clean += line;
}

}  // namespace

Source::Source(const Path& path) : file_(gzopen(path.c_str(), "rbe"), gzclose) {
  if (!file_) {
    throw system_error("cannot be opened");
  }
  const std::string_view head = peek(3);
  if (!head.empty() && std::filesystem::is_character_file(path)) {
    throw Error("it is a device, which may have no end, and not a file or a pipe");
  }
  if (head.starts_with("\xef\xbb\xbf")) {
    consume(3);
  } else if (head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff")) {
    convert_from_utf16();
  }
}

void Source::convert_from_utf16() {
  constexpr std::size_t max_bytes = std::size_t{1} << 30U;
  const std::string_view bytes = peek(max_bytes);
  if (bytes.size() >= max_bytes) {
    throw Error("it is UTF-16, and larger than the limit of 1 GiB. Convert it to UTF-8.");
  }
  const std::size_t high = bytes.starts_with('\xfe') ? 0 : 1;
  std::u16string units;
  for (std::size_t at = 2; at + 1 < bytes.size(); at += 2) {
    units += static_cast<char16_t>(static_cast<unsigned char>(bytes[at + high]) << 8U |
                                   static_cast<unsigned char>(bytes[at + 1 - high]));
  }
  buffer_ = boost::locale::conv::utf_to_utf<char>(units);
}

bool Source::read_more() {
  buffer_.erase(0, std::exchange(start_, 0));
  const std::size_t held = buffer_.size();
  buffer_.resize(held + chunk_bytes);
  const int count = gzread(file_.get(), buffer_.data() + held, chunk_bytes);
  buffer_.resize(held + static_cast<std::size_t>(std::max(count, 0)));
  int code = Z_OK;
  gzerror(file_.get(), &code);
  if (code == Z_ERRNO) {
    throw system_error("cannot be read");
  }
  if (code != Z_OK && code != Z_BUF_ERROR) {
    throw Error("its gzip data is damaged");
  }
  is_cut_ = is_cut_ || code == Z_BUF_ERROR;
  return count > 0;
}

std::string_view Source::peek(std::size_t count) {
  while (buffer_.size() - start_ < count && read_more()) {
  }
  return std::string_view(buffer_).substr(start_);
}

void Source::for_each_line(const std::function<void(std::string_view, std::int64_t, bool)>& visit) {
  std::string clean;
  std::int64_t number = 1;
  const auto deliver = [&](std::string_view line, bool is_ended) {
    if (line.size() > longest_line) {
      throw Error(fmt::format("line {} is longer than the limit of 1 MiB", number));
    }
    line = without_escapes(line, clean);
    if (!line.empty()) {
      visit(line, number, is_ended);
    }
  };
  for (bool more = true; more;) {
    std::string_view rest = peek(0);
    // Most logs have no carriage return, so each is looked for only once.
    std::size_t to_return = rest.find('\r');
    std::size_t to_feed = rest.find('\n');
    for (std::size_t at = 0, end = 0; (end = std::min(to_return, to_feed)) != npos; at = end + 1) {
      deliver(rest.substr(at, end - at), true);
      consume(end + 1 - at);
      number += end == to_feed ? 1 : 0;
      (end == to_feed ? to_feed : to_return) = rest.find(rest[end], end + 1);
    }
    rest = peek(0);
    consume(std::min(rest.find_first_not_of('\0'), rest.size()));
    more = peek(0).size() <= longest_line && read_more();
  }
  deliver(peek(0), false);
}

}  // namespace ulpgate::runs
