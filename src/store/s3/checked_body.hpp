#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "base/context.hpp"
#include "store/s3/http.hpp"

namespace railyard::s3 {

/// The checksum that the server is asked to compare a body with.
enum class Integrity : std::uint8_t { md5, crc32c };

/// A body with its checksum, which goes in a header and so must be known before the first byte is
/// sent. A payload that fits its share of the memory budget is read once. A larger one is read
/// twice, through a window for each slot.
class CheckedBody final : public Body {
 public:
  CheckedBody(Payload& payload, Integrity integrity, const Context& context);

  [[nodiscard]] std::uint64_t size() const override { return payload_.size(); }
  std::string_view view(std::size_t slot, std::uint64_t offset) override;

  [[nodiscard]] std::string_view header_name() const;
  /// In base64.
  [[nodiscard]] const std::string& checksum() const { return checksum_; }

 private:
  struct Window {
    std::span<char> memory;
    std::uint64_t offset = 0;
    std::string_view loaded;
  };

  Payload& payload_;
  Integrity integrity_;
  Buffer buffer_;
  std::array<Window, Errand::slots> windows_;
  std::string checksum_;
};

std::string crc32c_header(std::uint32_t checksum);

}  // namespace railyard::s3
