#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "net/path_set.hpp"

struct curl_slist;     // NOLINT(readability-identifier-naming)
struct curl_sockaddr;  // NOLINT(readability-identifier-naming)

namespace railyard::s3 {

/// The TLS and proxy settings for a store's connections.
struct ConnectionOptions {
  std::string ca_bundle;    ///< Empty for the system's certificates.
  Environment environment;  ///< Names the proxies.
};

/// A libcurl handle that is tied to one path and keeps its socket between requests. Any thread may
/// use it, one at a time.
class Connection {
 public:
  Connection(const PathSet& path_set, std::size_t path, const ConnectionOptions& options);
  Connection(const Connection&) = delete;
  ~Connection();

  /// Clears all options except the path's, and returns the easy handle.
  void* reset();
  [[nodiscard]] void* handle() const { return easy_; }
  [[nodiscard]] const Peer& peer() const { return endpoint_.peer; }
  [[nodiscard]] bool is_direct() const { return endpoint_.address.has_value(); }
  /// False if the endpoint has moved to another address since this connection was made.
  [[nodiscard]] bool leads_to(const Endpoint& endpoint) const {
    return endpoint.address == endpoint_.address;
  }

  /// The bytes that were written to the socket, but not yet acknowledged by the other end.
  [[nodiscard]] std::uint64_t unacknowledged_bytes() const;
  /// About how many bytes TCP has sent again since the last call.
  std::uint64_t take_retransmitted_bytes();
  /// Sends a TCP ACK at once. A server with Nagle's algorithm, as Ceph's is by default, holds a
  /// short body back until its headers are acknowledged, and the kernel would delay that ACK by 40
  /// ms.
  void acknowledge_now() const;
  /// Makes the next close drop unsent data, so that the losing attempt of a hedged request frees
  /// the link at once.
  void abandon() const;
  /// The status, 403 or 407, if a proxy has refused to connect to the endpoint.
  [[nodiscard]] std::optional<long> tunnel_refusal() const;
  /// Why libcurl failed, in a few words.
  [[nodiscard]] std::string describe(int code) const;

 private:
  int open_socket(const curl_sockaddr& address);

  const Rail rail_;
  const Endpoint endpoint_;
  const Path path_;
  const ConnectionOptions& options_;
  void* share_;
  void* easy_;
  curl_slist* pinned_address_ = nullptr;
  int socket_ = -1;
  std::uint32_t retransmitted_packets_ = 0;
  int socket_error_ = 0;
  std::string error_text_;
};

/// A libcurl multi handle, which runs the connections that one thread is using.
class CurlMulti {
 public:
  struct Completion {
    void* handle;
    int code;
  };

  CurlMulti();

  void add(void* handle);
  void remove(void* handle);
  /// Does what can be done without waiting.
  void perform();
  std::optional<Completion> next_completion();
  void wait(Duration at_most);
  /// Ends a wait, from any thread.
  void wake();

 private:
  std::unique_ptr<void, void (*)(void*)> multi_;
};

}  // namespace railyard::s3
