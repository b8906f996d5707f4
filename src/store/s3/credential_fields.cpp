#include "store/s3/credential_fields.hpp"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/fork_guard.hpp"
#include "base/text.hpp"

namespace railyard::s3 {
namespace {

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

// The parser's exceptions would quote the text.
nlohmann::json parse_quietly(std::string_view json) {
  return nlohmann::json::parse(json, nullptr, /*allow_exceptions=*/false);
}

FoundCredentials read_json(const nlohmann::json& object, const char* token_name,
                           const std::string& origin) {
  return read_issued(token_name, origin, [&](const char* name) -> std::string {
    const auto field = object.find(name);
    if (field == object.end() || field->is_null()) return {};
    if (!field->is_string()) {
      fail(ErrorKind::denied, "{} from {} is not a string; correct it", name, origin);
    }
    return field->get<std::string>();
  });
}

}  // namespace

FoundCredentials read_keys(const FieldNames& names, const std::string& origin,
                           const FieldReader& read) {
  const auto checked = [&](const char* name) {
    std::string field = read(name);
    // A line break here would become one in a request's headers.
    if (!is_printable(field)) {
      fail(ErrorKind::invalid, "{} in {} holds a control character or is not UTF-8; copy it again",
           name, origin);
    }
    return field;
  };
  Credentials found{checked(names.access_key), checked(names.secret_key),
                    checked(names.session_token)};
  const bool has_key = !found.access_key.empty();
  const bool has_secret = !found.secret_key.empty();
  if (!has_key && !has_secret) return {};
  if (has_key != has_secret) {
    fail(ErrorKind::invalid, "{} has {} but no {}; set both, or neither", origin,
         has_key ? names.access_key : names.secret_key,
         has_key ? names.secret_key : names.access_key);
  }
  return {std::move(found), origin};
}

FoundCredentials read_issued(const char* token_name, const std::string& origin,
                             const FieldReader& read) {
  auto found = read_keys({"AccessKeyId", "SecretAccessKey", token_name}, origin, read);
  if (!found.credentials) fail(ErrorKind::denied, "{} gave no AccessKeyId; check it", origin);
  if (const std::string expiration = read("Expiration"); !expiration.empty()) {
    found.credentials->expires_ns = parse_time_ns(expiration);
    if (!found.credentials->expires_ns) {
      fail(ErrorKind::denied, "Expiration from {} is malformed; write it as 2030-01-31T12:00:00Z",
           origin);
    }
  }
  return found;
}

FoundCredentials parse_process_output(std::string_view json, const std::string& origin) {
  const nlohmann::json output = parse_quietly(json);
  if (!output.is_object() || output.value("Version", nlohmann::json()) != 1) {
    fail(ErrorKind::denied, "{} did not print a JSON object with \"Version\": 1; correct it",
         origin);
  }
  return read_json(output, "SessionToken", origin);
}

FoundCredentials parse_metadata_reply(std::string_view json, const std::string& origin) {
  const nlohmann::json reply = parse_quietly(json);
  if (!reply.is_object()) {
    fail(ErrorKind::denied, "{} did not send a JSON object; check the address", origin);
  }
  // EC2 reports in a reply with status 200 that it may not assume the instance's role.
  if (const auto code = reply.find("Code");
      code != reply.end() && code->is_string() && *code != "Success") {
    fail(ErrorKind::denied, "cannot get credentials from {}: {:.64}; check the role's trust policy",
         origin, code->get<std::string>());
  }
  return read_json(reply, "Token", origin);
}

}  // namespace railyard::s3
