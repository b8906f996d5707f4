#include "base/text_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace railyard {
namespace {

constexpr std::uint64_t max_text_file_bytes = 16 * mib;
constexpr std::ptrdiff_t max_lines = 1'000'000;

// Reads in sequence, because the file may be a pipe.
std::string read_whole(const std::string& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) fail_errno(errno, "read", path);
  std::string content;
  std::array<char, 4 * kib> buffer{};
  while (content.size() <= max_text_file_bytes) {
    const ssize_t count = ::read(file.get(), buffer.data(), buffer.size());
    if (count == 0) return content;
    if (count < 0 && errno != EINTR) fail_errno(errno, "read", path);
    if (count > 0) content.append(buffer.data(), count);
  }
  fail(ErrorKind::invalid, "{} is over {}, too large for settings; check the path", path,
       format_size(max_text_file_bytes));
}

}  // namespace

std::vector<TextLine> read_text_lines(const std::string& path) {
  std::string content = read_whole(path);
  if (content.find('\0') != std::string::npos) {
    fail(ErrorKind::invalid, "{} is UTF-16, or is not text; save it as UTF-8", path);
  }

  if (content.find('\n') == std::string::npos) std::ranges::replace(content, '\r', '\n');
  if (std::ranges::count(content, '\n') > max_lines) {
    fail(ErrorKind::invalid, "{} has over {} lines, too many for settings; check the path", path,
         max_lines);
  }

  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  std::vector<TextLine> lines;
  std::size_t number = 0;
  for (std::string_view line : split(content, '\n')) {
    ++number;
    // Concatenated files can have a byte order mark in the middle.
    if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
    const std::string_view text = trim(line);
    if (text.empty() || text.starts_with('#')) continue;
    lines.push_back({number, line.find(text.front()), std::string(text)});
  }
  return lines;
}

}  // namespace railyard
