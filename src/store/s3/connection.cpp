#include "store/s3/connection.hpp"

#include <curl/curl.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/crypto.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/fork_guard.hpp"
#include "net/proxy.hpp"

namespace railyard::s3 {
namespace {

void start_libcurl() {
  const ForkGuard guard;
  static const CURLcode started = [] {
    // No clean-up at exit: a program may exit while a transfer's threads still use OpenSSL.
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
    return curl_global_init(CURL_GLOBAL_DEFAULT);
  }();
  if (started != CURLE_OK) fail(ErrorKind::failed, "libcurl: {}", curl_easy_strerror(started));
}

template <class Handle>
Handle* checked(Handle* handle) {
  if (handle == nullptr) fail(ErrorKind::failed, "libcurl is out of memory or of descriptors");
  return handle;
}

void check(CURLMcode code) {
  if (code != CURLM_OK) fail(ErrorKind::failed, "libcurl: {}", curl_multi_strerror(code));
}

}  // namespace

Connection::Connection(const PathSet& path_set, std::size_t path, const ConnectionOptions& options)
    : rail_(path_set.rails[path_set.paths[path].rail]),
      endpoint_(path_set.endpoints[path_set.paths[path].endpoint]),
      path_(path_set.paths[path]),
      options_(options),
      error_text_(CURL_ERROR_SIZE, '\0') {
  start_libcurl();
  // A libcurl share of its own keeps the socket with this handle, whichever CurlMulti it joins.
  share_ = checked(curl_share_init());
  curl_share_setopt(share_, CURLSHOPT_SHARE, CURL_LOCK_DATA_CONNECT);
  curl_share_setopt(share_, CURLSHOPT_SHARE, CURL_LOCK_DATA_DNS);
  easy_ = checked(curl_easy_init());
  curl_easy_setopt(easy_, CURLOPT_SHARE, share_);

  // The URL keeps the name, which TLS checks and the signature covers.
  if (endpoint_.address && !Address::parse(peer().host)) {
    const std::string address = endpoint_.address->text();
    const std::string pin = endpoint_.address->family == AF_INET6
                                ? fmt::format("{}:{}:[{}]", peer().host, peer().port, address)
                                : fmt::format("{}:{}:{}", peer().host, peer().port, address);
    pinned_address_ = curl_slist_append(nullptr, pin.c_str());
  }
}

Connection::~Connection() {
  const ForkGuard guard;
  curl_easy_cleanup(easy_);
  curl_share_cleanup(share_);
  curl_slist_free_all(pinned_address_);
}

void* Connection::reset() {
  curl_easy_reset(easy_);
  socket_error_ = 0;
  curl_easy_setopt(easy_, CURLOPT_ERRORBUFFER, error_text_.data());
  curl_easy_setopt(easy_, CURLOPT_NOSIGNAL, 1L);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // Its successor needs libcurl 7.85.
  curl_easy_setopt(easy_, CURLOPT_PROTOCOLS, static_cast<long>(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#pragma GCC diagnostic pop
  curl_easy_setopt(easy_, CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1);
  curl_easy_setopt(easy_, CURLOPT_PATH_AS_IS, 1L);
  curl_easy_setopt(easy_, CURLOPT_USERAGENT, "railyard");
  curl_easy_setopt(easy_, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(easy_, CURLOPT_RESOLVE, pinned_address_);
  const auto proxy = is_direct() ? std::nullopt : proxy_for(peer(), options_.environment);
  curl_easy_setopt(easy_, CURLOPT_PROXY, proxy.value_or("").c_str());
  if (!options_.ca_bundle.empty())
    curl_easy_setopt(easy_, CURLOPT_CAINFO, options_.ca_bundle.c_str());
  // With a folder of certificates as well, libcurl would parse the bundle for every connection.
  if (!options_.ca_bundle.empty() || curl_version_info(CURLVERSION_NOW)->cainfo != nullptr) {
    curl_easy_setopt(easy_, CURLOPT_CAPATH, nullptr);
  }

  const curl_opensocket_callback open = [](void* self, curlsocktype, curl_sockaddr* address) {
    return static_cast<Connection*>(self)->open_socket(*address);
  };
  const curl_closesocket_callback close = [](void* self, curl_socket_t socket) {
    int& own = static_cast<Connection*>(self)->socket_;
    if (own == socket) own = -1;
    return ::close(socket);
  };
  curl_easy_setopt(easy_, CURLOPT_OPENSOCKETFUNCTION, open);
  curl_easy_setopt(easy_, CURLOPT_OPENSOCKETDATA, this);
  curl_easy_setopt(easy_, CURLOPT_CLOSESOCKETFUNCTION, close);
  curl_easy_setopt(easy_, CURLOPT_CLOSESOCKETDATA, this);
  return easy_;
}

int Connection::open_socket(const curl_sockaddr& address) {
  Descriptor socket(::socket(address.family, address.socktype | SOCK_CLOEXEC, address.protocol));
  bool ready = static_cast<bool>(socket);
  if (ready && path_.source && path_.source->family == address.family) {
    // Before Linux 5.7 only root may bind a device; then the address and its routing rule must do.
    ::setsockopt(socket.get(), SOL_SOCKET, SO_BINDTODEVICE, rail_.name.c_str(),
                 static_cast<socklen_t>(rail_.name.size()));
    const int on = 1;
    ::setsockopt(socket.get(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof on);
    sockaddr_storage source{};
    const socklen_t length = path_.source->to_socket(source);
    ready = ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&source), length) == 0;
  }
  if (!ready) {
    socket_error_ = errno;
    return CURL_SOCKET_BAD;
  }
  retransmitted_packets_ = 0;
  return socket_ = socket.release();
}

std::uint64_t Connection::unacknowledged_bytes() const {
  int queued = 0;
  return socket_ >= 0 && ::ioctl(socket_, SIOCOUTQ, &queued) == 0 ? queued : 0;
}

std::uint64_t Connection::take_retransmitted_bytes() {
  tcp_info info{};
  socklen_t length = sizeof info;
  if (socket_ < 0 || ::getsockopt(socket_, IPPROTO_TCP, TCP_INFO, &info, &length) != 0) return 0;
  const std::uint32_t before = std::exchange(retransmitted_packets_, info.tcpi_total_retrans);
  return std::uint64_t{info.tcpi_total_retrans - before} * info.tcpi_snd_mss;
}

void Connection::acknowledge_now() const {
  const int on = 1;
  if (socket_ >= 0) ::setsockopt(socket_, IPPROTO_TCP, TCP_QUICKACK, &on, sizeof on);
}

void Connection::abandon() const {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  if (socket_ >= 0) ::setsockopt(socket_, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

std::optional<long> Connection::tunnel_refusal() const {
  long status = 0;
  curl_easy_getinfo(easy_, CURLINFO_HTTP_CONNECTCODE, &status);
  return status == 403 || status == 407 ? std::optional(status) : std::nullopt;
}

std::string Connection::describe(int code) const {
  long error = socket_error_;
  if (error == 0) curl_easy_getinfo(easy_, CURLINFO_OS_ERRNO, &error);
  if (code == CURLE_COULDNT_CONNECT && error != 0) return describe_errno(static_cast<int>(error));
  if (code == CURLE_OPERATION_TIMEDOUT) return "no answer";
  // libcurl may quote a proxy's URL, password and all.
  const std::string_view text = error_text_.c_str();
  return !text.empty() && text.find('@') == std::string_view::npos
             ? error_text_.c_str()
             : curl_easy_strerror(static_cast<CURLcode>(code));
}

CurlMulti::CurlMulti()
    : multi_(nullptr, [](void* multi) {
        const ForkGuard guard;
        curl_multi_cleanup(multi);
      }) {
  start_libcurl();
  multi_.reset(checked(curl_multi_init()));
}

void CurlMulti::add(void* handle) { check(curl_multi_add_handle(multi_.get(), handle)); }

void CurlMulti::remove(void* handle) {
  const ForkGuard guard;
  curl_multi_remove_handle(multi_.get(), handle);
}

void CurlMulti::perform() {
  const ForkGuard guard;
  int running = 0;
  check(curl_multi_perform(multi_.get(), &running));
}

std::optional<CurlMulti::Completion> CurlMulti::next_completion() {
  int left = 0;
  const CURLMsg* message = curl_multi_info_read(multi_.get(), &left);
  if (message == nullptr) return std::nullopt;
  return Completion{message->easy_handle, message->data.result};
}

void CurlMulti::wait(Duration at_most) {
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(at_most).count();
  check(curl_multi_poll(multi_.get(), nullptr, 0, static_cast<int>(milliseconds), nullptr));
}

void CurlMulti::wake() { curl_multi_wakeup(multi_.get()); }

}  // namespace railyard::s3
