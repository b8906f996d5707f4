#include "store/s3/path_benchmark.hpp"

#include <algorithm>
#include <cstring>
#include <random>

#include "net/receiving_nic.hpp"
#include "store/s3/scratch.hpp"

namespace railyard::s3 {
namespace {

constexpr int latency_samples = 3;
constexpr std::uint64_t min_sample_bytes = 256 * kib;
constexpr std::uint64_t max_sample_bytes = 16 * mib;
constexpr std::uint64_t growth = 4;

/// Bytes that nothing on the way can compress.
class RandomPayload final : public Payload {
 public:
  explicit RandomPayload(std::uint64_t size) : size_(size) {}

  [[nodiscard]] std::uint64_t size() const override { return size_; }
  [[nodiscard]] std::uint64_t window_bytes() const override { return mib; }
  bool is_hole() override { return false; }
  void read(std::uint64_t offset, std::span<char> buffer) override {
    std::mt19937_64 generator(offset);
    for (std::size_t at = 0; at < buffer.size(); at += sizeof(std::uint64_t)) {
      const std::uint64_t word = generator();
      std::memcpy(&buffer[at], &word, std::min(sizeof word, buffer.size() - at));
    }
  }

 private:
  std::uint64_t size_;
};

Duration time_of(const Session& session, const auto& step) {
  const Instant started = session.now();
  step();
  return session.now() - started;
}

Duration upload(Session& session, Scratch& scratch, std::uint64_t bytes) {
  RandomPayload payload(bytes);
  HeaderChecksumBody body(payload, Integrity::md5, session.context());
  return time_of(session, [&] {
    const Reply reply = scratch.write(body);
    if (!reply.is_ok()) session.fail_with(scratch.request("PUT"), reply);
  });
}

Duration download(Session& session, const Scratch& scratch, std::uint64_t bytes) {
  const Buffer buffer = session.context().buffers.acquire(bytes, session.context().stop);
  Download whole{.expected = {.size = bytes}, .buffer = buffer.span()};
  Request get = scratch.request("GET");
  get.download = &whole;
  const Duration took = time_of(session, [&] { session.require(get); });
  if (whole.filled_bytes < bytes) {
    fail(ErrorKind::damaged, "cannot {}: it is not what was just written; check for a cache",
         session.subject(get));
  }
  return took;
}

}  // namespace

void benchmark_path(Session& session, const std::string& prefix, std::size_t path,
                    Duration long_enough, PathCheck& row) {
  Scratch scratch(session, prefix, path);
  Duration latency = Duration::max();
  for (int sample = 0; sample < latency_samples && (sample == 0 || latency < long_enough);
       ++sample) {
    latency = std::min(latency, time_of(session, [&] { session.send(scratch.request("HEAD")); }));
  }
  row.latency_seconds = to_seconds(latency);

  const std::uint64_t limit = std::clamp<std::uint64_t>(session.context().buffers.fair_bytes(),
                                                        min_sample_bytes, max_sample_bytes);
  for (std::uint64_t bytes = min_sample_bytes; bytes <= limit; bytes *= growth) {
    const Duration up = upload(session, scratch, bytes);
    const Duration down = download(session, scratch, bytes);
    row.up_bytes_per_second = static_cast<double>(bytes) / to_seconds(up);
    row.down_bytes_per_second = static_cast<double>(bytes) / to_seconds(down);
    // A server's pause slows one direction; it takes both to show that the link is the limit.
    if (std::min(up, down) - latency >= long_enough || up + down >= 2 * growth * long_enough) break;
  }
}

std::optional<std::string> trace_download(Session& session, const std::string& prefix,
                                          std::size_t path, const std::string& rail) {
  Scratch scratch(session, prefix, path);
  upload(session, scratch, min_sample_bytes);
  const Received before = read_received();
  download(session, scratch, min_sample_bytes);
  return wrong_receiver(rail, min_sample_bytes, before, read_received());
}

}  // namespace railyard::s3
