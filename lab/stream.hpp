#pragma once

#include <netinet/in.h>
#include <openssl/ssl.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

namespace lab {

/// The peer has closed or reset the connection.
class Disconnected : public std::runtime_error {
 public:
  Disconnected() : std::runtime_error("the connection was closed") {}
};

/// Throws std::system_error with errno, unless the call has succeeded.
inline void check_errno(bool succeeded, const std::string& what) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), what);
}

sockaddr_in loopback_address(uint16_t port);

using TlsContext = std::shared_ptr<SSL_CTX>;
TlsContext tls_server_context(const std::string& certificate_file, const std::string& key_file);
TlsContext tls_client_context(const std::string& ca_file);

/// A blocking TCP connection, with or without TLS, for one thread. Reads and writes are whole, or
/// throw Disconnected. The process must ignore SIGPIPE.
class Stream {
 public:
  /// Takes over a connected socket. `tls` is null for plain TCP.
  Stream(int socket, const TlsContext& tls);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  /// The next line, without its CRLF.
  std::string read_line();
  void read(std::span<char> buffer);
  void write(std::string_view bytes);
  /// Sends a range of a file. Without TLS nothing is copied, so the range must not change until the
  /// peer has read it.
  void write_file(int file, size_t offset, size_t size);

 private:
  size_t receive(std::span<char> buffer, int flags);

  int socket_;
  std::unique_ptr<SSL, decltype(&SSL_free)> tls_{nullptr, SSL_free};
  std::string unread_;  // What read_line has received beyond its line.
};

}  // namespace lab
