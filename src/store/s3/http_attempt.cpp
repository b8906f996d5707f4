#include "store/s3/http_attempt.hpp"

#include <curl/curl.h>

#include <algorithm>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/fork_guard.hpp"
#include "base/text.hpp"
#include "io/buffer_pool.hpp"
#include "store/s3/foreign_reply.hpp"

namespace railyard::s3 {
namespace {

// Large enough to make system calls rare, small enough to stay in the core's own cache.
constexpr long bulk_buffer_bytes = 512 * kib;
constexpr std::size_t max_headers = 256;
constexpr std::size_t max_error_bytes = mib;

bool is_unreachable(int code) {
  return code == CURLE_COULDNT_CONNECT || code == CURLE_COULDNT_RESOLVE_HOST ||
         code == CURLE_COULDNT_RESOLVE_PROXY || code == CURLE_OPERATION_TIMEDOUT;
}

// libcurl repeats a request by itself if a kept connection gives no reply. Before version 7.80 only
// its trace shows that.
void count_posts(CURL* easy, unsigned& posts) {
  const curl_debug_callback trace = [](CURL*, curl_infotype kind, char* text, std::size_t size,
                                       void* count) {
    if (kind == CURLINFO_HEADER_OUT && std::string_view(text, size).starts_with("POST "))
      ++*static_cast<unsigned*>(count);
    return 0;
  };
  curl_easy_setopt(easy, CURLOPT_DEBUGFUNCTION, trace);
  curl_easy_setopt(easy, CURLOPT_DEBUGDATA, &posts);
  curl_easy_setopt(easy, CURLOPT_VERBOSE, 1L);
}

}  // namespace

std::string_view unquoted(std::string_view etag) {
  const bool quoted = etag.size() >= 2 && etag.starts_with('"') && etag.ends_with('"');
  return quoted ? etag.substr(1, etag.size() - 2) : etag;
}

bool same_etag(std::string_view left, std::string_view right) {
  return unquoted(left) == unquoted(right);
}

HttpAttempt::HttpAttempt(const HttpCall& call, std::size_t slot,
                         std::unique_ptr<Connection> connection, CurlMulti& multi)
    : call_(call),
      slot_(slot),
      connection_(std::move(connection)),
      multi_(multi),
      headers_(nullptr, curl_slist_free_all) {
  CURL* easy = connection_->reset();
  auto [url, headers] = call.address(connection_->peer());
  curl_easy_setopt(easy, CURLOPT_URL, url.c_str());
  curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, std::string(call.method).c_str());
  if (call.method == "HEAD") curl_easy_setopt(easy, CURLOPT_NOBODY, 1L);
  if (call.body != nullptr) {
    curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(call.body->size()));
  }
  if (CongestionWindow::is_bulk(call.options.bytes)) {
    if (call.body != nullptr) {
      curl_easy_setopt(
          easy, CURLOPT_UPLOAD_BUFFERSIZE,
          std::max(bulk_buffer_bytes, static_cast<long>(call.body->wanted_buffer_bytes())));
    } else {
      curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, bulk_buffer_bytes);
    }
  }
  if (const Download* download = call.download; download != nullptr && !download->adopt) {
    resumed_at_ = std::min(download->filled_bytes, download->size() - 1);
    if (!asks_for_whole_object()) {
      headers["range"] = fmt::format("bytes={}-{}", download->offset + resumed_at_,
                                     download->offset + download->size() - 1);
    }
  }
  set_headers(headers);
  set_callbacks();
  multi_.add(easy);
  in_multi_ = true;
}

HttpAttempt::~HttpAttempt() {
  if (!in_multi_) return;
  connection_->abandon();
  multi_.remove(handle());
}

bool HttpAttempt::asks_for_whole_object() const {
  return resumed_at_ == 0 && call_.download->size() == call_.download->expected.size;
}

void HttpAttempt::set_headers(const Fields& headers) {
  const auto add = [&](const std::string& line) {
    curl_slist* longer = curl_slist_append(headers_.get(), line.c_str());
    if (longer == nullptr) throw std::bad_alloc();
    if (!headers_) headers_.reset(longer);
  };
  add("Expect:");
  add("Accept:");
  for (const auto& [name, value] : headers) {
    // Tags and tokens come from servers and stored bookkeeping, and must not add headers.
    if (!is_printable(value)) {
      fail(ErrorKind::damaged, "cannot {}: the value for {} is malformed", call_.subject, name);
    }
    // To libcurl, "name:" means that the header is not to be sent.
    add(value.empty() ? name + ';' : fmt::format("{}: {}", name, value));
  }
  curl_easy_setopt(handle(), CURLOPT_HTTPHEADER, headers_.get());
}

template <auto method>
std::size_t HttpAttempt::callback(char* bytes, std::size_t size, std::size_t count, void* self) {
  auto& attempt = *static_cast<HttpAttempt*>(self);
  const ForkGuard::Pause pause;
  try {
    return (attempt.*method)({bytes, size * count});
  } catch (...) {
    attempt.failure_ = std::current_exception();
    return CURL_READFUNC_ABORT;  // To the other callbacks, any wrong count means the same.
  }
}

void HttpAttempt::set_callbacks() {
  if (call_.sends != nullptr && call_.method == "POST") count_posts(handle(), *call_.sends);
  // libcurl rewinds when a kept connection turns out to have been closed.
  const curl_seek_callback rewind = [](void* self, curl_off_t offset, int) {
    static_cast<HttpAttempt*>(self)->sent_bytes_ = offset;
    return CURL_SEEKFUNC_OK;
  };
  curl_easy_setopt(handle(), CURLOPT_SEEKFUNCTION, rewind);
  curl_easy_setopt(handle(), CURLOPT_READFUNCTION, &callback<&HttpAttempt::on_send>);
  curl_easy_setopt(handle(), CURLOPT_HEADERFUNCTION, &callback<&HttpAttempt::on_header>);
  curl_easy_setopt(handle(), CURLOPT_WRITEFUNCTION, &callback<&HttpAttempt::on_receive>);
  for (const CURLoption option :
       {CURLOPT_SEEKDATA, CURLOPT_READDATA, CURLOPT_HEADERDATA, CURLOPT_WRITEDATA}) {
    curl_easy_setopt(handle(), option, this);
  }
}

std::size_t HttpAttempt::on_send(std::span<char> buffer) {
  if (sent_bytes_ == call_.body->size()) return 0;
  const std::size_t count = call_.body->read(slot_, sent_bytes_, buffer);
  sent_bytes_ += count;
  return count;
}

std::size_t HttpAttempt::on_header(std::span<char> line) {
  const std::string_view text = as_view(line);
  const std::size_t colon = text.find(':');
  if (text.starts_with("HTTP/")) {
    long status = 0;
    curl_easy_getinfo(handle(), CURLINFO_RESPONSE_CODE, &status);
    response_ = {.status = static_cast<int>(status)};
    connection_->acknowledge_now();
  } else if (colon != std::string_view::npos && response_.headers.size() < max_headers) {
    response_.headers.emplace(lowercase(text.substr(0, colon)), trim(text.substr(colon + 1)));
  }
  return line.size();
}

HttpAttempt::Route HttpAttempt::route() const {
  Download* download = call_.download;
  if (download == nullptr || !response_.is_success() || !describes_object(response_))
    return Route::to_body;
  if (download->adopt) {
    if (!download->adopt(response_)) return Route::refused;
    download->adopt = nullptr;
  }

  const auto& [size, tag] = download->expected;
  const std::uint64_t first = download->offset + resumed_at_;
  const std::uint64_t end = download->offset + download->size();
  const std::string_view length = response_.header("content-length");
  const bool right_range =
      response_.status == 206
          ? response_.header("content-range") == fmt::format("bytes {}-{}/{}", first, end - 1, size)
          : asks_for_whole_object() && (length.empty() || parse_unsigned(length) == size);
  const std::string_view etag = response_.header("etag");
  const bool right_content = tag.empty() || etag.empty() || same_etag(etag, tag);
  return right_range && right_content ? Route::to_download : Route::refused;
}

std::size_t HttpAttempt::on_receive(std::span<char> bytes) {
  if (route_ == Route::undecided) route_ = route();
  if (route_ == Route::to_download) {
    Download& download = *call_.download;
    const std::uint64_t start = resumed_at_ + received_bytes_;
    const std::uint64_t end = start + bytes.size();
    if (end > download.size()) return 0;
    if (end > download.filled_bytes)
      append(download, as_view(bytes.subspan(download.filled_bytes - start)));
  } else if (route_ == Route::to_body) {
    const std::uint64_t limit = response_.is_success() ? max_frame_bytes : max_error_bytes;
    const std::uint64_t announced = parse_unsigned(response_.header("content-length")).value_or(0);
    if (std::max(announced, response_.body.size() + bytes.size()) > limit) {
      fail(ErrorKind::damaged, "cannot {}: the reply is larger than {}; check the endpoint",
           call_.subject, format_size(limit));
    }
    response_.body += as_view(bytes);
  } else {
    return 0;
  }
  received_bytes_ += bytes.size();
  return bytes.size();
}

std::uint64_t HttpAttempt::moved_bytes() const {
  if (call_.download != nullptr) return route_ == Route::to_download ? received_bytes_ : 0;
  if (call_.body == nullptr || !in_multi_) return sent_bytes_ + received_bytes_;
  curl_off_t written = 0;
  curl_easy_getinfo(handle(), CURLINFO_SIZE_UPLOAD_T, &written);
  const auto sent = static_cast<std::uint64_t>(written);
  return sent - std::min(sent, connection_->unacknowledged_bytes()) + received_bytes_;
}

RetryDecision HttpAttempt::finish(int code) {
  multi_.remove(handle());
  in_multi_ = false;
  if (failure_) std::rethrow_exception(failure_);
  if (route_ == Route::refused) return {};
  if (code == CURLE_OK) {
    const bool cut_short =
        route_ == Route::to_download && call_.download->filled_bytes < call_.download->size();
    return cut_short ? RetryDecision{Outcome::failed, "a reply was cut short"}
                     : call_.classify(response_);
  }
  // A server may refuse or redirect a request and hang up while the body is still being sent.
  if (response_.status >= 300 && code == CURLE_SEND_ERROR) return call_.classify(response_);

  std::string cause = connection_->describe(code);
  const std::string url = connection_->peer().url();
  if (const auto status = connection_->tunnel_refusal()) {
    fail(ErrorKind::denied, "cannot {}: the proxy answers HTTP {} for {}; {}", call_.subject,
         *status, url,
         status == 407 ? proxy_login_advice
                       : "have the proxy allow it, or name the store in no_proxy");
  }
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    fail(ErrorKind::denied,
         "cannot {}: cannot verify the certificate of {} ({}); check the host name, and set "
         "AWS_CA_BUNDLE to the file of the authority that signed it",
         call_.subject, url, cause);
  }
  if (code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_URL_MALFORMAT ||
      (code == CURLE_SSL_CONNECT_ERROR && cause.find("wrong version") != std::string::npos)) {
    fail(ErrorKind::invalid, "cannot {}: {} does not speak that protocol ({}); check the endpoint",
         call_.subject, url, cause);
  }
  return {is_unreachable(code) ? Outcome::unreachable : Outcome::failed, std::move(cause)};
}

}  // namespace railyard::s3
