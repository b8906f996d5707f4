#include "stream.hpp"

#include <netinet/tcp.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace lab {
namespace {

constexpr size_t max_line_bytes = 64 << 10;
constexpr size_t tls_buffer_bytes = 64 << 10;

TlsContext new_context(const SSL_METHOD* method) {
  TlsContext context(SSL_CTX_new(method), SSL_CTX_free);
  if (!context) throw std::runtime_error("cannot start OpenSSL");
  // Otherwise each record of 16 KiB costs two calls of recv.
  SSL_CTX_set_read_ahead(context.get(), 1);
  SSL_CTX_set_default_read_buffer_len(context.get(), tls_buffer_bytes);
  // The cheapest cipher, and the one that Amazon S3 chooses.
  SSL_CTX_set_ciphersuites(context.get(), "TLS_AES_128_GCM_SHA256");
  return context;
}

}  // namespace

sockaddr_in loopback_address(uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

TlsContext tls_server_context(const std::string& certificate_file, const std::string& key_file) {
  TlsContext context = new_context(TLS_server_method());
  if (SSL_CTX_use_certificate_chain_file(context.get(), certificate_file.c_str()) != 1 ||
      SSL_CTX_use_PrivateKey_file(context.get(), key_file.c_str(), SSL_FILETYPE_PEM) != 1) {
    throw std::runtime_error("cannot use the certificate '" + certificate_file +
                             "' with the key '" + key_file + "'");
  }
  return context;
}

TlsContext tls_client_context(const std::string& ca_file) {
  TlsContext context = new_context(TLS_client_method());
  if (SSL_CTX_load_verify_locations(context.get(), ca_file.c_str(), nullptr) != 1) {
    throw std::runtime_error("cannot read certificates from '" + ca_file + "'");
  }
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  return context;
}

Stream::Stream(int socket, const TlsContext& tls) : socket_(socket) {
  const int on = 1;
  setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (!tls) return;
  tls_.reset(SSL_new(tls.get()));
  SSL_set_fd(tls_.get(), socket_);
  // The first read or write does the handshake.
  if (SSL_is_server(tls_.get())) {
    SSL_set_accept_state(tls_.get());
  } else {
    SSL_set_connect_state(tls_.get());
  }
}

Stream::~Stream() { close(socket_); }

std::string Stream::read_line() {
  size_t end = 0;
  while ((end = unread_.find("\r\n")) == std::string::npos) {
    if (unread_.size() > max_line_bytes) throw std::runtime_error("a line is too long");
    std::array<char, 4096> buffer;
    unread_.append(buffer.data(), receive(buffer, 0));
  }
  std::string line = unread_.substr(0, end);
  unread_.erase(0, end + 2);
  return line;
}

void Stream::read(std::span<char> buffer) {
  size_t done = unread_.copy(buffer.data(), buffer.size());
  unread_.erase(0, done);
  while (done < buffer.size()) done += receive(buffer.subspan(done), MSG_WAITALL);
}

void Stream::write(std::string_view bytes) {
  while (!bytes.empty()) {
    size_t count = 0;
    if (tls_) {
      SSL_write_ex(tls_.get(), bytes.data(), bytes.size(), &count);
    } else {
      count = std::max<ssize_t>(0, send(socket_, bytes.data(), bytes.size(), 0));
    }
    if (count == 0) throw Disconnected();
    bytes.remove_prefix(count);
  }
}

void Stream::write_file(int file, size_t offset, size_t size) {
  auto position = static_cast<off_t>(offset);
  const auto end = static_cast<off_t>(offset + size);
  while (position < end) {
    if (tls_) {
      std::array<char, tls_buffer_bytes> buffer;
      const size_t wanted = std::min<size_t>(buffer.size(), end - position);
      const ssize_t count = pread(file, buffer.data(), wanted, position);
      if (count <= 0) throw std::runtime_error("cannot read the file to send");
      write({buffer.data(), static_cast<size_t>(count)});
      position += count;
    } else if (sendfile(socket_, file, &position, end - position) <= 0) {
      throw Disconnected();
    }
  }
}

size_t Stream::receive(std::span<char> buffer, int flags) {
  size_t count = 0;
  if (tls_) {
    SSL_read_ex(tls_.get(), buffer.data(), buffer.size(), &count);
  } else {
    count = std::max<ssize_t>(0, recv(socket_, buffer.data(), buffer.size(), flags));
  }
  if (count == 0) throw Disconnected();
  return count;
}

}  // namespace lab
