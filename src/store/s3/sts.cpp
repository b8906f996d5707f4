#include "store/s3/sts.hpp"

#include <pugixml.hpp>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "store/s3/endpoint_list.hpp"
#include "store/s3/profile.hpp"

namespace railyard::s3 {
namespace {

// All the ranks of a job ask at once, and STS throttles an account as a whole.
constexpr std::uint64_t sts_attempts = 6;

// The text of the first element of that name. Servers nest their errors in different ways.
std::string sts_field(const ServiceReply& reply, std::string_view name) {
  pugi::xml_document document;
  if (!document.load_buffer(reply.body.data(), reply.body.size())) return {};
  return std::string(trim(
      document.find_node([&](pugi::xml_node node) { return node.name() == name; }).child_value()));
}

// STS gives these errors the status 400.
bool is_transient_sts_error(const ServiceReply& reply) {
  const std::string code = sts_field(reply, "Code");
  return code.starts_with("Throttling") || code == "RequestLimitExceeded" ||
         code == "IDPCommunicationError";
}

ServiceRequest sts_request(const Role& role, Fields parameters, const CredentialContext& context) {
  parameters["Version"] = "2011-06-15";
  parameters["RoleArn"] = role.arn.text;
  parameters["RoleSessionName"] =
      role.session_name ? role.session_name->text
                        : fmt::format("railyard-{}", Duration(context.runtime.wall_time_ns()) / 1s);
  if (role.external_id) parameters["ExternalId"] = role.external_id->text;
  if (const auto& duration = role.duration_seconds) {
    if (!parse_unsigned(duration->text)) {
      fail(ErrorKind::invalid, "duration_seconds of {} is '{}'; give a whole number",
           duration->origin, duration->text);
    }
    parameters["DurationSeconds"] = duration->text;
  }
  return {.method = "POST",
          .url = sts_endpoint(context.settings),
          .headers = {{"content-type", "application/x-www-form-urlencoded"}},
          .body = encode_query(parameters),
          .may_use_proxy = true,
          .attempts = sts_attempts,
          .should_retry = [](const ServiceReply& reply) {
            return reply.is_transient() || is_transient_sts_error(reply);
          }};
}

// `token` is the secret that the request carries, if any.
FoundCredentials ask_sts(const ServiceRequest& request, const Role& role, std::string_view token,
                         std::string_view advice, const CredentialContext& context) {
  const std::string origin = fmt::format("the role {} ({})", role.arn.text, role.arn.origin);
  const std::string service = fmt::format("{} for {}", request.url.peer.url(), origin);
  ServiceReply reply = ask_service(request, context);
  if (reply.status == 200) {
    auto found = read_issued("SessionToken", service,
                             [&](const char* name) { return sts_field(reply, name); });
    return {std::move(found.credentials), origin};
  }

  if (const std::string code = sts_field(reply, "Code"); !code.empty()) {
    reply.cause = code.substr(0, 64);
  }
  const std::string message = sts_field(reply, "Message");
  if (!message.empty() && !quotes_secret(message, token)) {
    reply.cause += fmt::format(" ({})", message.substr(0, 300));
  }
  if (is_transient_sts_error(reply)) reply.status = 503;
  fail_service(service, reply, advice);
}

}  // namespace

ServiceUrl sts_endpoint(const Settings& settings) {
  auto given = first_variable(settings, {"AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"});
  if (!given) given = profile_endpoint(settings, "sts");
  if (!given) {
    return {aws_sts_endpoint(configured_region(settings).text, configured_variant(settings))};
  }
  ServiceUrl url = ServiceUrl::parse(*given);
  if (!url.query.empty()) {
    fail(ErrorKind::invalid, "{}: the endpoint holds a query; remove that", given->origin);
  }
  return url;
}

FoundCredentials assume_role(const Role& role, const FoundCredentials& source,
                             const CredentialContext& context) {
  const Credentials& signer = source.credentials.value();
  ServiceRequest request = sts_request(role, {{"Action", "AssumeRole"}}, context);
  request.headers["host"] = request.url.peer.authority();
  request.headers["x-amz-content-sha256"] = to_hex(sha256(request.body));
  // Every service but S3 encodes the path a second time for the signature.
  sign({.method = request.method,
        .encoded_path = encode_path(request.url.path),
        .region = configured_region(context.settings).text,
        .time_ns = context.runtime.wall_time_ns(),
        .service = "sts"},
       signer, request.headers);
  return ask_sts(request, role, signer.session_token,
                 fmt::format("check that the credentials from {} may assume it", source.origin),
                 context);
}

FoundCredentials assume_role_with_web_identity(const Role& role, const Settings::Value& token_file,
                                               const CredentialContext& context) {
  const std::string token = read_token_file(token_file);
  const ServiceRequest request = sts_request(
      role, {{"Action", "AssumeRoleWithWebIdentity"}, {"WebIdentityToken", token}}, context);
  // AWS_PROFILE does not outrank a web identity in the environment, so the advice names the flag.
  return ask_sts(request, role, token,
                 fmt::format("check the token in {} and the role's trust policy, or choose other "
                             "credentials with --profile",
                             token_file.text),
                 context);
}

}  // namespace railyard::s3
