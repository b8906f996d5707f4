#include "store/s3/scratch.hpp"

#include <algorithm>
#include <utility>

#include "store/memory_payload.hpp"
#include "store/s3/capability_probe.hpp"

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
    if (may_exist_) remove("");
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
  throw_if_stopped(session_.context().stop);
  Request put = request("PUT");
  put.headers = std::move(headers);
  put.body = &body;
  const bool existed = std::exchange(may_exist_, true);
  Reply reply = unstoppable_.send(put);
  const std::string_view version = reply.header("x-amz-version-id");
  if (reply.is_ok() && !version.empty()) versions_.emplace_back(version);
  if (!reply.is_ok() || !version.empty()) may_exist_ = existed;
  return reply;
}

Reply Scratch::write(std::string_view bytes, Fields headers) {
  MemoryPayload payload(bytes);
  HeaderChecksumBody body(payload, Integrity::md5, session_.context());
  return write(body, std::move(headers));
}

bool Scratch::verifies_checksum(Integrity integrity) {
  throw_if_stopped(session_.context().stop);
  const bool existed = std::exchange(may_exist_, true);
  const bool refused = refuses_wrong_checksum(unstoppable_, request("PUT"), integrity);
  if (refused) may_exist_ = existed;
  return refused;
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
