#include "store/s3/trailer_checksum_body.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/checksum.hpp"
#include "store/s3/header_checksum_body.hpp"

namespace railyard::s3 {
namespace {

constexpr std::uint64_t chunk_bytes = mib;
// A chunk's length and line ends, and the trailer.
constexpr std::uint64_t framing_bytes = 128;
constexpr std::string_view line_end = "\r\n";

std::string head_of(std::uint64_t length) { return fmt::format("{:x}\r\n", length); }

std::uint64_t framed_bytes(std::uint64_t length) {
  return head_of(length).size() + length + line_end.size();
}

std::string trailer_of(const std::string& checksum) {
  return fmt::format("0\r\n{}:{}\r\n\r\n", crc32c_header_name, checksum);
}

}  // namespace

TrailerChecksumBody::TrailerChecksumBody(Payload& payload, const Context& context)
    : Body(context.buffers),
      payload_(payload),
      checksums_(divide_up(payload.size(), chunk_bytes)),
      window_bytes_(length_of(0) + framing_bytes) {
  windows_[0].memory = context.buffers.acquire(window_bytes_, context.stop);
}

std::uint64_t TrailerChecksumBody::length_of(std::uint64_t chunk) const {
  return std::min(chunk_bytes, payload_.size() - chunk * chunk_bytes);
}

std::uint64_t TrailerChecksumBody::size() const {
  const std::uint64_t last = checksums_.size() - 1;
  return last * framed_bytes(chunk_bytes) + framed_bytes(length_of(last)) +
         trailer_of(crc32c_header(0)).size();
}

std::size_t TrailerChecksumBody::read(std::size_t slot, std::uint64_t offset,
                                      std::span<char> buffer) {
  // A buffer that can take a whole chunk needs no window.
  const bool starts_chunk = offset % framed_bytes(chunk_bytes) == 0 &&
                            offset / framed_bytes(chunk_bytes) < checksums_.size();
  if (starts_chunk && buffer.size() >= window_bytes_) return load(offset, buffer).bytes.size();
  return Body::read(slot, offset, buffer);
}

Body::Piece TrailerChecksumBody::load(std::uint64_t offset, std::span<char> room) {
  const std::uint64_t stride = framed_bytes(chunk_bytes);
  const std::uint64_t chunk = std::min(offset / stride, checksums_.size() - 1);
  const std::string head = head_of(length_of(chunk));
  const auto data = room.subspan(head.size(), length_of(chunk));
  payload_.read(chunk * chunk_bytes, data);
  const auto known = payload_.last_checksum();
  checksums_[chunk] = known ? *known : crc32c(as_view(data));

  // An attempt reads from the start, so by its last chunk every checksum is known.
  std::string tail(line_end);
  if (chunk + 1 == checksums_.size()) tail += trailer_of(checksum());
  std::ranges::copy(head, room.data());
  std::ranges::copy(tail, data.data() + data.size());
  return {chunk * stride, {room.data(), head.size() + data.size() + tail.size()}};
}

void TrailerChecksumBody::add_headers(Fields& headers) const {
  // The server takes this encoding off, and stores any other with the object.
  std::string& encodings = headers["content-encoding"];
  encodings.insert(0, encodings.empty() ? "aws-chunked" : "aws-chunked,");
  headers["x-amz-content-sha256"] = "STREAMING-UNSIGNED-PAYLOAD-TRAILER";
  headers["x-amz-decoded-content-length"] = std::to_string(payload_.size());
  headers["x-amz-trailer"] = crc32c_header_name;
}

std::string TrailerChecksumBody::checksum() const {
  return crc32c_header(crc32c_of_blocks(checksums_, chunk_bytes, payload_.size()));
}

}  // namespace railyard::s3
