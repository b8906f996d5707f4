#pragma once

#include <cstdint>
#include <string>

#include "io/context.hpp"
#include "store/s3/http.hpp"

namespace railyard::s3 {

/// The checksum that the server is asked to compare a body with.
enum class Integrity : std::uint8_t { md5, crc32c };

/// A body with its checksum, which goes in a header and so must be known before the first byte is
/// sent. A payload is read once if it can be held whole: a remote one within its share of the
/// memory budget, a local one while memory is spare. Otherwise it is read twice, through a window.
class HeaderChecksumBody final : public Body {
 public:
  HeaderChecksumBody(Payload& payload, Integrity integrity, const Context& context);

  [[nodiscard]] std::uint64_t size() const override { return payload_.size(); }
  void add_headers(Fields& headers) const override;
  [[nodiscard]] std::string checksum() const override { return checksum_; }

 private:
  Piece load(std::uint64_t offset, std::span<char> room) override;

  Payload& payload_;
  Integrity integrity_;
  std::string checksum_;
};

inline constexpr const char* crc32c_header_name = "x-amz-checksum-crc32c";
std::string crc32c_header(std::uint32_t checksum);

/// The cheapest body for a payload. `trailers` says that the server checks them.
std::unique_ptr<Body> body_for(Payload& payload, Integrity integrity, bool trailers,
                               const Context& context);

}  // namespace railyard::s3
