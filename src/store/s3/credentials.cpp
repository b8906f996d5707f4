#include "store/s3/credentials.hpp"

#include <algorithm>
#include <limits>

#include "base/error.hpp"
#include "base/text.hpp"
#include "store/s3/credential_chain.hpp"
#include "store/s3/profile.hpp"

namespace railyard::s3 {
namespace {

constexpr Duration renewal_margin = 300s;
// How long a refresh that failed, or found nothing new, stands before another is tried.
constexpr Duration pause_between_refreshes = 1s;
// How long temporary credentials that replaced refused ones are kept, if they are refused too.
constexpr Duration pause_between_reissues = 60s;
// How long requests stay anonymous before a service that gave no reply is asked again.
constexpr Duration pause_after_no_reply = 60s;
constexpr std::int64_t never = std::numeric_limits<std::int64_t>::max();

// Credentials that live only briefly are renewed halfway, not at every request.
std::int64_t renewal_time_ns(std::int64_t now_ns, std::int64_t expires_ns) {
  if (expires_ns == never) return never;
  return expires_ns - std::min(renewal_margin.count(), (expires_ns - now_ns) / 2);
}

}  // namespace

CredentialSource::CredentialSource(const Config& config, Runtime& runtime)
    : settings_(config.settings), anonymous_(config.anonymous), runtime_(runtime) {
  if (anonymous_) held_ = {nullptr, settings_.get("anonymous").origin, never, never};
}

CredentialSource::Held CredentialSource::snapshot() {
  const std::lock_guard lock(held_mutex_);
  return held_;
}

CredentialSource::Held CredentialSource::find(const std::stop_token& stop) {
  const CredentialContext context{settings_, runtime_, stop};
  const Held last = snapshot();
  FoundCredentials found = find_user_credentials(context);
  const bool is_users = static_cast<bool>(found);
  // A file may be empty while it is rewritten. The process must not go on under the host's role
  // then, nor anonymously.
  if (!found && !last.is_users) found = find_host_credentials(context);
  if (!found.credentials) {
    const std::string why = found.origin.empty() ? "" : ": " + found.origin;
    if (last.credentials) {
      fail(ErrorKind::denied, "{} no longer gives credentials{}; put them back", last.origin, why);
    }
    const std::int64_t retry_ns =
        found.is_unanswered ? runtime_.wall_time_ns() + pause_after_no_reply.count() : never;
    return {nullptr, "none found" + why, retry_ns, never};
  }
  const std::int64_t now_ns = runtime_.wall_time_ns();
  const std::int64_t expires_ns = found.credentials->expires_ns.value_or(never);
  if (expires_ns <= now_ns) {
    fail(ErrorKind::denied, "{} gave credentials that have expired; sign in, or check the clock",
         found.origin);
  }
  return {std::make_shared<const Credentials>(std::move(*found.credentials)), found.origin,
          renewal_time_ns(now_ns, expires_ns), expires_ns, is_users};
}

void CredentialSource::refresh(const std::stop_token& stop) {
  if (failure_ && runtime_.now() < failure_stands_until_) throw Error(*failure_);
  try {
    Held found = find(stop);
    failure_.reset();
    const std::lock_guard lock(held_mutex_);
    held_ = std::move(found);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) throw;  // Other calls were not stopped.
    failure_ = error;
    failure_stands_until_ = runtime_.now() + pause_between_refreshes;
    throw;
  }
}

std::shared_ptr<const Credentials> CredentialSource::current(const std::stop_token& stop) {
  const auto is_before = [&](std::int64_t time_ns) { return runtime_.wall_time_ns() < time_ns; };
  const Held held = snapshot();
  if (is_before(held.renew_at_ns)) return held.credentials;

  // While the old credentials still work, one thread renews them and the others carry on.
  std::unique_lock lock(refresh_mutex_, std::try_to_lock);
  if (!lock && is_before(held.usable_until_ns)) return held.credentials;
  if (!lock) lock.lock();
  try {
    if (!is_before(snapshot().renew_at_ns)) refresh(stop);
  } catch (const Error&) {
    if (!is_before(held.usable_until_ns)) throw;
  }
  return snapshot().credentials;
}

bool CredentialSource::renew(const Credentials& refused, const std::stop_token& stop) {
  if (anonymous_) return false;
  const auto has_others = [&] {
    const auto held = snapshot().credentials;
    return held && *held != refused;
  };

  const std::lock_guard lock(refresh_mutex_);
  if (has_others()) return true;
  if (runtime_.now() < refusal_stands_until_) return false;
  try {
    refresh(stop);
  } catch (const Error& error) {
    // The refusal may have nothing to do with credentials that are still good.
    if (error.kind() == ErrorKind::cancelled ||
        runtime_.wall_time_ns() >= snapshot().usable_until_ns)
      throw;
  }
  if (!has_others()) {
    refusal_stands_until_ = runtime_.now() + pause_between_refreshes;
    return false;
  }
  // STS issues new credentials whenever it is asked. Without a pause, each request that the role
  // may not make would fetch several sets.
  if (snapshot().usable_until_ns != never) {
    refusal_stands_until_ = runtime_.now() + pause_between_reissues;
  }
  return true;
}

std::string CredentialSource::origin() {
  if (snapshot().origin.empty()) current();
  return snapshot().origin;
}

Settings::Value configured_region(const Settings& settings) {
  auto region = first_variable(settings, {"AWS_REGION", "AWS_DEFAULT_REGION"});
  if (!region) region = Profile::load(settings).get("region");
  if (!region) return {"us-east-1", "default"};
  if (!is_printable(region->text) || region->text.find_first_of(" /,") != std::string::npos) {
    fail(ErrorKind::invalid, "{}: '{}' cannot be a region; use a name such as us-east-1",
         region->origin, region->text);
  }
  return *region;
}

Settings::Value configured_ca_bundle(const Settings& settings) {
  if (auto path = first_variable(settings, {"AWS_CA_BUNDLE"})) return *path;
  return Profile::load(settings).get("ca_bundle").value_or(Settings::Value{"", "default"});
}

}  // namespace railyard::s3
