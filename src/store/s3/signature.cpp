#include "store/s3/signature.hpp"

#include <curl/curl.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <memory>
#include <new>
#include <vector>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "base/fork_guard.hpp"
#include "base/text.hpp"

namespace railyard::s3 {
namespace {

using Hash = std::array<char, 32>;

std::string_view view(const Hash& hash) { return {hash.data(), hash.size()}; }

std::string encode(std::string_view text, bool keep_slashes) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  std::string result;
  result.reserve(text.size());
  for (const char byte : text) {
    const bool plain = (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') ||
                       (byte >= '0' && byte <= '9') || byte == '-' || byte == '.' || byte == '_' ||
                       byte == '~' || (byte == '/' && keep_slashes);
    if (plain) {
      result += byte;
    } else {
      result += {'%', digits[byte >> 4 & 0xf], digits[byte & 0xf]};
    }
  }
  return result;
}

Hash hmac(std::string_view key, std::string_view message) {
  const ForkGuard guard;
  Hash result{};
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
           reinterpret_cast<const unsigned char*>(message.data()), message.size(),
           reinterpret_cast<unsigned char*>(result.data()), nullptr) == nullptr) {
    fail(ErrorKind::failed, "OpenSSL cannot sign a request; check its set-up");
  }
  return result;
}

// Deriving the key takes four HMACs, so each thread caches its last key. A thread-local cache has
// no lock that a fork could inherit, and plain arrays are still valid in a handler that runs at
// exit.
const Hash& signing_key(std::string_view secret, std::string_view scope) {
  thread_local Hash derived_from{};
  thread_local Hash key{};
  const std::string inputs = Digest(Digest::Algorithm::sha256).add(scope).add(secret).finish();
  if (inputs != view(derived_from)) {
    std::string link = fmt::format("AWS4{}", secret);
    for (const std::string_view part : split(scope, '/')) link = view(hmac(link, part));
    std::ranges::copy(link, key.begin());
    std::ranges::copy(inputs, derived_from.begin());
  }
  return key;
}

// Not gmtime_r, which takes the time zone's lock.
std::string timestamp(std::int64_t time_ns) {
  const std::chrono::sys_seconds time(std::chrono::floor<std::chrono::seconds>(Duration(time_ns)));
  const auto midnight = std::chrono::floor<std::chrono::days>(time);
  const std::chrono::year_month_day date(midnight);
  const std::chrono::hh_mm_ss clock(time - midnight);
  return fmt::format("{:04}{:02}{:02}T{:02}{:02}{:02}Z", static_cast<int>(date.year()),
                     static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()),
                     clock.hours().count(), clock.minutes().count(), clock.seconds().count());
}

void append_canonical_header(std::string& text, std::string_view name, std::string_view value) {
  text.append(name) += ':';
  for (const char letter : trim(value)) {
    if (letter != ' ' || text.back() != ' ') text += letter;
  }
  text += '\n';
}

}  // namespace

std::string encode_path(std::string_view path) { return encode(path, /*keep_slashes=*/true); }

std::string percent_decode(std::string_view text) {
  int length = 0;
  const std::unique_ptr<char, void (*)(void*)> decoded(
      curl_easy_unescape(nullptr, std::string(text).c_str(), 0, &length), curl_free);
  if (!decoded) throw std::bad_alloc();
  return {decoded.get(), static_cast<std::size_t>(length)};
}

std::string encode_query(const Fields& parameters) {
  std::vector<std::pair<std::string, std::string>> encoded;
  for (const auto& [name, value] : parameters) {
    encoded.emplace_back(encode(name, /*keep_slashes=*/false),
                         encode(value, /*keep_slashes=*/false));
  }
  std::ranges::sort(encoded);  // Encoding can change the order.

  std::string query;
  for (const auto& [name, value] : encoded) {
    query.append(query.empty() ? "" : "&").append(name).append("=").append(value);
  }
  return query;
}

void sign(const Signable& request, const Credentials& credentials, Fields& headers) {
  // A request that is sent again may still carry its last signature.
  headers.erase("authorization");
  headers.erase("x-amz-security-token");

  const std::string time = timestamp(request.time_ns);
  headers["x-amz-date"] = time;
  if (!credentials.session_token.empty()) {
    headers["x-amz-security-token"] = credentials.session_token;
  }
  const std::string& payload_hash =
      headers.try_emplace("x-amz-content-sha256", "UNSIGNED-PAYLOAD").first->second;

  std::string canonical =
      fmt::format("{}\n{}\n{}\n", request.method, request.encoded_path, request.encoded_query);
  std::string names;
  for (const auto& [name, value] : headers) {
    append_canonical_header(canonical, name, value);
    names.append(names.empty() ? "" : ";").append(name);
  }
  canonical += fmt::format("\n{}\n{}", names, payload_hash);

  const std::string scope =
      fmt::format("{:.8}/{}/{}/aws4_request", time, request.region, request.service);
  const Hash signature =
      hmac(view(signing_key(credentials.secret_key, scope)),
           fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope, to_hex(sha256(canonical))));
  headers["authorization"] =
      fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}",
                  credentials.access_key, scope, names, to_hex(view(signature)));
}

}  // namespace railyard::s3
