#include "store/s3/header_checksum_body.hpp"

#include <algorithm>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "store/s3/trailer_checksum_body.hpp"

namespace railyard::s3 {

std::string crc32c_header(std::uint32_t checksum) { return to_base64(to_big_endian(checksum, 4)); }

HeaderChecksumBody::HeaderChecksumBody(Payload& payload, Integrity integrity,
                                       const Context& context)
    : payload_(payload), integrity_(integrity) {
  if (const auto bytes = payload.in_memory()) {
    checksum_ =
        integrity == Integrity::md5 ? to_base64(md5(*bytes)) : crc32c_header(crc32c(*bytes));
    windows_.fill({.loaded = *bytes});
    return;
  }
  const std::uint64_t share = context.buffers.fair_bytes();
  const bool whole = size() <= share;
  const std::uint64_t window =
      whole ? size() : std::min(payload.window_bytes(), share / HedgedRequest::slots / mib * mib);
  buffer_ = context.buffers.acquire(whole ? window : window * HedgedRequest::slots, context.stop);

  std::uint32_t crc = 0;
  std::optional<Digest> digest;
  if (integrity == Integrity::md5) digest.emplace(Digest::Algorithm::md5);
  // Read in pieces even if the whole payload fits, to checksum each while it is in the CPU's cache.
  const std::uint64_t step = std::min(window, payload.window_bytes());
  for (std::uint64_t offset = 0; offset < size(); offset += step) {
    throw_if_stopped(context.stop);
    const auto piece = buffer_.span().subspan(whole ? offset : 0, std::min(step, size() - offset));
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

  for (std::size_t slot = 0; slot < HedgedRequest::slots; ++slot) {
    windows_[slot] = whole ? Window{.loaded = buffer_.view()}
                           : Window{.memory = buffer_.span().subspan(slot * window, window)};
  }
}

std::size_t HeaderChecksumBody::read(std::size_t slot, std::uint64_t offset,
                                     std::span<char> buffer) {
  Window& window = windows_[slot];
  if (offset < window.offset || offset >= window.offset + window.loaded.size()) {
    window.loaded = {};
    window.offset = offset - offset % window.memory.size();
    const auto piece = window.memory.first(std::min(window.memory.size(), size() - window.offset));
    payload_.read(window.offset, piece);
    window.loaded = as_view(piece);
  }
  return window.loaded.copy(buffer.data(), buffer.size(), offset - window.offset);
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
