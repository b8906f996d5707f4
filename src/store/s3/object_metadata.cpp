#include "store/s3/object_metadata.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "base/units.hpp"

namespace railyard::s3 {
namespace {

constexpr std::string_view user_prefix = "x-amz-meta-";
constexpr std::string_view own_prefix = "x-amz-meta-railyard-";
constexpr std::size_t max_user_metadata_bytes = 2 * kib;
constexpr std::array<std::string_view, 6> content_headers{"cache-control",    "content-disposition",
                                                          "content-encoding", "content-language",
                                                          "content-type",     "expires"};

bool is_metadata(std::string_view name) {
  return std::ranges::count(content_headers, name) > 0 ||
         (name.starts_with(user_prefix) && !name.starts_with(own_prefix));
}

// aws-chunked describes how an upload was sent, but some servers store it.
std::string stored_encodings(std::string_view header) {
  if (header.find("aws-chunked") == std::string_view::npos) return std::string(header);
  std::vector<std::string> encodings;
  for (const std::string_view encoding : split(header, ',')) {
    if (trim(encoding) != "aws-chunked") encodings.emplace_back(trim(encoding));
  }
  return join(encodings, ",");
}

}  // namespace

ObjectMetadata metadata_in(const Fields& headers, std::string_view url, const Notify& notify) {
  ObjectMetadata metadata;
  for (const auto& [name, value] : headers) {
    if (!is_metadata(name)) continue;
    if (!is_printable(name) || !is_printable(value)) {
      notify(printable(fmt::format("left out the header {} of {}: it is not text", name, url)));
    } else if (name != "content-encoding") {
      metadata.emplace(name, value);
    } else if (std::string encodings = stored_encodings(value); !encodings.empty()) {
      metadata.emplace(name, std::move(encodings));
    }
  }
  return metadata;
}

void add_own_metadata(Fields& headers, std::string_view name, std::string_view value) {
  std::size_t bytes = name.size() + value.size();
  for (const auto& [other, text] : headers) {
    if (other.starts_with(user_prefix)) bytes += other.size() + text.size();
  }
  if (bytes <= max_user_metadata_bytes) headers.emplace(name, value);
}

}  // namespace railyard::s3
