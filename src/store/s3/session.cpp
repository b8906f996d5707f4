#include "store/s3/session.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "store/memory_payload.hpp"
#include "store/s3/refusal.hpp"

namespace railyard::s3 {
namespace {

constexpr int max_resends = 5;
constexpr int max_resends_of_denied_write = 3;
constexpr Duration pause_after_denied_write = 20ms;
constexpr std::size_t max_quoted_message = 400;

// A server that keeps objects in folders, as MinIO does, removes a folder with its last object. A
// write that is making its own folders below that one at the same moment gets AccessDenied.
bool may_have_raced_a_removal(const Request& request, const Reply& reply) {
  return reply.code == "AccessDenied" && (request.method == "PUT" || request.method == "POST");
}

// A server may name the right region only in its error document, which a reply to HEAD lacks.
bool may_hide_region(const Request& request, const Reply& reply) {
  return request.method == "HEAD" && (reply.status == 400 || reply.status == 301) &&
         reply.header("x-amz-bucket-region").empty();
}

Request smallest_get_like(const Request& head) {
  Request get{.method = "GET", .verb = head.verb, .key = head.key, .options = head.options};
  if (head.key.empty()) {
    get.query = {{"location", ""}};
  } else {
    get.headers = {{"range", "bytes=0-0"}};
  }
  return get;
}

RequestUrl url_for(const Request& request, const Bucket& bucket, const Peer& peer) {
  std::string path = bucket.named_in_host ? "" : "/" + bucket.name;
  if (!request.key.empty() || path.empty()) path += "/" + request.key;
  return {
      .peer = peer, .path = peer.path + encode_path(path), .query = encode_query(request.query)};
}

// The headers that may follow a redirect. Range and the conditions always do, since they decide
// what is read or written. A write fails rather than lose, say, the encryption that the user asked
// for. Any request fails rather than take a secret that it needs to another service.
Fields headers_for_redirect(Fields headers, const RequestUrl& to, const Bucket& bucket,
                            const ExtraHeaders& extra, const Credentials* credentials,
                            const HttpCall& call) {
  const bool is_trusted = std::ranges::any_of(
      bucket.transport->path_set().endpoints,
      [&](const Endpoint& each) { return is_same_service(to.peer, each.peer, bucket.name); });
  const std::vector<std::string_view> signed_names = split(to.signed_headers, ';');
  std::erase_if(headers, [&](const auto& header) {
    const std::string_view name = header.first;
    if (to.is_presigned && std::ranges::count(signed_names, name) > 0) return false;
    if (extra.has(name) && !is_known_header(name)) return !is_trusted;
    if (!to.is_presigned || !name.starts_with("x-amz-")) return false;
    if (extra.has(name) && !is_read(call.method)) {
      fail(ErrorKind::unsupported,
           "cannot {}: it is redirected to a presigned URL that does not cover {}; name the store "
           "itself as the endpoint",
           call.subject, name);
    }
    return true;
  });
  if (is_trusted) return headers;

  const auto secret = std::ranges::find_if(headers, [&](const auto& header) {
    return extra.has(header.first) && is_secret_header(header.first);
  });
  const bool has_token =
      credentials != nullptr && !credentials->session_token.empty() && !to.is_presigned;
  if (secret == headers.end() && !has_token) return headers;
  fail(
      ErrorKind::denied,
      "cannot {}: it is redirected to {}, which is not among the endpoints and so does not get {}; "
      "if that host is the store's, name it as an endpoint",
      call.subject, to.peer.url(), has_token ? "the session token" : secret->first);
}

}  // namespace

Session Session::without_stop() const {
  const auto context = std::make_shared<Context>(context_);
  context->stop = {};
  Session session(client_, name_, *context);
  session.own_context_ = context;
  return session;
}

std::string Session::url(std::string_view key) const {
  return key.empty() ? "s3://" + name_ : fmt::format("s3://{}/{}", name_, key);
}

std::string Session::subject(const Request& request) const {
  const auto prefix = request.query.find("prefix");
  return fmt::format("{} {}", request.verb,
                     url(prefix == request.query.end() ? request.key : prefix->second));
}

Reply Session::send(const Request& request) {
  // The user's headers win over those that a copy takes from its source.
  Fields headers = client_.headers().for_request(request.method, request.key, request.query);
  headers.insert(request.headers.begin(), request.headers.end());

  std::shared_ptr<Bucket> where = bucket();
  std::optional<RequestUrl> redirect;
  for (int resends = 0;; ++resends) {
    const auto credentials = client_.credentials().current(context_.stop);
    Reply reply = send_once(request, headers, *where, credentials.get(), redirect);
    // S3 refuses a customer's key for an object that was stored without one.
    if (Fields plain = reply.status == 400 && is_read(request.method) ? headers : Fields();
        remove_customer_key(plain)) {
      Reply second = send_once(request, plain, *where, credentials.get(), redirect);
      if (second.status != 400) reply = std::move(second);
    }
    if (reply.is_ok() || resends == max_resends) return reply;

    if (const auto region = region_named_by(reply); region && *region != where->region) {
      where = client_.bucket(name_, context_, region);
      if (where->is_aws) redirect.reset();
    } else if (is_redirect(request.method, reply)) {
      const Peer& peer = where->transport->path_set().endpoints[reply.endpoint].peer;
      redirect = follow_redirect(redirect.value_or(url_for(request, *where, peer)),
                                 reply.header("location"), request.method, name_, request.key,
                                 subject(request));
    } else if (resends < max_resends_of_denied_write && may_have_raced_a_removal(request, reply)) {
      context_.runtime.sleep(context_.runtime.jitter(pause_after_denied_write), context_.stop);
    } else if (may_have_come_late(reply, context_.runtime.wall_time_ns()) ||
               (credentials && may_be_stale_credentials(request, reply) &&
                client_.credentials().renew(*credentials, context_.stop))) {
      continue;
    } else {
      if (may_hide_region(request, reply)) send(smallest_get_like(request));
      if (bucket() == where) return reply;
      where = bucket();
    }
  }
}

Reply Session::send(Request request, std::string_view bytes, Integrity integrity) {
  MemoryPayload payload(bytes);
  HeaderChecksumBody body(payload, integrity, context_);
  request.body = &body;
  return send(request);
}

Reply Session::send_once(const Request& request, const Fields& headers, const Bucket& bucket,
                         const Credentials* credentials,
                         const std::optional<RequestUrl>& redirect) {
  HttpCall call{.method = request.method,
                .subject = subject(request),
                .options = request.options,
                .body = request.body,
                .download = request.download,
                .needs_new_connection = request.needs_new_connection};
  if (call.options.endpoints.size() != bucket.transport->path_set().endpoints.size()) {
    call.options.endpoints.clear();
  }
  if (request.body != nullptr) {
    call.options.direction = Direction::up;
    call.options.bytes = request.body->size();
  } else if (request.download != nullptr) {
    if (!request.download->adopt) call.options.bytes = request.download->size();
    call.options.resumes = true;
    request.download->filled_bytes = 0;
  }
  call.classify = [&](const Response& response) { return classify(request, response); };
  unsigned sends = 0;
  call.sends = &sends;
  const Fields sent = redirect ? headers_for_redirect(headers, *redirect, bucket, client_.headers(),
                                                      credentials, call)
                               : headers;
  call.address = [&](const Peer& peer) {
    const RequestUrl url = redirect ? *redirect : url_for(request, bucket, peer);
    HttpCall::Target target{url.text(), sent};
    target.headers["host"] = url.peer.authority();
    if (request.body != nullptr) request.body->add_headers(target.headers);
    if (credentials != nullptr && !url.is_presigned) {
      sign({request.method, url.path, url.query, bucket.region, context_.runtime.wall_time_ns()},
           *credentials, target.headers);
    }
    return target;
  };

  Reply reply{bucket.transport->perform(call, context_)};
  reply.sends = sends;
  ServerError error = error_in(request, reply);
  reply.code = std::move(error.code);
  if (!reply.is_ok()) {
    for (const auto& [name, value] : sent) {
      if (client_.headers().has(name)) reply.extra_headers.push_back(name);
    }
  }
  if (!client_.headers().is_secret_in(error.message) &&
      (credentials == nullptr || !quotes_secret(error.message, credentials->session_token)))
    reply.message = error.message.substr(0, max_quoted_message);
  return reply;
}

Reply Session::require(const Request& request) {
  Reply reply = send(request);
  if (!reply.is_ok()) fail_with(request, reply);
  return reply;
}

void Session::fail_with(const Request& request, const Reply& reply) {
  const auto where = bucket();
  const Endpoint& endpoint = where->transport->path_set().endpoints.at(reply.endpoint);
  std::string cause = reply.code.empty() ? fmt::format("HTTP {}", reply.status) : reply.code;
  if (!reply.message.empty()) cause += fmt::format(" ({})", reply.message);
  CredentialSource& credentials = client_.credentials();
  const Advice advice = advice_on(request, reply,
                                  {name_, endpoint.peer, client_.headers(), credentials.origin(),
                                   credentials.current(context_.stop) != nullptr});
  fail(advice.kind, "cannot {}: {} says {}; {}", subject(request), endpoint.name, cause,
       advice.text);
}

}  // namespace railyard::s3
