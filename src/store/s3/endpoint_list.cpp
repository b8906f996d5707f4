#include "store/s3/endpoint_list.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/list_syntax.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"
#include "base/value_syntax.hpp"
#include "store/s3/profile.hpp"
#include "store/s3/signature.hpp"

namespace railyard::s3 {
namespace {

constexpr std::size_t npos = std::string_view::npos;
constexpr std::size_t max_endpoint_mentions = 16 * max_endpoints;
constexpr std::string_view label_letters = "abcdefghijklmnopqrstuvwxyz0123456789-";
constexpr std::string_view host_letters = "abcdefghijklmnopqrstuvwxyz0123456789-._";

bool is_made_of(std::string_view text, std::string_view letters) {
  return !text.empty() && text.find_first_not_of(letters) == npos;
}

Peer parse_endpoint(std::string_view url, std::string_view origin) {
  const auto require = [&](bool holds, std::string_view otherwise) {
    if (!holds) fail(ErrorKind::invalid, "{}: the endpoint '{}' {}", origin, url, otherwise);
  };

  Peer peer;
  std::string_view rest = url;
  if (const std::size_t end = rest.find("://"); end != npos) {
    peer.scheme = lowercase(rest.substr(0, end));
    require(peer.scheme == "http" || peer.scheme == "https",
            "has an unknown scheme; start it with http:// or https://");
    rest.remove_prefix(end + 3);
  }
  while (rest.ends_with('/')) rest.remove_suffix(1);
  if (const std::size_t slash = rest.find('/'); slash != npos) {
    const std::string path = percent_decode(rest.substr(slash + 1));
    require(!validate_relative_path(path) && !is_folder_key(path) && rest.find('#') == npos,
            "has a malformed path; write http://HOST:PORT/PATH");
    peer.path = encode_path('/' + path);
    rest = rest.substr(0, slash);
  }

  if (rest.starts_with('[')) {
    const std::size_t end = rest.find(']');
    const auto address = end == npos ? std::nullopt : Address::parse(rest.substr(1, end - 1));
    require(address.has_value(), "has a malformed IPv6 address; write it as http://[fd00::1]:9000");
    peer.host = address.value_or(Address{}).text();
    rest.remove_prefix(end + 1);
  } else {
    require(std::ranges::count(rest, ':') <= 1,
            "has too many colons; put an IPv6 address in brackets");
    peer.host = lowercase(rest.substr(0, rest.find(':')));
    require(is_made_of(peer.host, host_letters), "has no valid host; write http://HOST:PORT");
    rest.remove_prefix(peer.host.size());
  }

  if (rest.empty()) {
    peer.port = peer.scheme == "http" ? 80 : 443;
  } else {
    const std::uint64_t port = rest[0] == ':' ? parse_unsigned(rest.substr(1)).value_or(0) : 0;
    require(port >= 1 && port <= 65535, "has a bad port; use one from 1 to 65535");
    peer.port = static_cast<std::uint16_t>(port);
  }
  // Data goes unencrypted only where the user said so.
  if (peer.scheme.empty()) peer.scheme = peer.port == 80 ? "http" : "https";
  return peer;
}

// Returns how many endpoints the list names, counting repeats.
std::size_t add_endpoints(std::string_view list, std::string_view origin,
                          std::vector<Peer>& peers) {
  // Checked first, because the other messages quote the text, which would show a secret.
  if (list.find_first_of("@?") != npos) {
    fail(ErrorKind::invalid,
         "{}: an endpoint holds a user, a password or a query; write only http://HOST:PORT, and "
         "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
         origin);
  }
  const std::vector<std::string> urls = expand_list(unquote(list), max_endpoints, origin);
  for (const std::string& url : urls) {
    Peer peer = parse_endpoint(unquote(url), origin);
    if (std::ranges::find(peers, peer) != peers.end()) continue;
    if (peers.size() == max_endpoints) {
      fail(ErrorKind::invalid, "{} passes the limit of {} endpoints; shorten the list", origin,
           max_endpoints);
    }
    peers.push_back(std::move(peer));
  }
  return urls.size();
}

void require_some(const std::vector<Peer>& peers, std::string_view origin) {
  if (peers.empty()) {
    fail(ErrorKind::invalid, "{} names no endpoint; give one as http://HOST:PORT", origin);
  }
}

EndpointList from_list(const Settings::Value& list) {
  return {parse_endpoints(list.text, list.origin), list.origin};
}

EndpointList from_file(const Settings::Value& path) {
  EndpointList list{.origin = fmt::format("{} ({})", path.origin, path.text)};
  std::vector<TextLine> lines;
  try {
    lines = read_text_lines(path.text);
  } catch (const Error& error) {
    // Whatever the cause, it is the setting that is at fault, not the store.
    fail(ErrorKind::invalid, "{}: {}", path.origin, error.what());
  }
  std::size_t mentions = 0;
  for (const TextLine& line : lines) {
    const std::size_t comment = std::min(line.text.find(" #"), line.text.find("\t#"));
    mentions += add_endpoints(line.text.substr(0, comment),
                              fmt::format("{}, line {}", path.text, line.number), list.peers);
    if (mentions > max_endpoint_mentions) {
      fail(ErrorKind::invalid,
           "{} names endpoints more than the limit of {} times; drop the repeats", path.text,
           max_endpoint_mentions);
    }
  }
  require_some(list.peers, list.origin);
  return list;
}

bool is_switched_on(const Settings& settings, std::string_view variable, const Profile& profile,
                    std::string_view key) {
  const auto value = variable_or_key(settings, variable, profile, {fmt::format("s3.{}", key), key});
  if (!value) return false;
  const auto on = parse_switch(value->text);
  if (!on) {
    fail(ErrorKind::invalid, "{} cannot be '{}'; use true or false", value->origin, value->text);
  }
  return *on;
}

std::string_view domain_of(std::string_view region) {
  if (region.starts_with("cn-")) return "amazonaws.com.cn";
  if (region.starts_with("us-iso-")) return "c2s.ic.gov";
  if (region.starts_with("us-isob-")) return "sc2s.sgov.gov";
  return "amazonaws.com";
}

void check_region(std::string_view region, AwsVariant variant) {
  if (variant.fips && region.starts_with("cn-")) {
    fail(ErrorKind::invalid, "the region {} has no FIPS endpoint; unset AWS_USE_FIPS_ENDPOINT",
         region);
  }
  // The region may come from a server's reply, and must not lead to a host outside AWS.
  if (!is_made_of(region, label_letters)) {
    fail(ErrorKind::invalid, "'{}' is not an AWS region; set AWS_REGION, or give --endpoints",
         region);
  }
}

}  // namespace

std::optional<EndpointList> configured_endpoints(const Settings& settings) {
  if (const auto own = settings.get("endpoints"); !own.text.empty()) return from_list(own);
  if (const auto list = first_variable(settings, {"S3_ENDPOINT_URIS", "S3_ENDPOINT_TEMPLATE"})) {
    return from_list(*list);
  }
  if (const auto path = first_variable(settings, {"S3_ENDPOINT_FILE"})) return from_file(*path);
  if (const auto url =
          first_variable(settings, {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "S3_ENDPOINT"})) {
    return from_list(*url);
  }
  if (const auto url = profile_endpoint(settings)) return from_list(*url);
  return std::nullopt;
}

std::vector<Peer> parse_endpoints(std::string_view list, std::string_view origin) {
  std::vector<Peer> peers;
  add_endpoints(list, origin, peers);
  require_some(peers, origin);
  return peers;
}

AwsVariant configured_variant(const Settings& settings) {
  const Profile profile = Profile::load(settings);
  return {
      is_switched_on(settings, "AWS_USE_FIPS_ENDPOINT", profile, "use_fips_endpoint"),
      is_switched_on(settings, "AWS_USE_DUALSTACK_ENDPOINT", profile, "use_dualstack_endpoint")};
}

AwsEndpoint aws_endpoint(std::string_view bucket, std::string_view region, AwsVariant variant) {
  if (!is_made_of(lowercase(bucket), host_letters)) {
    fail(ErrorKind::invalid,
         "'{}' cannot name a bucket of AWS; write s3://BUCKET/KEY, and give the server with "
         "--endpoints",
         bucket);
  }
  check_region(region, variant);
  // AWS's wildcard certificate covers one more label, so a name with dots goes in the path.
  const bool in_host = is_made_of(bucket, label_letters) && bucket.size() <= 63 &&
                       bucket.front() != '-' && bucket.back() != '-';
  std::string host = fmt::format("s3{}{}.{}.{}", variant.fips ? "-fips" : "",
                                 variant.dual_stack ? ".dualstack" : "", region, domain_of(region));
  if (in_host) host = fmt::format("{}.{}", bucket, host);
  return {.peer = {"https", host, 443}, .bucket_in_host = in_host};
}

Peer aws_sts_endpoint(std::string_view region, AwsVariant variant) {
  check_region(region, variant);
  // GovCloud's usual endpoint meets FIPS already.
  const bool has_suffix = variant.fips && (variant.dual_stack || !region.starts_with("us-gov-"));
  const std::string_view dual_stack_domain =
      region.starts_with("cn-") ? "api.amazonwebservices.com.cn" : "api.aws";
  return {"https",
          fmt::format("sts{}.{}.{}", has_suffix ? "-fips" : "", region,
                      variant.dual_stack ? dual_stack_domain : domain_of(region)),
          443};
}

}  // namespace railyard::s3
