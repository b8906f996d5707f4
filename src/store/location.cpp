#include "store/location.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "base/path.hpp"
#include "base/text.hpp"

namespace railyard {
namespace {

constexpr std::string_view name_letters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";

std::string_view without_slashes(std::string_view path) {
  return path.substr(0, path.find_last_not_of('/') + 1);
}

std::string canonical(std::string_view path) {
  std::error_code error;
  std::filesystem::path result = std::filesystem::absolute(path.empty() ? "." : path, error);
  if (!error) result = std::filesystem::weakly_canonical(result, error);
  if (error) fail_errno(error.value(), "find", path);
  return std::string(without_slashes(result.native()));
}

// Call this before quoting a malformed location in a message. It searches the whole text, since a
// secret key may hold slashes.
void refuse_credentials_in(std::string_view text) {
  if (text.find('@') == std::string_view::npos) return;
  fail(ErrorKind::invalid,
       "credentials do not go in a location; write s3://BUCKET/KEY, and set AWS_ACCESS_KEY_ID and "
       "AWS_SECRET_ACCESS_KEY");
}

// Servers differ in the names that they take, so that is left to them. "tenant:bucket" is one. But
// with an '@' after it, it cannot be told from "KEY:SECRET@bucket", whose secret may hold a slash.
bool may_name_bucket(std::string_view name, std::string_view text) {
  const bool may_be_credentials =
      name.find(':', 1) != std::string_view::npos && text.find('@') != std::string_view::npos;
  return name.find_first_not_of('.') != std::string_view::npos && is_printable(name) &&
         name.find('@') == std::string_view::npos && !may_be_credentials;
}

Location parse_s3(std::string_view text, std::string_view rest) {
  const std::string_view bucket = rest.substr(0, rest.find('/'));
  if (!may_name_bucket(bucket, text)) {
    refuse_credentials_in(text);
    fail(ErrorKind::invalid,
         "{} names no bucket; write s3://BUCKET/KEY, and give the server with --endpoints", text);
  }
  const std::string_view typed = rest.substr(std::min(bucket.size() + 1, rest.size()));
  // "s3://bucket//key" comes of joining "s3://bucket/" and "/key".
  const std::string_view key = typed.substr(std::min(typed.find_first_not_of('/'), typed.size()));
  const bool has_doubled_slash = key != typed || typed.ends_with("//");
  return {std::string(bucket), std::string(without_slashes(key)), is_folder_key(key),
          std::string(has_doubled_slash ? typed : "")};
}

Location parse_path(std::string_view text) {
  const std::string_view name = name_in_parent(without_slashes(text));
  if (text.ends_with('/') || name == "." || name == "..") {
    return {.path = canonical(text), .names_folder = true};
  }
  return {.path = canonical(parent_of(text)) + '/' + std::string(name)};
}

}  // namespace

Location Location::parse(std::string_view text) {
  if (text.empty() || text.find('\0') != std::string_view::npos) {
    fail(ErrorKind::invalid, "a location is empty or holds a NUL; give a path or s3://BUCKET/KEY");
  }
  const std::size_t colon = text.find_first_not_of(name_letters);
  const std::string_view after = colon == std::string_view::npos ? "" : text.substr(colon);
  const std::string scheme = lowercase(text.substr(0, colon));
  if (!after.starts_with("://")) {
    if (scheme == "s3" && after.starts_with(':')) {
      refuse_credentials_in(text);
      fail(ErrorKind::invalid, "{} is not a location; write s3://BUCKET/KEY, or ./{}", text, text);
    }
    return parse_path(text);
  }
  if (scheme == "s3") return parse_s3(text, after.substr(3));
  if (scheme == "file" && after.starts_with(":///")) return parse_path(after.substr(3));
  fail(ErrorKind::invalid, "'{}://' is no kind of store; give a path or s3://BUCKET/KEY", scheme);
}

std::string Location::text() const {
  if (!bucket) return path.empty() ? "/" : path;
  return path.empty() ? "s3://" + *bucket : fmt::format("s3://{}/{}", *bucket, path);
}

Location Location::parent() const {
  return {bucket, std::string(without_slash(parent_of(path))), true};
}

Location Location::child(std::string_view name) const {
  return {bucket, bucket && is_root() ? std::string(name) : fmt::format("{}/{}", path, name)};
}

std::string Location::path_to(const Location& below) const {
  return below.path.substr(std::min(child("").path.size(), below.path.size()));
}

std::string Location::name() const {
  return path.empty() ? bucket.value_or("") : std::string(name_in_parent(path));
}

Location Location::resolved() const {
  return bucket ? *this : Location{.path = canonical(text()), .names_folder = names_folder};
}

bool Location::contains(const Location& other) const {
  return bucket == other.bucket && (path.empty() || (other.path + '/').starts_with(path + '/'));
}

}  // namespace railyard
