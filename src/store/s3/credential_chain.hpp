#pragma once

#include "store/s3/credential_fields.hpp"
#include "store/s3/credential_service.hpp"

// The places where the AWS CLI looks for credentials, in its order:
//  1. the environment's keys;
//  2. the profile's role_arn, assumed with its source_profile or credential_source;
//  3. a web identity, from the environment or the profile;
//  4. the profile's keys in the credentials file;
//  5. its credential_process;
//  6. its keys in the configuration file;
//  7. a container's endpoint;
//  8. the EC2 instance's role.
// --profile and RAILYARD_PROFILE rule out the environment in 1 and 3. A source that is set up but
// fails, or that is not supported, ends the search: going on would act as someone else.
namespace railyard::s3 {

/// Steps 1 to 6.
FoundCredentials find_user_credentials(const CredentialContext& context);

/// Steps 7 and 8.
FoundCredentials find_host_credentials(const CredentialContext& context);

}  // namespace railyard::s3
