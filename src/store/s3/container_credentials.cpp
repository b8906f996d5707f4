#include "store/s3/container_credentials.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/text.hpp"
#include "net/address.hpp"
#include "store/s3/profile.hpp"

namespace railyard::s3 {
namespace {

constexpr std::string_view ecs_agent = "169.254.170.2";
constexpr std::array<std::string_view, 3> agent_addresses{ecs_agent, "169.254.170.23",
                                                          "fd00:ec2::23"};

bool is_on_this_host(const std::string& host) {
  const auto address = Address::parse(host);
  if (!address) return host == "localhost";
  return address->is_loopback() || std::ranges::count(agent_addresses, address->text()) > 0;
}

std::optional<std::string> authorization_token(const Settings& settings) {
  if (const auto path = first_variable(settings, {"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"})) {
    return read_token_file(*path);
  }
  const auto token = first_variable(settings, {"AWS_CONTAINER_AUTHORIZATION_TOKEN"});
  if (!token) return std::nullopt;
  if (!is_printable(token->text)) {
    fail(ErrorKind::invalid, "{} holds a control character or is not UTF-8; copy it again",
         token->origin);
  }
  return token->text;
}

}  // namespace

std::optional<ServiceUrl> container_endpoint(const Settings& settings) {
  auto given = first_variable(settings, {"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"});
  if (given) {
    if (!given->text.starts_with('/')) {
      fail(ErrorKind::invalid, "{} is not a path; start it with /", given->origin);
    }
    given->text = fmt::format("http://{}{}", ecs_agent, given->text);
  } else {
    given = first_variable(settings, {"AWS_CONTAINER_CREDENTIALS_FULL_URI"});
  }
  if (!given) return std::nullopt;

  ServiceUrl url = ServiceUrl::parse(*given);
  if (url.peer.scheme == "http" && !is_on_this_host(url.peer.host)) {
    fail(ErrorKind::invalid,
         "{} would have credentials come unencrypted from {}; use https://, or a loopback address",
         given->origin, url.peer.host);
  }
  return url;
}

FoundCredentials container_credentials(const CredentialContext& context) {
  const auto url = container_endpoint(context.settings);
  if (!url) return {};
  ServiceRequest request{.url = *url, .headers = {{"accept", "application/json"}}};
  if (const auto token = authorization_token(context.settings)) {
    request.headers["authorization"] = *token;
  }

  // The path is left out, because on ECS whoever knows it gets the credentials.
  const std::string origin = "the container's endpoint at " + url->peer.url();
  const ServiceReply reply = ask_service(request, context);
  if (reply.status != 200) {
    fail_service(origin, reply, "check the container's role and its AWS_CONTAINER_ variables");
  }
  return parse_metadata_reply(reply.body, origin);
}

}  // namespace railyard::s3
