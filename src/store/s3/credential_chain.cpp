#include "store/s3/credential_chain.hpp"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/fork_guard.hpp"
#include "base/program.hpp"
#include "base/text.hpp"
#include "store/s3/profile.hpp"

namespace railyard::s3 {
namespace {

// What one source calls the three parts.
struct PartNames {
  const char* access_key;
  const char* secret_key;
  const char* session_token;
};

constexpr PartNames variable_names{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY",
                                   "AWS_SESSION_TOKEN"};
constexpr PartNames profile_names{"aws_access_key_id", "aws_secret_access_key",
                                  "aws_session_token"};
constexpr PartNames process_names{"AccessKeyId", "SecretAccessKey", "SessionToken"};

// `read` returns a part by its name, or an empty string.
template <class Reader>
std::optional<FoundCredentials> read_parts(const PartNames& names, std::string_view source,
                                           const Reader& read) {
  const auto checked = [&](const char* name) {
    std::string part = read(name);
    // A line break here would become one in a request's headers.
    if (!is_printable(part)) {
      fail(ErrorKind::invalid, "{} in {} holds a control character or is not UTF-8; copy it again",
           name, source);
    }
    return part;
  };
  Credentials found{checked(names.access_key), checked(names.secret_key),
                    checked(names.session_token)};
  const bool has_key = !found.access_key.empty();
  const bool has_secret = !found.secret_key.empty();
  if (!has_key && !has_secret) return std::nullopt;
  if (has_key != has_secret) {
    fail(ErrorKind::invalid, "{} has {} but no {}; set both, or neither", source,
         has_key ? names.access_key : names.secret_key,
         has_key ? names.secret_key : names.access_key);
  }
  return FoundCredentials{std::move(found), std::string(source)};
}

std::optional<FoundCredentials> from_environment(const Settings& settings) {
  auto found = read_parts(variable_names, "the environment", [&](const char* name) {
    return first_variable(settings, {name}).value_or(Settings::Value{}).text;
  });
  if (found) found->origin = variable_names.access_key;
  return found;
}

std::optional<FoundCredentials> from_keys(const ProfileSection& section) {
  return read_parts(profile_names, section.origin(),
                    [&](const char* name) { return section.get(name).value_or(""); });
}

// RFC 3339, such as "2030-01-31T12:00:00.5+01:00". With no zone it is UTC.
std::optional<std::int64_t> parse_time_ns(const std::string& text) {
  std::tm time{};
  const char* rest = ::strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &time);
  if (rest == nullptr) return std::nullopt;
  while (*rest == '.' || (*rest >= '0' && *rest <= '9')) ++rest;
  if (*rest != '\0') rest = ::strptime(rest, "%z", &time);
  if (rest == nullptr || *rest != '\0') return std::nullopt;

  const std::chrono::seconds offset(time.tm_gmtoff);
  // People write the year 9999 for "never", which nanoseconds cannot hold.
  time.tm_year = std::clamp(time.tm_year, 1970 - 1900, 2200 - 1900);
  const ForkGuard guard;
  return Duration(std::chrono::seconds(::timegm(&time)) - offset).count();
}

FoundCredentials from_process(const std::string& command, const ProfileSection& section,
                              const Environment& environment) {
  const std::string origin = "the credential_process of " + section.origin();
  std::string output;
  try {
    output = run_program(command, environment, origin);
  } catch (const Error& error) {
    throw_error(ErrorKind::denied, error.what());
  }

  // The parser's exceptions would quote the output.
  const auto reply = nlohmann::json::parse(output, nullptr, /*allow_exceptions=*/false);
  if (!reply.is_object() || reply.value("Version", nlohmann::json()) != 1) {
    fail(ErrorKind::denied, "{} did not print a JSON object with \"Version\": 1; correct it",
         origin);
  }
  const auto text_of = [&](const char* name) {
    const auto field = reply.value(name, nlohmann::json());
    if (!field.is_string() && !field.is_null()) {
      fail(ErrorKind::denied, "{} from {} is not a string; correct the program", name, origin);
    }
    return field.is_null() ? "" : field.get<std::string>();
  };

  auto found = read_parts(process_names, origin, text_of);
  if (!found) fail(ErrorKind::denied, "{} printed no AccessKeyId; correct it", origin);
  if (const std::string expiration = text_of("Expiration"); !expiration.empty()) {
    found->credentials.expires_ns = parse_time_ns(expiration);
    if (!found->credentials.expires_ns) {
      fail(ErrorKind::denied, "Expiration from {} is malformed; write it as 2030-01-31T12:00:00Z",
           origin);
    }
  }
  return *found;
}

[[noreturn]] void refuse_kind(std::string_view source, std::string_view key) {
  fail(ErrorKind::unsupported,
       "{} sets {}, but roles and single sign-on are not supported; use a profile with "
       "'credential_process = aws configure export-credentials --profile NAME'",
       source, key);
}

}  // namespace

std::optional<FoundCredentials> find_credentials(const Settings& settings) {
  if (settings.get("profile").text.empty()) {
    if (auto found = from_environment(settings)) return found;
    if (const auto role = first_variable(settings, {"AWS_WEB_IDENTITY_TOKEN_FILE"})) {
      refuse_kind("the environment", role->origin);
    }
  }

  const Profile profile = Profile::load(settings);
  for (const char* key : {"role_arn", "sso_session", "sso_start_url"}) {
    if (const auto value = profile.get(key)) refuse_kind(value->origin, key);
  }
  if (auto found = from_keys(profile.in_credentials_file)) return found;
  for (const ProfileSection* section : {&profile.in_credentials_file, &profile.in_config_file}) {
    if (const auto command = section->get_verbatim("credential_process")) {
      return from_process(*command, *section, settings.environment());
    }
  }
  return from_keys(profile.in_config_file);
}

}  // namespace railyard::s3
