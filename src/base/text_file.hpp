#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace railyard {

struct TextLine {
  std::size_t number = 0;  ///< From 1.
  std::size_t indent = 0;
  std::string text;  ///< Trimmed, and never empty.
};

/// Reads a UTF-8 file that a person wrote, with LF or CRLF line ends and perhaps a byte order mark.
/// Leaves out blank lines and those that start with '#'. Refuses UTF-16, and files over 16 MiB.
/// No message quotes the file.
std::vector<TextLine> read_text_lines(const std::string& path);

}  // namespace railyard
