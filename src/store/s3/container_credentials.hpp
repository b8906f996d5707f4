#pragma once

#include <optional>

#include "store/s3/credential_fields.hpp"
#include "store/s3/credential_service.hpp"

// Credentials from the agent beside a container, as on ECS and with EKS Pod Identity.
namespace railyard::s3 {

/// From AWS_CONTAINER_CREDENTIALS_RELATIVE_URI, else AWS_CONTAINER_CREDENTIALS_FULL_URI. Throws for
/// plain HTTP to anything but loopback or the agents' own addresses. Sends nothing.
std::optional<ServiceUrl> container_endpoint(const Settings& settings);

/// Finds none only if no endpoint is set.
FoundCredentials container_credentials(const CredentialContext& context);

}  // namespace railyard::s3
