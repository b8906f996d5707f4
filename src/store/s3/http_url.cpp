#include "store/s3/http_url.hpp"

#include <curl/curl.h>

#include <cstdint>
#include <memory>
#include <new>

#include "base/text.hpp"

namespace railyard::s3 {

std::optional<HttpUrl> parse_http_url(const std::string& text, const std::string& base) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> url(curl_url(), curl_url_cleanup);
  if (!url) throw std::bad_alloc();
  const auto set = [&](const std::string& to) {
    return curl_url_set(url.get(), CURLUPART_URL, to.c_str(), CURLU_PATH_AS_IS) == CURLUE_OK;
  };
  const auto part = [&](CURLUPart which) {
    char* value = nullptr;
    curl_url_get(url.get(), which, &value, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owner(value, curl_free);
    return std::string(value == nullptr ? "" : value);
  };
  if ((!base.empty() && !set(base)) || !set(text)) return std::nullopt;
  const std::string scheme = lowercase(part(CURLUPART_SCHEME));
  if (scheme != "http" && scheme != "https") return std::nullopt;

  std::string host = lowercase(part(CURLUPART_HOST));
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  const auto port = static_cast<std::uint16_t>(parse_unsigned(part(CURLUPART_PORT)).value_or(0));
  return HttpUrl{.peer = {scheme, host, port},
                 .path = part(CURLUPART_PATH),
                 .query = part(CURLUPART_QUERY),
                 .has_login = !(part(CURLUPART_USER) + part(CURLUPART_PASSWORD)).empty()};
}

}  // namespace railyard::s3
