#pragma once

#include <vector>

#include "io/context.hpp"
#include "store/s3/http.hpp"

namespace railyard::s3 {

/// A body in S3's "aws-chunked" encoding, with its CRC32C in a trailer. So a payload of any size is
/// read only once, as it is sent, through a window that stays in the CPU's cache.
class TrailerChecksumBody final : public Body {
 public:
  TrailerChecksumBody(Payload& payload, const Context& context);

  [[nodiscard]] std::uint64_t size() const override;
  std::size_t read(std::size_t slot, std::uint64_t offset, std::span<char> buffer) override;
  [[nodiscard]] std::size_t wanted_buffer_bytes() const override { return window_bytes_; }
  void add_headers(Fields& headers) const override;
  [[nodiscard]] std::string checksum() const override;

 private:
  [[nodiscard]] std::uint64_t length_of(std::uint64_t chunk) const;
  Piece load(std::uint64_t offset, std::span<char> room) override;

  Payload& payload_;
  std::vector<std::uint32_t> checksums_;
  std::uint64_t window_bytes_;
};

}  // namespace railyard::s3
