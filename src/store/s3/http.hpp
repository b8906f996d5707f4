#pragma once

#include <array>
#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "io/buffer_pool.hpp"
#include "net/hedged_request.hpp"
#include "store/s3/signature.hpp"
#include "store/store.hpp"

namespace railyard::s3 {

/// A request's body. The attempt in each slot of a HedgedRequest reads it at its own pace, through
/// a window of its own.
class Body {
 public:
  virtual ~Body() = default;

  [[nodiscard]] virtual std::uint64_t size() const = 0;
  /// Puts at least one byte from the offset on into the buffer, and returns how many.
  virtual std::size_t read(std::size_t slot, std::uint64_t offset, std::span<char> buffer);
  /// A buffer of this size would spare a copy.
  [[nodiscard]] virtual std::size_t wanted_buffer_bytes() const { return 0; }
  /// Adds the headers that make the server check the body.
  virtual void add_headers(Fields& headers) const = 0;
  /// The checksum, in base64. Known at the latest once the body has been sent.
  [[nodiscard]] virtual std::string checksum() const = 0;

 protected:
  struct Piece {
    std::uint64_t offset = 0;
    std::string_view bytes;
  };
  struct Window {
    Buffer memory;
    Piece loaded;
  };

  explicit Body(BufferPool& buffers) : buffers_(buffers) {}

  /// Fills `room`, which is as large as a window, with the piece of the body that holds the offset.
  virtual Piece load(std::uint64_t offset, std::span<char> room) = 0;

  /// A subclass acquires the first window's memory. read() acquires as much for a hedge.
  std::array<Window, HedgedRequest::slots> windows_;

 private:
  BufferPool& buffers_;
};

inline bool is_read(std::string_view method) { return method == "GET" || method == "HEAD"; }

struct Response;

/// The destination for a range of one revision of an object. Only a reply with exactly that range
/// and revision reaches the buffer. The attempts of one request fill the buffer from one thread,
/// each adding only the bytes that the other has not.
struct Download {
  Fingerprint expected;
  std::uint64_t offset = 0;
  std::span<char> buffer;
  std::uint64_t filled_bytes = 0;
  /// Set while the object's size is unknown, so that all of it is requested. It is called with the
  /// first successful reply, and sets `expected` and `buffer`, or returns false to reject the
  /// reply.
  std::function<bool(const Response&)> adopt;
  /// If set, the range is `stream_bytes` long, and `buffer` is a window that is passed to `sink`
  /// each time it is full.
  WindowSink sink;
  std::uint64_t stream_bytes = 0;
  /// What `sink` has thrown. It ends both attempts, or the other would go on past the failed
  /// window.
  std::exception_ptr sink_failure;

  [[nodiscard]] std::uint64_t size() const { return sink ? stream_bytes : buffer.size(); }
};

/// Adds the next bytes of a download. Throws what its sink throws, or has thrown before.
void append(Download& download, std::string_view bytes);

struct Response {
  int status = 0;
  Fields headers;
  std::string body;  ///< Empty if it went to a Download.
  std::size_t endpoint = 0;

  [[nodiscard]] bool is_success() const { return status >= 200 && status < 300; }
  /// Empty if there is none.
  [[nodiscard]] std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

struct RetryDecision {
  Outcome outcome = Outcome::answered;
  std::string cause;
};

struct HttpCall {
  struct Target {
    std::string url;
    Fields headers;
  };

  std::string_view method;
  std::string subject;  ///< "read s3://bucket/key", for messages.
  RequestOptions options;
  /// Called for each attempt, so that each is signed for its own host and time.
  std::function<Target(const Peer&)> address;
  std::function<RetryDecision(const Response&)> classify;
  Body* body = nullptr;
  Download* download = nullptr;
  bool needs_new_connection = false;
  unsigned* sends = nullptr;  ///< Incremented each time that a POST is sent to a server.
};

}  // namespace railyard::s3
