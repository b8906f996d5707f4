// The rounds of a probe. A round's requests are sent together.
//
//   1. Write a scratch object.
//   2. If there are other endpoints, ask each for it.
//   3. Write it again with a wrong checksum, which should be refused. If the caller needs
//      create-if-absent, race to create a second object, through all endpoints.
//   4. If the checksum was refused, write the first with a wrong trailer, and with a right one.
//   5. Remove them.
//
// A later probe, for an endpoint that has come alive or for the race, leaves out what is known.

#include "store/s3/capability_probe.hpp"

#include <algorithm>
#include <mutex>
#include <set>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "io/parallel.hpp"
#include "store/foreign_endpoint.hpp"
#include "store/s3/write_tests.hpp"

namespace railyard::s3 {
namespace {

constexpr std::size_t endpoints_asked_at_once = 16;
constexpr Duration reprobe_interval = 250ms;
// An endpoint that takes longer than this to answer is probed again later, and delays nothing.
constexpr Duration endpoint_timeout = 300ms;
constexpr Duration pause_after_no_answer = 2s;
constexpr Duration removal_timeout = 5s;

std::vector<bool> only(std::size_t endpoint, std::size_t count) {
  std::vector<bool> chosen(count);
  chosen[endpoint] = true;
  return chosen;
}

bool any(const std::vector<bool>& flags) { return std::ranges::count(flags, true) > 0; }

[[noreturn]] void fail_foreign_endpoint(Session& session, const std::vector<std::string>& foreign,
                                        const std::vector<std::string>& others) {
  throw ForeignEndpoint(session.url(""), join(foreign, " and "), join(others, " and "));
}

// Nothing if the endpoint does not answer in time.
std::optional<Reply> ask(Session& session, Request request, std::vector<bool> endpoints,
                         Duration timeout) {
  request.options.endpoints = std::move(endpoints);
  request.options.timeout = timeout;
  try {
    return session.send(request);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unavailable) throw;
    return std::nullopt;
  }
}

class CapabilityProbe {
 public:
  CapabilityProbe(Session& session, const std::string& prefix)
      : session_(session),
        key_(prefix + ".railyard-probe-" + session.context().runtime.random_id()) {}
  CapabilityProbe(const CapabilityProbe&) = delete;

  ~CapabilityProbe() {
    try {
      Session session = session_.without_stop();
      const bool is_stopping = session_.context().stop.token().stop_requested();
      parallel_for(written_.size(), written_.size(), [&](std::size_t index) {
        // Credentials that may not delete leave these few bytes behind.
        ask(session, {.method = "DELETE", .verb = "remove", .key = written_[index].key},
            written_[index].endpoints, timeout() + (is_stopping ? 0s : removal_timeout));
      });
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    }
  }

  void run(bool with_race) {
    ProbeResults known = session_.bucket()->snapshot();
    const bool only_races = with_race && known.capabilities && any(known.writable);
    if (!only_races) write();
    // The write may have found the bucket in another region.
    const auto bucket = session_.bucket();
    known = bucket->snapshot();
    std::vector<bool>& writable = known.writable;
    const bool all_answered = only_races || compare_endpoints(*bucket->transport, writable);
    if (!only_races) written_.front().endpoints = writable;

    std::vector<std::function<void()>> tests;
    if (with_race) tests.emplace_back([&] { known.create_if_absent = race(writable); });
    if (!known.capabilities && !only_races)
      tests.emplace_back([&] { known.capabilities = tests_on(key_, writable).capabilities(); });
    parallel_for(tests.size(), tests.size(), [&](std::size_t index) { tests[index](); });

    const std::lock_guard lock(bucket->mutex);
    if (with_race) bucket->results.create_if_absent = known.create_if_absent;
    if (only_races) return;
    bucket->results.capabilities = known.capabilities;
    bucket->results.writable = writable;
    for (std::size_t endpoint = 0; endpoint < writable.size(); ++endpoint) {
      if (writable[endpoint]) bucket->results.verified[endpoint] = true;
    }
    bucket->results.next_probe =
        session_.now() + (all_answered ? reprobe_interval : pause_after_no_answer);
  }

  bool spares_existing_object() {
    write();
    Request request = put();
    request.headers["if-none-match"] = "*";
    request.options.endpoints = written_.front().endpoints;
    return session_.send(request, scratch_bytes).status == 412;
  }

 private:
  struct ScratchObject {
    std::string key;
    std::vector<bool> endpoints;
  };

  [[nodiscard]] Duration timeout() const { return endpoint_timeout + 2 * write_time_; }
  [[nodiscard]] Request put() const { return {.method = "PUT", .verb = "write", .key = key_}; }

  void write() {
    Request request = put();
    const std::vector<bool> writable = session_.bucket()->snapshot().writable;
    if (any(writable)) request.options.endpoints = writable;
    const Instant started = session_.now();
    Reply reply;
    try {
      reply = session_.send(request, scratch_bytes);
    } catch (const Error& error) {
      // The write may have arrived all the same.
      if (error.kind() == ErrorKind::cancelled)
        written_.push_back({key_, request.options.endpoints});
      throw;
    }
    write_time_ = session_.now() - started;
    const std::vector<bool> endpoint =
        only(reply.endpoint, session_.bucket()->transport->path_set().endpoints.size());
    if (!reply.is_ok()) {
      // Finds out whether it is just this endpoint that lacks the bucket.
      if (reply.status == 404)
        send_read(session_, {.method = "HEAD", .verb = "find", .options = {.endpoints = endpoint}});
      session_.fail_with({.verb = "write in", .key = std::string(parent_of(key_))}, reply);
    }
    first_ = reply.endpoint;
    written_.push_back({key_, endpoint});
  }

  WriteTests tests_on(const std::string& key, const std::vector<bool>& writable) {
    Request request = put();
    request.key = key;
    request.options.endpoints = writable;
    return {session_, request, [this](const Request& each) { return session_.send(each); }};
  }

  bool race(const std::vector<bool>& writable) {
    const std::string key = key_ + "-race";
    written_.push_back({key, writable});
    const Instant started = session_.now();
    const bool is_atomic = tests_on(key, writable).has_one_winner();
    write_time_ = std::max(write_time_, session_.now() - started);
    return is_atomic;
  }

  bool compare_endpoints(Transport& transport, std::vector<bool>& writable) {
    writable[first_] = true;
    const std::vector<bool> live = transport.live_endpoints(true);
    std::vector<int> statuses(live.size());
    std::vector<std::size_t> unknown;
    for (std::size_t endpoint = 0; endpoint < live.size(); ++endpoint) {
      if (live[endpoint] && !writable[endpoint]) unknown.push_back(endpoint);
    }
    parallel_for(unknown.size(), endpoints_asked_at_once, [&](std::size_t index) {
      const auto reply = ask(session_, {.method = "HEAD", .verb = "read", .key = key_},
                             only(unknown[index], live.size()), timeout());
      statuses[unknown[index]] = reply ? reply->status : 0;
    });

    // If the credentials may not read, a refusal is the same everywhere and tells nothing.
    const bool may_read = std::ranges::count(statuses, 403) == 0 ||
                          session_
                              .send({.method = "HEAD",
                                     .verb = "read",
                                     .key = key_,
                                     .options = {.endpoints = only(first_, live.size())}})
                              .is_ok();
    std::vector<std::string> agreeing;
    std::vector<std::string> differing;
    for (std::size_t endpoint = 0; endpoint < live.size(); ++endpoint) {
      const int status = statuses[endpoint];
      if (status == 200 || (status == 403 && !may_read)) writable[endpoint] = true;
      if (!writable[endpoint] && status == 0) continue;
      (writable[endpoint] ? agreeing : differing)
          .push_back(transport.path_set().endpoints[endpoint].name);
    }
    // The scratch object may itself have gone to the foreign endpoint, so the majority decides.
    if (differing.size() > agreeing.size()) fail_foreign_endpoint(session_, agreeing, differing);
    if (!differing.empty()) fail_foreign_endpoint(session_, differing, agreeing);
    return std::ranges::all_of(unknown, [&](std::size_t endpoint) { return writable[endpoint]; });
  }

  Session& session_;
  std::string key_;
  std::size_t first_ = 0;
  std::vector<ScratchObject> written_;
  Duration write_time_{};
};

// Whether a live endpoint has not been probed yet, and the next probe is due.
bool is_due(Bucket& bucket, Instant now) {
  const ProbeResults results = bucket.snapshot();
  if (std::ranges::count(results.writable, false) == 0) return false;
  if (!any(results.writable)) return true;
  if (now < results.next_probe) return false;
  return !std::ranges::equal(bucket.transport->live_endpoints(false), results.writable,
                             [](bool live, bool known) { return known || !live; });
}

// Probes until `result` is known.
template <class T>
T probed(Session& session, const std::string& prefix, std::optional<T> ProbeResults::* result,
         bool with_race) {
  for (;;) {
    const auto bucket = session.bucket();
    if (const std::optional<T> known = bucket->snapshot().*result) return *known;
    // It outlives the lock, so that nobody waits for the removal of its scratch objects.
    CapabilityProbe probe(session, prefix);
    const std::lock_guard probe_lock(bucket->probe_mutex);
    if (!(bucket->snapshot().*result).has_value()) probe.run(with_race);
  }
}

// Asks an endpoint for an object that a verified one has shown, and verifies it if it has that.
bool verify_by_shown_key(Session& session, Bucket& bucket, std::size_t endpoint, Duration timeout) {
  std::unique_lock lock(bucket.mutex);
  const Request head{.method = "HEAD", .verb = "read", .key = bucket.shown_key};
  const std::vector<bool> asked = only(endpoint, bucket.results.verified.size());
  lock.unlock();
  const auto reply = head.key.empty() ? std::nullopt : ask(session, head, asked, timeout);
  if (!reply || !reply->is_ok()) return false;
  lock.lock();
  bucket.results.verified[endpoint] = true;
  return true;
}

// Another endpoint's reply to a read for which the unverified endpoint `first` has found nothing.
// Returns nothing if `first` is to be believed after all: it has been verified meanwhile, or no
// endpoint is verified and all others are dead or failing. One that is only slow is waited for.
std::optional<Reply> second_opinion(Session& session, Bucket& bucket, const Request& request,
                                    std::size_t first, Duration timeout) {
  Transport& transport = *bucket.transport;
  const Instant deadline = session.now() + session.config().policy.transaction_timeout;
  for (;; timeout = std::min<Duration>(2 * timeout, deadline - session.now())) {
    std::vector<bool> others = bucket.snapshot().verified;
    if (others[first]) return std::nullopt;
    const bool is_store_known = any(others);
    if (!is_store_known) others = transport.live_endpoints(true);
    others[first] = false;
    bool is_out_of_retries = false;
    if (any(others)) {
      const Instant asked = session.now();
      if (auto second = ask(session, request, others, timeout)) return second;
      is_out_of_retries = session.now() - asked < timeout;
    }

    if (is_store_known) {
      if (verify_by_shown_key(session, bucket, first, timeout)) return std::nullopt;
    } else {
      others = transport.healthy_endpoints();
      others[first] = false;
      if (is_out_of_retries || !any(others)) return std::nullopt;
    }
    if (!is_out_of_retries && session.now() < deadline) continue;
    const auto& endpoints = transport.path_set().endpoints;
    fail(ErrorKind::unavailable,
         "cannot {}: {} finds nothing, but has shown no object of this store, and {} does not "
         "answer; check that endpoint, or take it out of the list",
         session.subject(request), endpoints[first].name,
         endpoints[std::ranges::find(others, true) - others.begin()].name);
  }
}

}  // namespace

Capabilities capabilities_of(Session& session, const std::string& prefix) {
  return probed(session, prefix, &ProbeResults::capabilities, /*with_race=*/false);
}

bool has_create_if_absent(Session& session, const std::string& prefix) {
  return probed(session, prefix, &ProbeResults::create_if_absent, /*with_race=*/true);
}

bool spares_existing_object(Session& session, const std::string& prefix) {
  return CapabilityProbe(session, prefix).spares_existing_object();
}

std::string race_proof(const Bucket& bucket) {
  std::set<std::string> urls;
  for (const Endpoint& endpoint : bucket.transport->path_set().endpoints)
    urls.insert(endpoint.peer.url());
  std::string way = bucket.name;
  for (const std::string& url : urls) way.append(" ").append(url);
  return short_digest(way);
}

void accept_race_proof(Bucket& bucket, std::string_view proof) {
  if (proof != race_proof(bucket)) return;
  const std::lock_guard lock(bucket.mutex);
  if (!bucket.results.create_if_absent.has_value()) bucket.results.create_if_absent = true;
}

std::vector<bool> endpoints_for_writing(Session& session, const std::string& prefix) {
  const auto bucket = session.bucket();
  if (is_due(*bucket, session.now())) {
    std::unique_lock probe_lock(bucket->probe_mutex, std::try_to_lock);
    if (!probe_lock && !any(session.bucket()->snapshot().writable)) probe_lock.lock();
    if (probe_lock && is_due(*bucket, session.now()))
      CapabilityProbe(session, prefix).run(/*with_race=*/false);
  }
  // The probe may have found the bucket in another region, or its endpoints may have moved since.
  const std::vector<bool> writable = session.bucket()->snapshot().writable;
  return any(writable) ? writable : endpoints_for_writing(session, prefix);
}

std::vector<bool> endpoints_without_probe(Session& session) {
  const auto bucket = session.bucket();
  const ProbeResults known = bucket->snapshot();
  if (any(known.writable)) return known.writable;
  const std::vector<bool> candidates =
      any(known.verified) ? known.verified : bucket->transport->live_endpoints(true);
  const auto first = std::ranges::find(candidates, true) - candidates.begin();
  return only(any(candidates) ? static_cast<std::size_t>(first) : 0, candidates.size());
}

std::vector<bool> endpoints_for_removal(Session& session, const std::string& prefix) {
  try {
    return endpoints_for_writing(session, prefix);
  } catch (const Error& error) {
    const bool refused = error.kind() == ErrorKind::no_space || error.kind() == ErrorKind::denied;
    std::vector<bool> verified = session.bucket()->snapshot().verified;
    if (!refused || !any(verified)) throw;
    return verified;
  }
}

Reply send_read(Session& session, Request request,
                const std::function<bool(const Reply&)>& finds_nothing) {
  const auto is_nothing = [&](const Reply& reply) {
    return reply.status == 404 || (reply.is_ok() && finds_nothing && finds_nothing(reply));
  };
  const auto is_something = [&](const Reply& reply) { return reply.is_ok() && !is_nothing(reply); };
  const Instant started = session.now();
  Reply reply = session.send(request);
  const Duration took = session.now() - started;

  const auto bucket = session.bucket();
  std::unique_lock lock(bucket->mutex);
  bucket->forget_moved_endpoints();
  std::vector<bool>& verified = bucket->results.verified;
  if (reply.endpoint >= verified.size()) return reply;
  if (is_something(reply)) {
    verified[reply.endpoint] = true;
    if (bucket->shown_key.empty()) bucket->shown_key = request.key;
  }
  if (verified[reply.endpoint] || !is_nothing(reply)) return reply;
  lock.unlock();

  const auto second =
      second_opinion(session, *bucket, request, reply.endpoint, endpoint_timeout + 2 * took);
  const bool has_more = second && (is_something(*second) || (second->is_ok() && !reply.is_ok()));
  if (!has_more) return reply;

  // The object may have been created between the two requests, so ask the first endpoint again.
  const auto& endpoints = bucket->transport->path_set().endpoints;
  request.options.endpoints = only(reply.endpoint, endpoints.size());
  reply = session.send(request);
  if (is_something(reply)) return reply;
  fail_foreign_endpoint(session, {endpoints[reply.endpoint].name},
                        {endpoints[second->endpoint].name});
}

}  // namespace railyard::s3
