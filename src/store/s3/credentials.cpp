#include "store/s3/credentials.hpp"

#include <algorithm>
#include <limits>
#include <mutex>

#include "base/error.hpp"
#include "base/text.hpp"
#include "store/s3/credential_chain.hpp"
#include "store/s3/profile.hpp"

namespace railyard::s3 {
namespace {

constexpr Duration renewal_margin = 300s;
// How long a refresh that failed, or found nothing new, stands before another is tried.
constexpr Duration pause_between_refreshes = 1s;
constexpr std::int64_t never = std::numeric_limits<std::int64_t>::max();

// What the last refresh found.
struct Held {
  std::shared_ptr<const Credentials> credentials;
  std::string origin;  // Empty before the first refresh.
  std::int64_t renew_at_ns = 0;
  std::int64_t usable_until_ns = 0;
};

// Credentials that live only briefly are renewed halfway, not at every request.
std::int64_t renewal_time_ns(std::int64_t now_ns, std::int64_t expires_ns) {
  if (expires_ns == never) return never;
  return expires_ns - std::min(renewal_margin.count(), (expires_ns - now_ns) / 2);
}

}  // namespace

struct CredentialSource::State {
  State(const Config& config, Runtime& clock)
      : settings(config.settings), anonymous(config.anonymous), runtime(clock) {
    if (anonymous) held = {nullptr, settings.get("anonymous").origin, never, never};
  }

  Held snapshot() {
    const std::lock_guard lock(held_mutex);
    return held;
  }

  void publish(Held next) {
    const std::lock_guard lock(held_mutex);
    held = std::move(next);
  }

  Held find() {
    auto found = find_credentials(settings);
    if (!found) {
      const Held last = snapshot();
      // Perhaps the file is being rewritten. Signed access never turns into anonymous access.
      if (last.credentials) {
        fail(ErrorKind::denied, "{} no longer gives credentials; put them back", last.origin);
      }
      return {nullptr, "none found", never, never};
    }
    const std::int64_t now_ns = runtime.wall_time_ns();
    const std::int64_t expires_ns = found->credentials.expires_ns.value_or(never);
    if (expires_ns <= now_ns) {
      fail(ErrorKind::denied, "{} gave credentials that have expired; sign in, or check the clock",
           found->origin);
    }
    return {std::make_shared<const Credentials>(std::move(found->credentials)), found->origin,
            renewal_time_ns(now_ns, expires_ns), expires_ns};
  }

  // The caller must hold refresh_mutex.
  void refresh() {
    if (failure && runtime.now() < failure_stands_until) throw Error(*failure);
    try {
      publish(find());
      failure.reset();
    } catch (const Error& error) {
      failure = error;
      failure_stands_until = runtime.now() + pause_between_refreshes;
      throw;
    }
  }

  const Settings settings;
  const bool anonymous;
  Runtime& runtime;

  // A refresh may run a program, so it has a mutex of its own, which is taken before held_mutex.
  std::mutex refresh_mutex;
  std::optional<Error> failure;
  Instant failure_stands_until;
  Instant refusal_stands_until = Instant::min();

  std::mutex held_mutex;
  Held held;
};

CredentialSource::CredentialSource(const Config& config, Runtime& runtime)
    : state_(std::make_unique<State>(config, runtime)) {}

CredentialSource::~CredentialSource() = default;

std::shared_ptr<const Credentials> CredentialSource::current() {
  const auto is_before = [&](std::int64_t time_ns) {
    return state_->runtime.wall_time_ns() < time_ns;
  };
  const Held held = state_->snapshot();
  if (is_before(held.renew_at_ns)) return held.credentials;

  // While the old credentials still work, one thread renews them and the others carry on.
  std::unique_lock lock(state_->refresh_mutex, std::try_to_lock);
  if (!lock && is_before(held.usable_until_ns)) return held.credentials;
  if (!lock) lock.lock();
  try {
    if (!is_before(state_->snapshot().renew_at_ns)) state_->refresh();
  } catch (const Error&) {
    if (!is_before(held.usable_until_ns)) throw;
  }
  return state_->snapshot().credentials;
}

bool CredentialSource::renew(const Credentials& refused) {
  if (state_->anonymous) return false;
  const auto has_others = [&] {
    const auto held = state_->snapshot().credentials;
    return held && *held != refused;
  };

  const std::lock_guard lock(state_->refresh_mutex);
  if (has_others()) return true;
  if (state_->runtime.now() < state_->refusal_stands_until) return false;
  state_->refresh();
  if (has_others()) return true;
  state_->refusal_stands_until = state_->runtime.now() + pause_between_refreshes;
  return false;
}

std::string CredentialSource::origin() {
  if (state_->snapshot().origin.empty()) current();
  return state_->snapshot().origin;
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
