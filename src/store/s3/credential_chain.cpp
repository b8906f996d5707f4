#include "store/s3/credential_chain.hpp"

#include "base/error.hpp"
#include "base/program.hpp"
#include "base/text.hpp"
#include "store/s3/container_credentials.hpp"
#include "store/s3/instance_credentials.hpp"
#include "store/s3/profile.hpp"
#include "store/s3/sts.hpp"

namespace railyard::s3 {
namespace {

constexpr unsigned max_chained_roles = 16;
constexpr FieldNames variable_names{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY",
                                    "AWS_SESSION_TOKEN"};
constexpr FieldNames profile_names{"aws_access_key_id", "aws_secret_access_key",
                                   "aws_session_token"};

bool environment_counts(const Settings& settings) { return settings.get("profile").text.empty(); }

FoundCredentials from_environment(const Settings& settings) {
  auto found = read_keys(variable_names, "the environment", [&](const char* name) {
    return first_variable(settings, {name}).value_or(Settings::Value{}).text;
  });
  if (found) found.origin = variable_names.access_key;
  return found;
}

FoundCredentials from_keys(const ProfileSection& section) {
  return read_keys(profile_names, section.origin(),
                   [&](const char* name) { return section.get(name).value_or(""); });
}

FoundCredentials from_process(const Profile& profile, const Environment& environment) {
  for (const ProfileSection* section : {&profile.in_credentials_file, &profile.in_config_file}) {
    const auto command = section->get_verbatim("credential_process");
    if (!command) continue;
    const std::string origin = "the credential_process of " + section->origin();
    std::string output;
    try {
      output = run_program(*command, environment, origin);
    } catch (const Error& error) {
      throw_error(ErrorKind::denied, error.what());
    }
    return parse_process_output(output, origin);
  }
  return {};
}

FoundCredentials from_web_identity(const Profile& profile, bool use_environment,
                                   const CredentialContext& context) {
  const auto get = [&](std::string_view variable, std::string_view key) {
    return variable_or_key(context.settings, use_environment ? variable : "", profile, {key});
  };
  const auto token_file = get("AWS_WEB_IDENTITY_TOKEN_FILE", "web_identity_token_file");
  if (!token_file) return {};
  const auto arn = get("AWS_ROLE_ARN", "role_arn");
  if (!arn) {
    fail(ErrorKind::invalid, "{} names a web identity, but no role; set {}", token_file->origin,
         use_environment ? "AWS_ROLE_ARN or the profile's role_arn" : "role_arn there");
  }
  return assume_role_with_web_identity({*arn, get("AWS_ROLE_SESSION_NAME", "role_session_name")},
                                       *token_file, context);
}

// These need a person at a browser or a terminal.
void refuse_interactive(const Profile& profile, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (const auto value = profile.get(key)) {
      fail(ErrorKind::unsupported,
           "{} sets {}, which is not supported; give --profile another profile, with "
           "'credential_process = aws configure export-credentials --profile NAME'",
           value->origin, key);
    }
  }
}

FoundCredentials from_named_source(const Settings::Value& source,
                                   const CredentialContext& context) {
  const std::string name = lowercase(source.text);
  if (name == "environment") return from_environment(context.settings);
  if (name == "ecscontainer") return container_credentials(context);
  if (name == "ec2instancemetadata") return instance_credentials(context);
  fail(ErrorKind::invalid,
       "credential_source of {} is '{}'; use Environment, EcsContainer or Ec2InstanceMetadata",
       source.origin, source.text);
}

// `depth` counts the source_profile keys that led to the profile.
FoundCredentials from_profile(const Profile& profile, unsigned depth,
                              const CredentialContext& context);

FoundCredentials from_role(const Settings::Value& arn, const Profile& profile, unsigned depth,
                           const CredentialContext& context) {
  refuse_interactive(profile, {"mfa_serial"});
  if (depth == max_chained_roles) {
    fail(ErrorKind::invalid,
         "source_profile of {} leads in a circle, or through over {} roles; end the chain at a "
         "profile with credentials",
         arn.origin, max_chained_roles);
  }
  const auto other = profile.get("source_profile");
  const auto named = profile.get("credential_source");
  if (other.has_value() == named.has_value()) {
    fail(ErrorKind::invalid,
         "{} sets role_arn; give it either source_profile or credential_source, and not both",
         arn.origin);
  }
  const FoundCredentials source =
      other ? from_profile(Profile::load(context.settings, *other), depth + 1, context)
            : from_named_source(named.value(), context);
  if (!source) {
    fail(ErrorKind::denied, "the source '{}' of {} has no credentials{}; check the profile",
         (other ? other : named).value().text, arn.origin,
         source.origin.empty() ? "" : fmt::format(" ({})", source.origin));
  }
  return assume_role({arn, profile.get("role_session_name"), profile.get("external_id"),
                      profile.get("duration_seconds")},
                     source, context);
}

FoundCredentials from_profile(const Profile& profile, unsigned depth,
                              const CredentialContext& context) {
  // A source's keys outrank its role, so that a profile can be its own source.
  const bool ends_chain = depth > 0 && profile.get(profile_names.access_key);
  const auto arn = profile.get("role_arn");
  if (arn && !ends_chain && !profile.get("web_identity_token_file")) {
    return from_role(*arn, profile, depth, context);
  }
  const bool use_environment = depth == 0 && environment_counts(context.settings);
  if (auto found = from_web_identity(profile, use_environment, context)) return found;
  refuse_interactive(profile, {"sso_session", "sso_start_url"});
  if (auto found = from_keys(profile.in_credentials_file)) return found;
  if (auto found = from_process(profile, context.settings.environment())) return found;
  if (auto found = from_keys(profile.in_config_file)) return found;
  refuse_interactive(profile, {"login_session"});
  return {};
}

}  // namespace

FoundCredentials find_user_credentials(const CredentialContext& context) {
  if (environment_counts(context.settings)) {
    if (auto found = from_environment(context.settings)) return found;
  }
  return from_profile(Profile::load(context.settings), 0, context);
}

FoundCredentials find_host_credentials(const CredentialContext& context) {
  if (auto found = container_credentials(context)) return found;
  return instance_credentials(context);
}

}  // namespace railyard::s3
