#include "store/s3/scratch.hpp"

#include <algorithm>
#include <utility>

#include "store/memory_payload.hpp"
#include "store/s3/multipart.hpp"

namespace railyard::s3 {
namespace {

constexpr Duration max_silence = 5s;

}  // namespace

Scratch::Scratch(Session& session, const std::string& prefix, std::size_t path)
    : session_(session),
      unstoppable_(session.without_stop()),
      key_(prefix + ".railyard-check-" + session.context().runtime.random_id()),
      path_(path) {}

Scratch::~Scratch() {
  try {
    if (possible_writes_ > 0) remove("");
    for (const std::string& version : versions_) remove(version);
  } catch (const std::exception& error) {
    session_.context().notify(fmt::format("a scratch object may be left: {}", error.what()));
  }
}

void Scratch::remove(const std::string& version) {
  Request removal = request("DELETE");
  if (!version.empty()) removal.query["versionId"] = version;
  try {
    unstoppable_.require(removal);
  } catch (const Error&) {
    // The path may have died since the write, and a version may not be ours to remove.
    removal.options.path.reset();
    removal.query.clear();
    unstoppable_.require(removal);
  }
}

Request Scratch::request(std::string_view method) const {
  const Duration timeout = std::min(max_silence, session_.config().policy.transaction_timeout);
  const std::string_view verb = method == "PUT" ? "write" : method == "DELETE" ? "remove" : "read";
  return {
      .method = method, .verb = verb, .key = key_, .options = {.timeout = timeout, .path = path_}};
}

Reply Scratch::write(HeaderChecksumBody& body, Fields headers) {
  Request put = request("PUT");
  put.headers = std::move(headers);
  put.body = &body;
  return send_write(put);
}

Reply Scratch::send_write(const Request& put) {
  throw_if_stopped(session_.context().stop);
  ++possible_writes_;
  Reply reply = unstoppable_.send(put);
  note_version(reply);
  return reply;
}

// Takes back the count of a write that has failed, or has made a version.
void Scratch::note_version(const Reply& reply) {
  const std::string_view version = reply.header("x-amz-version-id");
  const bool has_version = !version.empty() && version != "null";
  if (!reply.is_ok() || has_version) --possible_writes_;
  const std::lock_guard lock(mutex_);
  if (reply.is_ok() && has_version) versions_.emplace_back(version);
}

void Scratch::remove_now() {
  note_version(unstoppable_.require(request("DELETE")));
  possible_writes_ = 0;
}

WriteTests Scratch::tests() {
  return {session_, request("PUT"), [this](const Request& put) { return send_write(put); }};
}

void Scratch::write_as_file(Payload& payload, Capabilities capabilities) {
  const auto body = body_for(payload, best_integrity(capabilities), capabilities.checks_trailers,
                             session_.context());
  Request put = request("PUT");
  put.headers = session_.extra_headers().for_scratch_file();
  put.body = body.get();
  const Reply reply = send_write(put);
  if (!reply.is_ok()) session_.fail_with(put, reply);
}

void Scratch::write_in_parts(Payload& payload, Capabilities capabilities) {
  throw_if_stopped(session_.context().stop);
  const Request put = request("PUT");
  Request begin = put;
  begin.headers = session_.extra_headers().for_scratch_file();
  const std::string upload = begin_multipart(unstoppable_, begin, best_integrity(capabilities));
  try {
    const std::string part =
        put_multipart(unstoppable_, put, upload, {}, payload, capabilities.checks_trailers);
    ++possible_writes_;
    if (!finish_multipart(unstoppable_, put, upload, {part}))
      fail(ErrorKind::failed, "cannot write {}: the upload has gone", session_.url(key_));
  } catch (const Error&) {
    try {
      abort_multipart(unstoppable_, request("DELETE"), upload);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error is the one to tell.
    }
    throw;
  }
  if (const Reply reply = unstoppable_.send(request("HEAD")); reply.is_ok()) note_version(reply);
}

Reply Scratch::write(std::string_view bytes, Fields headers) {
  MemoryPayload payload(bytes);
  HeaderChecksumBody body(payload, Integrity::md5, session_.context());
  return write(body, std::move(headers));
}

Finding finding_from(const Error& error) {
  if (error.kind() == ErrorKind::cancelled) fail_cancelled();
  std::string_view text = error.what();
  if (const std::size_t colon = text.find(": "); colon != std::string_view::npos) {
    text.remove_prefix(colon + 2);
  }
  const std::size_t end = std::min(text.find("; "), text.size());
  return {.fatal = error.kind() != ErrorKind::unavailable,
          .problem = std::string(text.substr(0, end)),
          .fix = std::string(text.substr(std::min(end + 2, text.size())))};
}

}  // namespace railyard::s3
