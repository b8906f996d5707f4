#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "store/s3/session.hpp"
#include "store/source.hpp"

// What the headers of a reply to GET or HEAD say that an object's bytes must match.
namespace railyard::s3 {

/// The CRC that a server keeps of an object. If the object was uploaded in parts, it may be a
/// composite: the CRC of its parts' CRCs.
struct ServerCrc {
  CrcLayout layout;
  std::string value;  ///< In base64.
  std::uint64_t object_bytes = 0;

  /// Takes the arguments of Source::confirm_read().
  [[nodiscard]] bool matches(std::uint64_t range_bytes,
                             const std::vector<std::uint64_t>& crcs) const;
};

/// The CRC that `reply` offers, if any can be compared. For a composite, it sends `head`, a HEAD
/// request for the object, to learn the size of the first part.
std::optional<ServerCrc> server_crc(Session& session, const Request& head, const Reply& reply,
                                    std::uint64_t object_bytes);

/// Whether all parts have the size that server_crc() has assumed. Costs a request for each.
bool has_equal_parts(Session& session, const Request& head, const ServerCrc& crc);

/// An upload may carry its MD5 in this header, in base64, to show later that its ETag is one.
inline constexpr const char* md5_header_name = "x-amz-meta-railyard-md5";

/// Whether the ETag, without its quotes, is 32 hexadecimal digits.
bool looks_like_md5(std::string_view etag);

/// The 16 bytes of an ETag that looks like an MD5. Some servers make such ETags in other ways.
std::optional<std::string> possible_md5(const Reply& reply);

/// Whether another header gives the same digest, as the MD5 that the uploader or the server took.
bool confirms_md5(const Reply& reply, std::string_view digest);

/// The bytes for which an ETag's hexadecimal digits stand.
std::string etag_bytes(std::string_view etag);

}  // namespace railyard::s3
