#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/crc.hpp"

namespace railyard {

/// Identifies one revision of an object, so that a change to the object is detected.
struct Fingerprint {
  std::uint64_t size = 0;
  std::string tag;  ///< An ETag, or a file's times. In an expected fingerprint, empty matches any.

  bool operator==(const Fingerprint&) const = default;
  static void fields(auto& self, auto& codec) { codec(self.size, self.tag); }
};

/// An object's content type, encoding, user metadata and the like, by the names of their headers.
using ObjectMetadata = std::map<std::string, std::string, std::less<>>;

/// How a store has checksummed an object: each `part_bytes` of it with one CRC.
struct CrcLayout {
  Crc kind = Crc::crc32c;
  std::uint64_t part_bytes = 0;
};

/// Takes a stream's bytes, one window at a time, each with its offset in the stream. It may get a
/// window twice. It runs inside a request, so it must not wait for a buffer or another request.
using WindowSink = std::function<void(std::uint64_t offset, std::string_view bytes)>;

/// Reads one revision of one object, from one thread at a time. Throws ErrorKind::not_found if the
/// object is missing, and ErrorKind::source_changed if its fingerprint is not the expected one.
class Reader {
 public:
  virtual ~Reader() = default;

  /// Fills the whole buffer. After an exception the buffer holds nothing of use.
  virtual void read(std::uint64_t offset, std::span<char> buffer) = 0;
  /// Passes a range through `window` to `sink`. A remote store needs only one request for it.
  virtual void stream(std::uint64_t offset, std::uint64_t length, std::span<char> window,
                      const WindowSink& sink);
  virtual bool is_hole(std::uint64_t /*offset*/, std::uint64_t /*length*/) { return false; }

  /// Call before the first read. True if a write may leave the fingerprint unchanged, as a write
  /// through mmap can, so that only reading the bytes again would detect it.
  virtual bool may_change_unseen() { return false; }
  /// Costs no request once the whole object has been read in one piece.
  virtual ObjectMetadata metadata() { return {}; }
};

struct StoreTraits {
  /// The store holds folders, links and modes, and is read without requests over the rails.
  bool file_system = false;
  /// How many concurrent calls keep the store busy.
  std::size_t concurrency = 1;
  std::uint64_t max_file_bytes = ~0ULL;
};

/// Whatever a transfer reads ranges of bytes from: a store, the caller's memory, or files that are
/// rebuilt from parity. Calls block and are thread-safe.
class Source {
 public:
  virtual ~Source() = default;

  [[nodiscard]] virtual StoreTraits traits() const = 0;
  /// The key's absolute path or s3:// URL.
  [[nodiscard]] virtual std::string url(std::string_view key) const = 0;
  /// Whether a read costs a request, so that reads should be few and large.
  [[nodiscard]] virtual bool is_remote() const { return !traits().file_system; }

  virtual std::unique_ptr<Reader> open(std::string_view key, const Fingerprint& expected) = 0;
  /// Nothing if the store has no CRC of the object that confirm_read() could compare.
  virtual std::optional<CrcLayout> crc_layout(std::string_view /*key*/,
                                              const Fingerprint& /*expected*/) {
    return std::nullopt;
  }
  /// For an object that was read in ranges of `range_bytes`: compares the RangeCrcs of those, in
  /// order, with the store's own CRC. Throws GarbledRead or ErrorKind::damaged if they differ.
  virtual void confirm_read(std::string_view /*key*/, const Fingerprint& /*expected*/,
                            std::uint64_t /*range_bytes*/,
                            const std::vector<std::uint64_t>& /*crcs*/) {}

  /// False for a target that is known to be lost.
  virtual bool is_enabled() { return true; }
  /// Set after a timeout by readers that have other targets to read from. They then try this store
  /// last.
  std::atomic<bool> has_timed_out = false;

  /// How many large reads, or large writes, the paths to the store take at once just now. More
  /// would only queue. Nothing if the store has no such limit.
  virtual std::optional<std::size_t> request_window(bool /*to_write*/) { return std::nullopt; }
};

}  // namespace railyard
