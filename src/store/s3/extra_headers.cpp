#include "store/s3/extra_headers.hpp"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace railyard::s3 {
namespace {

constexpr std::string_view customer_headers = "x-amz-server-side-encryption-customer-";
constexpr std::size_t customer_key_bytes = 32;

/// The requests that carry a header.
enum class Scope : std::uint8_t {
  refused,     ///< None: Railyard sets it, or it changes what a request does.
  everywhere,  ///< All.
  content,     ///< Those that write or read an object's bytes, or their checksums.
  new_object,  ///< PutObject and CreateMultipartUpload.
  new_data,    ///< The same, except for Railyard's own records.
  removal,     ///< DeleteObject and DeleteObjects.
};

struct HeaderRule {
  std::string_view name;  ///< If it ends in '-', all names that start so.
  Scope scope;
};

// The first rule that matches applies.
constexpr auto header_rules = std::to_array<HeaderRule>({
    {"accept-encoding", Scope::refused},
    {"authorization", Scope::refused},
    {"connection", Scope::refused},
    {"content-length", Scope::refused},
    {"content-md5", Scope::refused},
    {"content-range", Scope::refused},
    {"date", Scope::refused},
    {"expect", Scope::refused},
    {"host", Scope::refused},
    {"if-", Scope::refused},
    {"keep-alive", Scope::refused},
    {"proxy-", Scope::refused},
    {"range", Scope::refused},
    {"te", Scope::refused},
    {"trailer", Scope::refused},
    {"transfer-encoding", Scope::refused},
    {"upgrade", Scope::refused},
    {"x-amz-checksum-", Scope::refused},
    {"x-amz-content-sha256", Scope::refused},
    {"x-amz-copy-source", Scope::refused},
    {"x-amz-copy-source-", Scope::refused},
    {"x-amz-date", Scope::refused},
    {"x-amz-decoded-content-length", Scope::refused},
    {"x-amz-meta-railyard-", Scope::refused},
    {"x-amz-mp-object-size", Scope::refused},
    {"x-amz-sdk-checksum-algorithm", Scope::refused},
    {"x-amz-security-token", Scope::refused},
    {"x-amz-trailer", Scope::refused},
    {"x-amz-write-offset-bytes", Scope::refused},
    {"x-http-method-override", Scope::refused},

    {"x-amz-expected-bucket-owner", Scope::everywhere},
    {"x-amz-request-payer", Scope::everywhere},
    {customer_headers, Scope::content},
    {"x-amz-acl", Scope::new_object},
    {"x-amz-grant-", Scope::new_object},
    {"x-amz-server-side-encryption", Scope::new_object},
    {"x-amz-server-side-encryption-", Scope::new_object},
    {"x-amz-bypass-governance-retention", Scope::removal},

    // Records must stay readable and removable. A lifecycle rule may archive by a tag.
    {"x-amz-object-lock-", Scope::new_data},
    {"x-amz-storage-class", Scope::new_data},
    {"x-amz-tagging", Scope::new_data},
    {"x-amz-meta-", Scope::new_data},
    {"x-amz-website-redirect-location", Scope::new_data},
    {"cache-control", Scope::new_data},
    {"content-", Scope::new_data},
    {"expires", Scope::new_data},
});

std::optional<Scope> scope_of(std::string_view name) {
  const auto* rule = std::ranges::find_if(header_rules, [&](const HeaderRule& each) {
    return each.name.ends_with('-') ? name.starts_with(each.name) : name == each.name;
  });
  return rule == header_rules.end() ? std::nullopt : std::optional(rule->scope);
}

bool is_in_scope(Scope scope, std::string_view method, std::string_view key, const Fields& query) {
  const bool makes_object = !key.empty() && ((method == "PUT" && query.empty()) ||
                                             (method == "POST" && query.contains("uploads")));
  switch (scope) {
    case Scope::everywhere:
      return true;
    case Scope::content:
      return !key.empty() && method != "DELETE";
    case Scope::new_object:
      return makes_object;
    case Scope::new_data:
      return makes_object && holds_user_data(key);
    case Scope::removal:
      return query.contains("delete") || (method == "DELETE" && !query.contains("uploadId"));
    case Scope::refused:
      break;
  }
  return false;
}

std::optional<std::string> decode_customer_key(std::string_view text) {
  // The padding decodes to one more byte.
  std::string key(customer_key_bytes + 1, '\0');
  if (text.size() != key.size() / 3 * 4) return std::nullopt;
  EVP_DecodeBlock(reinterpret_cast<unsigned char*>(key.data()),
                  reinterpret_cast<const unsigned char*>(text.data()),
                  static_cast<int>(text.size()));
  key.pop_back();
  return to_base64(key) == text ? std::optional(key) : std::nullopt;
}

}  // namespace

ExtraHeaders::ExtraHeaders(const Settings::Value& setting) {
  for (const std::string_view line : split(setting.text, '\n')) {
    if (!trim(line).empty()) add(trim(line), setting.origin);
  }
  complete_customer_key(setting.origin);
}

void ExtraHeaders::add(std::string_view line, std::string_view origin) {
  const std::size_t colon = std::min(line.find(':'), line.size());
  const std::string name = lowercase(trim(line.substr(0, colon)));
  const std::string_view value = trim(line.substr(std::min(colon + 1, line.size())));
  if (name.empty() || value.empty() || !is_printable(value) ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != std::string::npos) {
    fail(ErrorKind::invalid, "{}: header number {} is malformed; write 'NAME: VALUE', in quotes",
         origin, headers_.size() + 1);
  }
  if (scope_of(name) == Scope::refused) {
    fail(ErrorKind::invalid, "{}: {} would change how requests are sent or checked; leave it out",
         origin, name);
  }
  // Otherwise a key could be stored, in the open, as part of another header's value.
  const std::string lower = lowercase(value);
  if (lower.find(':', lower.find("x-amz-")) != std::string::npos) {
    fail(ErrorKind::invalid,
         "{}: the value of {} holds another header; repeat --header, or give each a line", origin,
         name);
  }
  if (!headers_.emplace(name, value).second) {
    fail(ErrorKind::invalid, "{}: {} is given twice; give it once", origin, name);
  }
}

void ExtraHeaders::complete_customer_key(std::string_view origin) {
  if (Fields others = headers_; !remove_customer_key(others)) return;
  const auto given = headers_.find(customer_key_header);
  const auto key = given == headers_.end() ? std::nullopt : decode_customer_key(given->second);
  if (!key) {
    fail(ErrorKind::invalid, "{}: {} must be given, as {} bytes in base64; correct it", origin,
         customer_key_header, customer_key_bytes);
  }
  headers_.emplace(fmt::format("{}algorithm", customer_headers), "AES256");
  headers_.emplace(fmt::format("{}-md5", customer_key_header), to_base64(md5(*key)));
}

Fields ExtraHeaders::for_request(std::string_view method, std::string_view key,
                                 const Fields& query) const {
  Fields chosen;
  for (const auto& [name, value] : headers_) {
    if (is_in_scope(scope_of(name).value_or(Scope::everywhere), method, key, query))
      chosen.emplace(name, value);
  }
  return chosen;
}

Fields ExtraHeaders::for_scratch_file() const {
  Fields chosen = for_request("PUT", "file", {});
  std::erase_if(chosen,
                [](const auto& header) { return header.first.starts_with("x-amz-object-lock-"); });
  return chosen;
}

bool ExtraHeaders::is_secret_in(std::string_view text) const {
  return std::ranges::any_of(headers_, [&](const auto& header) {
    return is_secret_header(header.first) && quotes_secret(text, header.second);
  });
}

std::string ExtraHeaders::describe() const {
  std::vector<std::string> each;
  for (const auto& [name, value] : headers_) {
    each.push_back(fmt::format("{}: {}", name, is_secret_header(name) ? "(hidden)" : value));
  }
  return join(each, "; ");
}

// docs/internals/format.md lists the keys. The key decides, and not the caller, because a copy of a
// container writes its records as it does any file.
bool holds_user_data(std::string_view key) {
  const std::vector<std::string_view> names = split(key, '/');
  const auto home = std::ranges::find(names, ".railyard");
  if (home == names.end()) {
    return std::ranges::none_of(names, [](auto name) { return name.starts_with(".railyard-"); });
  }
  if (names.end() - home < 4 || home[1] != "data") return false;
  return home[3] == "objects" || home[3].starts_with("file") || names.back().starts_with("object-");
}

bool is_known_header(std::string_view name) { return scope_of(name).has_value(); }

bool is_secret_header(std::string_view name) {
  return name == customer_key_header || name == "x-amz-server-side-encryption-context" ||
         !is_known_header(name);
}

bool remove_customer_key(Fields& headers) {
  return std::erase_if(headers, [](const auto& header) {
           return header.first.starts_with(customer_headers);
         }) > 0;
}

}  // namespace railyard::s3
