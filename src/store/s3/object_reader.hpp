#pragma once

#include <string>
#include <vector>

#include "store/s3/session.hpp"
#include "store/small_reads.hpp"

namespace railyard::s3 {

/// Reads ranges of one revision of an object. A plain object, which is one with an expected ETag,
/// is also checked against the server's CRC32C or MD5 when it is read in one piece.
class ObjectReader final : public Reader {
 public:
  ObjectReader(Session& session, std::string key, Fingerprint expected)
      : session_(session), key_(std::move(key)), expected_(std::move(expected)) {}

  void read(std::uint64_t offset, std::span<char> buffer) override;
  void stream(std::uint64_t offset, std::uint64_t length, std::span<char> window,
              const WindowSink& sink) override;

  /// Implements SmallReads::read_if_placed(), for a reader with no expected fingerprint yet.
  std::optional<Fingerprint> read_if_placed(std::uint64_t likely_bytes,
                                            const SmallReads::Placer& place);

  /// Implements Store::confirm_read().
  void confirm(std::uint64_t part_bytes, const std::vector<std::uint32_t>& checksums);

 private:
  [[nodiscard]] Request request(std::string_view method) const;
  Reply fetch(Download download);
  std::vector<std::uint32_t> read_checksums(std::uint64_t part_bytes);
  /// True too if the server offers nothing to compare with.
  bool agrees_with_server(std::uint64_t part_bytes, const std::vector<std::uint32_t>& checksums);
  [[noreturn]] void fail_checksum() const;

  Session& session_;
  std::string key_;
  Fingerprint expected_;
};

}  // namespace railyard::s3
