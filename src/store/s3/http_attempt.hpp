#pragma once

#include <exception>
#include <memory>

#include "store/s3/connection.hpp"
#include "store/s3/http.hpp"

namespace railyard::s3 {

/// One attempt at an HTTP call. Destroying it before finish() resets its connection.
class HttpAttempt {
 public:
  HttpAttempt(const HttpCall& call, std::size_t slot, std::unique_ptr<Connection> connection,
              CurlMulti& multi);
  HttpAttempt(const HttpAttempt&) = delete;
  ~HttpAttempt();

  [[nodiscard]] void* handle() const { return connection_->handle(); }
  /// The bytes of the request's body that the server has acknowledged, plus the bytes of the
  /// reply's body that have arrived.
  [[nodiscard]] std::uint64_t moved_bytes() const;
  std::uint64_t take_retransmitted_bytes() { return connection_->take_retransmitted_bytes(); }

  /// Classifies libcurl's result code. Throws for an error that no other path would avoid.
  RetryDecision finish(int code);
  Response take_response() { return std::move(response_); }
  std::unique_ptr<Connection> take_connection() { return std::move(connection_); }

 private:
  enum class Route : std::uint8_t { undecided, to_download, to_body, refused };

  void set_headers(const Fields& headers);
  void set_callbacks();
  template <auto method>
  static std::size_t callback(char* bytes, std::size_t size, std::size_t count, void* self);
  std::size_t on_send(std::span<char> buffer);
  std::size_t on_header(std::span<char> line);
  std::size_t on_receive(std::span<char> bytes);
  [[nodiscard]] Route route() const;
  [[nodiscard]] bool asks_for_whole_object() const;

  const HttpCall& call_;
  std::size_t slot_;
  std::unique_ptr<Connection> connection_;
  CurlMulti& multi_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_;
  bool in_multi_ = false;

  std::uint64_t sent_bytes_ = 0;
  std::uint64_t received_bytes_ = 0;
  std::uint64_t resumed_at_ = 0;
  Route route_ = Route::undecided;
  Response response_;
  std::exception_ptr failure_;
};

/// Whether two ETags are the same, with or without their quotes.
bool same_etag(std::string_view left, std::string_view right);
std::string_view unquoted(std::string_view etag);

}  // namespace railyard::s3
