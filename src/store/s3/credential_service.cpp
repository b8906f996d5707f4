#include "store/s3/credential_service.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <memory>
#include <new>
#include <vector>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"
#include "store/s3/connection.hpp"
#include "store/s3/credentials.hpp"
#include "store/s3/http_url.hpp"

namespace railyard::s3 {
namespace {

constexpr std::size_t max_service_reply_bytes = 256 * kib;
constexpr Duration stop_check_interval = 50ms;
constexpr Duration first_service_backoff = 200ms;
constexpr Duration max_service_backoff = 5s;

using HeaderList = std::unique_ptr<curl_slist, void (*)(curl_slist*)>;

HeaderList header_list(const Fields& headers) {
  HeaderList list(curl_slist_append(nullptr, "Expect:"), curl_slist_free_all);
  if (!list) throw std::bad_alloc();
  for (const auto& [name, value] : headers) {
    if (curl_slist_append(list.get(), fmt::format("{}: {}", name, value).c_str()) == nullptr)
      throw std::bad_alloc();
  }
  return list;
}

// Returns libcurl's result code.
int run_to_completion(const Connection& connection, const std::stop_token& stop) {
  CurlMulti multi;
  multi.add(connection.handle());
  const auto remove = [&](void* handle) { multi.remove(handle); };
  const std::unique_ptr<void, decltype(remove)> added(connection.handle(), remove);
  for (;;) {
    throw_if_stopped(stop);
    multi.perform();
    if (const auto completion = multi.next_completion()) return completion->code;
    multi.wait(stop_check_interval);
  }
}

ServiceReply ask_once(const ServiceRequest& request, const CredentialContext& context) {
  const auto& [peer, path, query] = request.url;
  const PathSet one_path{
      .rails = {{.name = std::string(kernel_rail)}}, .endpoints = {{.peer = peer}}, .paths = {{}}};
  const ConnectionOptions options{
      configured_ca_bundle(context.settings).text,
      request.may_use_proxy ? context.settings.environment() : Environment()};
  const HeaderList headers = header_list(request.headers);
  ServiceReply reply;
  reply.body.reserve(max_service_reply_bytes);  // So that the callback cannot throw.
  const curl_write_callback receive = [](char* bytes, std::size_t, std::size_t count, void* to) {
    auto& body = *static_cast<std::string*>(to);
    if (body.size() + count > max_service_reply_bytes) return std::size_t{0};
    body.append(bytes, count);
    return count;
  };

  Connection connection(one_path, 0, options);
  CURL* easy = connection.reset();
  curl_easy_setopt(easy, CURLOPT_URL,
                   (peer.url() + path + (query.empty() ? "" : "?") + query).c_str());
  curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request.method.c_str());
  if (request.method != "GET") curl_easy_setopt(easy, CURLOPT_POSTFIELDS, request.body.c_str());
  curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, static_cast<long>(request.timeout / 1ms));
  curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, receive);
  curl_easy_setopt(easy, CURLOPT_WRITEDATA, &reply.body);

  const int code = run_to_completion(connection, context.stop);
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    fail(ErrorKind::denied,
         "cannot get credentials: cannot verify the certificate of {} ({}); check the host name, "
         "and set AWS_CA_BUNDLE to the file of the authority that signed it",
         peer.url(), connection.describe(code));
  }
  if (code == CURLE_WRITE_ERROR) {
    fail(ErrorKind::denied, "cannot get credentials: the reply of {} is over {}; check the address",
         peer.url(), format_size(max_service_reply_bytes));
  }
  if (code != CURLE_OK) return {.cause = connection.describe(code)};
  curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &reply.status);
  reply.cause = fmt::format("HTTP {}", reply.status);
  return reply;
}

}  // namespace

ServiceUrl ServiceUrl::parse(const Settings::Value& url) {
  const bool is_text = is_printable(url.text) && url.text.find(' ') == std::string::npos;
  const auto parsed = is_text ? parse_http_url(url.text) : std::nullopt;
  if (!parsed || parsed->has_login) {
    fail(ErrorKind::invalid, "{} gives no valid address; write it as https://HOST:PORT/PATH",
         url.origin);
  }
  return {parsed->peer, parsed->path, parsed->query};
}

ServiceReply ask_service(const ServiceRequest& request, const CredentialContext& context) {
  Duration backoff = first_service_backoff;
  for (std::uint64_t attempt = 1;; ++attempt) {
    ServiceReply reply = ask_once(request, context);
    if (attempt >= request.attempts || !request.should_retry(reply)) return reply;
    context.runtime.sleep(context.runtime.jitter(backoff), context.stop);
    backoff = std::min(2 * backoff, max_service_backoff);
  }
}

void fail_service(std::string_view service, const ServiceReply& reply, std::string_view advice) {
  if (reply.is_transient()) {
    fail(ErrorKind::unavailable,
         "cannot get credentials from {}: {}; check the service and the network, then run the same "
         "command again",
         service, reply.cause);
  }
  fail(ErrorKind::denied, "cannot get credentials from {}: {}; {}", service, reply.cause, advice);
}

std::string read_token_file(const Settings::Value& path) {
  std::vector<TextLine> lines;
  try {
    lines = read_text_lines(path.text);
  } catch (const Error& error) {
    // Callers would take ErrorKind::not_found to mean that an object or a container is absent.
    fail(ErrorKind::denied, "{}: {}", path.origin, error.what());
  }
  if (lines.size() != 1 || !is_printable(lines.front().text)) {
    fail(ErrorKind::denied, "{}: {} does not hold a token on one line; check the path", path.origin,
         path.text);
  }
  return lines.front().text;
}

}  // namespace railyard::s3
