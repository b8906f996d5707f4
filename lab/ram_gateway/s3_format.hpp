#pragma once

#include <ctime>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace lab {

/// A refusal. The message is S3's code for it, such as "NoSuchKey".
struct S3Error : std::runtime_error {
  S3Error(int http_status, const char* code) : std::runtime_error(code), status(http_status) {}
  int status;
};

struct ByteRange {
  size_t begin = 0;
  size_t end = 0;
};

/// The bytes that a Range header selects from an object of that size. Throws S3Error if none.
ByteRange parse_range(const std::string& header, size_t size);

std::string xml_element(std::string_view name, std::string_view children);
/// An element that holds text, which is escaped.
std::string xml_text(std::string_view name, std::string_view text);
/// The text of `field` in each `row` below the document's root. Throws S3Error if it is not XML.
std::vector<std::string> xml_column(std::string_view document, const char* row, const char* field);

std::string http_date(std::time_t time);
std::string iso_date(std::time_t time);
/// As in the header x-amz-checksum-crc32c.
std::string crc32c_base64(std::string_view bytes);

}  // namespace lab
