#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/lru_cache.hpp"
#include "store/s3/server_checksum.hpp"
#include "store/s3/session.hpp"
#include "store/small_reads.hpp"

namespace railyard::s3 {

/// What HEAD has said of recently read objects, so that all parts of one share a request.
/// Thread-safe.
class HeadCache {
 public:
  struct Head {
    Reply reply;
    std::optional<ServerCrc> crc;
  };

  /// Sends `request`, which names one revision by If-Match, unless its reply is known.
  Head get(Session& session, const Request& request, const Fingerprint& expected);

 private:
  struct Slot {
    std::mutex mutex;
    std::optional<Head> head;
  };

  std::mutex mutex_;
  LruCache<std::pair<std::string, Fingerprint>, Slot, 256> slots_;
};

/// Reads ranges of one revision of an object. A plain object, which is one with an expected ETag,
/// is also checked against the server's CRC or MD5 when it is read in one piece.
class ObjectReader final : public Reader {
 public:
  ObjectReader(Session& session, HeadCache& heads, std::string key, Fingerprint expected)
      : session_(session), heads_(heads), key_(std::move(key)), expected_(std::move(expected)) {}

  void read(std::uint64_t offset, std::span<char> buffer) override;
  void stream(std::uint64_t offset, std::uint64_t length, std::span<char> window,
              const WindowSink& sink) override;
  ObjectMetadata metadata() override;

  /// Implements SmallReads::read_if_placed(), for a reader with no expected fingerprint yet.
  std::optional<Fingerprint> read_if_placed(std::uint64_t likely_bytes,
                                            const SmallReads::Placer& place);

  /// These implement Source::crc_layout() and Source::confirm_read().
  std::optional<CrcLayout> crc_layout();
  void confirm(std::uint64_t range_bytes, const std::vector<std::uint64_t>& crcs);

 private:
  [[nodiscard]] Request request(std::string_view method) const;
  [[nodiscard]] Request head_request() const;
  Reply fetch(Download download);
  /// Checks a buffer that `reply` has filled with the whole object, and reads it again if need be.
  void check_whole(const Reply& reply, std::span<char> buffer);
  void check_by_crc(const ServerCrc& crc, std::span<char> buffer);
  void check_by_etag(const Reply& reply, std::span<char> buffer);
  std::vector<std::uint64_t> read_crcs(CrcLayout layout);
  [[noreturn]] void fail_checksum() const;

  Session& session_;
  HeadCache& heads_;
  std::string key_;
  Fingerprint expected_;
  std::optional<Fields> headers_;  ///< Of a reply that had the whole object.
};

}  // namespace railyard::s3
