#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "store/s3/session.hpp"

namespace railyard::s3 {

inline constexpr std::string_view scratch_bytes = "railyard";

/// Finds out what a server checks, by writing one scratch object in ways that it should refuse. The
/// probe before a first write and `net check` both use it, and remove the object themselves.
class WriteTests {
 public:
  /// Must be thread-safe.
  using Send = std::function<Reply(const Request&)>;

  /// `put` names the object, and the endpoints or the path to use.
  WriteTests(Session& session, Request put, Send send)
      : session_(session), put_(std::move(put)), send_(std::move(send)) {}

  /// Races eight PUTs with If-None-Match for the object, which must not exist, and returns whether
  /// at most one succeeded. Some servers look for the key and write it in two steps, which a PUT
  /// over an existing object does not reveal. Any `paths` are dealt out among the racers.
  [[nodiscard]] bool has_one_winner(const std::vector<std::size_t>& paths = {}) const;
  [[nodiscard]] bool refuses_wrong_checksum(Integrity integrity) const;
  [[nodiscard]] Capabilities capabilities() const;

 private:
  [[nodiscard]] Reply write(Request put, Integrity integrity) const;
  [[nodiscard]] bool takes_trailer(std::uint32_t checksum) const;

  Session& session_;
  Request put_;
  Send send_;
};

/// The checksum that a file's bytes get on a server with these capabilities.
inline Integrity best_integrity(Capabilities capabilities) {
  return capabilities.checks_crc32c ? Integrity::crc32c : Integrity::md5;
}

}  // namespace railyard::s3
