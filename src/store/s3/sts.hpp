#pragma once

#include <optional>
#include <string>

#include "store/s3/credential_fields.hpp"
#include "store/s3/credential_service.hpp"

// Temporary credentials for a role, from the Security Token Service of AWS, Ceph or MinIO.
namespace railyard::s3 {

struct Role {
  Settings::Value arn;
  std::optional<Settings::Value> session_name;
  std::optional<Settings::Value> external_id;
  std::optional<Settings::Value> duration_seconds;
};

/// From AWS_ENDPOINT_URL_STS, AWS_ENDPOINT_URL or the profile; else AWS's own in the region. Sends
/// nothing.
ServiceUrl sts_endpoint(const Settings& settings);

/// `source` must hold credentials, which sign the request.
FoundCredentials assume_role(const Role& role, const FoundCredentials& source,
                             const CredentialContext& context);

FoundCredentials assume_role_with_web_identity(const Role& role, const Settings::Value& token_file,
                                               const CredentialContext& context);

}  // namespace railyard::s3
