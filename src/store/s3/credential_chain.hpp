#pragma once

#include <optional>
#include <string>

#include "store/s3/credentials.hpp"

namespace railyard::s3 {

struct FoundCredentials {
  Credentials credentials;
  std::string origin;
};

/// Looks once through the places that the AWS CLI does, in its order, and takes the first:
///  1. the environment, unless --profile or RAILYARD_PROFILE names a profile;
///  2. the profile's keys in the credentials file;
///  3. its credential_process;
///  4. its keys in the configuration file.
/// Roles and single sign-on, which the AWS CLI would take before 2, are refused, because going on
/// would act as someone else. No metadata service is ever asked.
std::optional<FoundCredentials> find_credentials(const Settings& settings);

}  // namespace railyard::s3
