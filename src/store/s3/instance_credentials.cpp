#include "store/s3/instance_credentials.hpp"

#include <chrono>
#include <fstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace railyard::s3 {
namespace {

constexpr std::uint64_t max_metadata_setting = 3600;

std::string firmware_field(const char* name) {
  std::string line;
  std::getline(std::ifstream(std::string("/sys/class/dmi/id/") + name), line);
  return std::string(trim(line));
}

std::uint64_t count_or(const std::optional<Settings::Value>& value, std::uint64_t otherwise) {
  if (!value) return otherwise;
  const std::uint64_t count = parse_unsigned(value->text).value_or(0);
  if (count < 1 || count > max_metadata_setting) {
    fail(ErrorKind::invalid, "{} is '{}'; give a whole number from 1 to {}", value->origin,
         value->text, max_metadata_setting);
  }
  return count;
}

}  // namespace

Firmware Firmware::read() { return {firmware_field("sys_vendor"), firmware_field("bios_version")}; }

// Instances on Nitro have the vendor. Those on Xen have a BIOS version such as "4.11.amazon".
bool Firmware::is_ec2() const {
  return system_vendor == "Amazon EC2" || bios_version.ends_with(".amazon");
}

std::optional<ServiceUrl> instance_endpoint(const Settings& settings, const Profile& profile,
                                            const Firmware& firmware) {
  const auto disabled = first_variable(settings, {"AWS_EC2_METADATA_DISABLED"});
  if (disabled && lowercase(disabled->text) == "true") return std::nullopt;
  if (const auto url = variable_or_key(settings, "AWS_EC2_METADATA_SERVICE_ENDPOINT", profile,
                                       {"ec2_metadata_service_endpoint"})) {
    return ServiceUrl::parse(*url);
  }
  if (!firmware.is_ec2()) return std::nullopt;

  const auto mode = variable_or_key(settings, "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", profile,
                                    {"ec2_metadata_service_endpoint_mode"});
  if (!mode || lowercase(mode->text) == "ipv4") return ServiceUrl{{"http", "169.254.169.254", 80}};
  if (lowercase(mode->text) == "ipv6") return ServiceUrl{{"http", "fd00:ec2::254", 80}};
  fail(ErrorKind::invalid, "{} is '{}'; use IPv4 or IPv6", mode->origin, mode->text);
}

FoundCredentials instance_credentials(const CredentialContext& context) {
  const Settings& settings = context.settings;
  const Profile profile = Profile::load(settings);
  const auto endpoint = instance_endpoint(settings, profile, Firmware::read());
  if (!endpoint) return {};
  const std::string service = "the instance metadata service at " + endpoint->peer.url();
  const std::string root = endpoint->path + (endpoint->path.ends_with('/') ? "" : "/") + "latest/";
  const std::chrono::seconds timeout(
      count_or(variable_or_key(settings, "AWS_METADATA_SERVICE_TIMEOUT", profile,
                               {"metadata_service_timeout"}),
               1));
  const std::uint64_t attempts =
      count_or(variable_or_key(settings, "AWS_METADATA_SERVICE_NUM_ATTEMPTS", profile,
                               {"metadata_service_num_attempts"}),
               3);
  const auto ask = [&](const char* method, const std::string& path, const Fields& headers) {
    return ask_service({.method = method,
                        .url = {endpoint->peer, root + path},
                        .headers = headers,
                        .timeout = timeout,
                        .attempts = attempts},
                       context);
  };
  const auto line_of = [&](const ServiceReply& reply) {
    if (reply.status != 200) fail_service(service, reply, "check the instance's metadata options");
    const std::string_view line = trim(reply.body);
    if (line.empty() || !is_printable(line)) {
      fail(ErrorKind::denied, "{} sent a malformed reply; check the address", service);
    }
    return std::string(line);
  };

  // A container gets no reply while the instance's hop limit is 1. Public buckets must work there.
  const ServiceReply token =
      ask("PUT", "api/token", {{"x-aws-ec2-metadata-token-ttl-seconds", "21600"}});
  if (token.status == 0 || token.status == 403 || token.status == 404 || token.status == 405) {
    return {.origin = fmt::format("{} gave no token: {}", service, token.cause),
            .is_unanswered = token.status == 0};
  }
  const Fields session{{"x-aws-ec2-metadata-token", line_of(token)}};

  const std::string roles = "meta-data/iam/security-credentials/";
  const ServiceReply listing = ask("GET", roles, session);
  if (listing.status == 404) return {.origin = "the instance has no role"};
  const std::string role = line_of(listing);

  const ServiceReply reply = ask("GET", roles + encode_path(role), session);
  const std::string origin = fmt::format("the instance's role '{:.64}'", role);
  if (reply.status != 200) fail_service(origin, reply, "check that the instance still has it");
  return parse_metadata_reply(reply.body, origin);
}

}  // namespace railyard::s3
