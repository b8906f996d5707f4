#include "store/s3/write_tests.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "base/checksum.hpp"
#include "io/parallel.hpp"
#include "store/memory_payload.hpp"
#include "store/s3/trailer_checksum_body.hpp"

namespace railyard::s3 {
namespace {

constexpr std::size_t racers = 8;
// A racer's thread may never start, so the others wait only this long for it.
constexpr Duration max_wait_for_racers = 100ms;

/// The scratch bytes, with whatever checksum is claimed for them.
class FixedChecksumPayload final : public MemoryPayload {
 public:
  explicit FixedChecksumPayload(std::uint32_t checksum)
      : MemoryPayload(scratch_bytes), checksum_(checksum) {}
  [[nodiscard]] std::optional<std::uint32_t> last_checksum() const override { return checksum_; }

 private:
  std::uint32_t checksum_;
};

}  // namespace

Reply WriteTests::write(Request put, Integrity integrity) const {
  MemoryPayload payload(scratch_bytes);
  HeaderChecksumBody body(payload, integrity, session_.context());
  put.body = &body;
  return send_(put);
}

bool WriteTests::has_one_winner(const std::vector<std::size_t>& paths) const {
  std::array<Reply, racers> replies;
  std::mutex mutex;
  std::condition_variable arrived;
  std::size_t ready = 0;
  const auto deadline = std::chrono::steady_clock::now() + max_wait_for_racers;
  parallel_for(racers, racers, [&](std::size_t racer) {
    Request put = put_;
    put.headers["if-none-match"] = "*";
    put.needs_new_connection = true;
    if (!paths.empty()) put.options.path = paths[racer % paths.size()];
    std::unique_lock lock(mutex);
    if (++ready == racers) arrived.notify_all();
    arrived.wait_until(lock, deadline, [&] { return ready == racers; });
    lock.unlock();
    replies[racer] = write(std::move(put), Integrity::md5);
  });
  for (const Reply& reply : replies) {
    if (reply.status == 501 || reply.code == "NotImplemented" || reply.code == "InvalidArgument" ||
        reply.code == "InvalidRequest")
      return false;
    if (!reply.is_ok() && reply.status != 412)
      session_.fail_with({.verb = "write in", .key = std::string(parent_of(put_.key))}, reply);
  }
  // There is none if the winner's request was sent twice, and lost to itself.
  return std::ranges::count_if(replies, &Reply::is_ok) <= 1;
}

bool WriteTests::refuses_wrong_checksum(Integrity integrity) const {
  Request put = put_;
  if (integrity == Integrity::crc32c) {
    put.headers[crc32c_header_name] = crc32c_header(~crc32c(scratch_bytes));
  } else {
    put.headers["content-md5"] = to_base64(md5(""));
  }
  put.expects_bad_digest = true;
  // A server that refuses the header altogether says so by another code.
  const Reply reply = write(std::move(put), integrity);
  return reply.code == "BadDigest" || reply.code == "XAmzContentChecksumMismatch";
}

Capabilities WriteTests::capabilities() const {
  if (!refuses_wrong_checksum(Integrity::crc32c)) return {};
  // A server that does not know the encoding would store its framing as data, and take any trailer.
  const std::uint32_t checksum = crc32c(scratch_bytes);
  bool takes_right = false;
  bool takes_wrong = false;
  parallel_for(2, 2, [&](std::size_t index) {
    (index == 0 ? takes_wrong : takes_right) = takes_trailer(index == 0 ? ~checksum : checksum);
  });
  return {.checks_crc32c = true, .checks_trailers = takes_right && !takes_wrong};
}

bool WriteTests::takes_trailer(std::uint32_t checksum) const {
  FixedChecksumPayload payload(checksum);
  TrailerChecksumBody body(payload, session_.context());
  Request put = put_;
  put.body = &body;
  put.expects_bad_digest = true;
  put.expects_internal_error = true;
  return send_(put).is_ok();
}

}  // namespace railyard::s3
