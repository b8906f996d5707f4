#include "other_user.hpp"

#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <limits>

#include "hosts.hpp"

namespace railyard::cli {
namespace {

// The user's own programs, such as a credential_process, get the environment. So only variables
// that say where the store is, and where this process stands in a launch, stay in it.
constexpr auto kept_prefixes = std::to_array<std::string_view>(
    {"PATH", "LANG", "RAILYARD_", "S3_", "AWS_ENDPOINT_URL", "AWS_REGION", "AWS_DEFAULT_REGION",
     "AWS_CA_BUNDLE", "AWS_EC2_METADATA_DISABLED"});
constexpr gid_t no_group = 65534;

struct Account {
  uid_t id = 0;
  gid_t group = no_group;
  std::string name;  ///< Empty if the id has no entry, as for a user who has been removed.
  std::string home;
};

// NOLINTBEGIN(concurrency-mt-unsafe): only the main thread looks up users.
Account account_of(uid_t id) {
  const passwd* entry = ::getpwuid(id);
  return entry != nullptr ? Account{id, entry->pw_gid, entry->pw_name, entry->pw_dir} : Account{id};
}

Account account_of(const std::string& user) {
  if (const auto id = parse_unsigned(user); id && *id < std::numeric_limits<uid_t>::max())
    return account_of(static_cast<uid_t>(*id));
  if (const passwd* entry = ::getpwnam(user.c_str())) return account_of(entry->pw_uid);
  fail(ErrorKind::invalid, "there is no user '{}'; give a name or a number", user);
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace

Settings become_user(const std::string& user, const Settings& settings) {
  const Account account = account_of(user);
  if (account.id == ::geteuid()) return settings;
  if (::geteuid() != 0) fail(ErrorKind::denied, "only root can work as {}; leave out --user", user);
  const int grouped = account.name.empty() ? ::setgroups(0, nullptr)
                                           : ::initgroups(account.name.c_str(), account.group);
  if (grouped != 0 || ::setgid(account.group) != 0 || ::setuid(account.id) != 0)
    fail_errno(errno, "become the user", user);

  Environment environment = with_settings(settings);
  std::erase_if(environment, [](const auto& variable) {
    return std::ranges::none_of(
        kept_prefixes, [&](std::string_view prefix) { return variable.first.starts_with(prefix); });
  });
  if (!account.name.empty()) environment.insert({{"HOME", account.home}, {"USER", account.name}});
  return Settings(environment);
}

std::string name_of_user(std::uint32_t id) {
  const std::string name = account_of(id).name;
  return name.empty() ? std::to_string(id) : name;
}

}  // namespace railyard::cli
