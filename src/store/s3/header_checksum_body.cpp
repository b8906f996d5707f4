#include "store/s3/header_checksum_body.hpp"

#include <algorithm>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "store/s3/trailer_checksum_body.hpp"

namespace railyard::s3 {
namespace {

// Reading a local payload twice costs a copy, but lets the budget hold several times the requests.
// So whole payloads get at most a quarter of the budget, which is enough for a near store.
Buffer acquire_window(const Payload& payload, const Context& context) {
  BufferPool& buffers = context.buffers;
  const std::uint64_t share = buffers.fair_bytes();
  const bool is_local = payload.window_bytes() == mib && payload.size() > mib;
  const bool is_whole =
      payload.size() <= share && (!is_local || buffers.in_use_bytes() + payload.size() <= share);
  const std::uint64_t window =
      std::min(payload.window_bytes(), share / HedgedRequest::slots / mib * mib);
  return buffers.acquire(is_whole ? payload.size() : window, context.stop);
}

}  // namespace

std::string crc32c_header(std::uint32_t checksum) { return to_base64(to_big_endian(checksum, 4)); }

HeaderChecksumBody::HeaderChecksumBody(Payload& payload, Integrity integrity,
                                       const Context& context)
    : Body(context.buffers), payload_(payload), integrity_(integrity) {
  if (const auto bytes = payload.in_memory()) {
    checksum_ =
        integrity == Integrity::md5 ? to_base64(md5(*bytes)) : crc32c_header(crc32c(*bytes));
    for (Window& window : windows_) window.loaded.bytes = *bytes;
    return;
  }
  Buffer& memory = windows_[0].memory = acquire_window(payload, context);
  const std::uint64_t window_bytes = memory.span().size();
  const bool whole = window_bytes == size();

  std::uint32_t crc = 0;
  std::optional<Digest> digest;
  if (integrity == Integrity::md5) digest.emplace(Digest::Algorithm::md5);
  // Read in pieces even if the whole payload fits, to checksum each while it is in the CPU's cache.
  const std::uint64_t step = std::min(window_bytes, payload.window_bytes());
  for (std::uint64_t offset = 0; offset < size(); offset += step) {
    throw_if_stopped(context.stop);
    const auto piece = memory.span().subspan(whole ? offset : 0, std::min(step, size() - offset));
    payload.read(offset, piece);
    if (digest) {
      digest->add(as_view(piece));
    } else if (const auto known = payload.last_checksum()) {
      crc = crc32c_join(crc, *known, piece.size());
    } else {
      crc = crc32c(as_view(piece), crc);
    }
  }
  checksum_ = digest ? to_base64(digest->finish()) : crc32c_header(crc);

  if (!whole) return;
  for (Window& window : windows_) window.loaded.bytes = memory.view();
}

Body::Piece HeaderChecksumBody::load(std::uint64_t offset, std::span<char> room) {
  const std::uint64_t start = offset - offset % room.size();
  const auto piece = room.first(std::min(room.size(), size() - start));
  payload_.read(start, piece);
  return {start, as_view(piece)};
}

void HeaderChecksumBody::add_headers(Fields& headers) const {
  headers.emplace(integrity_ == Integrity::md5 ? "content-md5" : crc32c_header_name, checksum_);
}

std::unique_ptr<Body> body_for(Payload& payload, Integrity integrity, bool trailers,
                               const Context& context) {
  // A payload that comes over the rails is better fetched in one request, ahead of time.
  const bool streams =
      payload.size() > mib && payload.window_bytes() == mib && !payload.in_memory();
  if (trailers && streams && integrity == Integrity::crc32c) {
    return std::make_unique<TrailerChecksumBody>(payload, context);
  }
  return std::make_unique<HeaderChecksumBody>(payload, integrity, context);
}

}  // namespace railyard::s3
