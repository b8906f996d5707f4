#pragma once

#include <optional>
#include <string>

#include "store/s3/credential_fields.hpp"
#include "store/s3/credential_service.hpp"
#include "store/s3/profile.hpp"

// Credentials of an EC2 instance's role, from version 2 of the instance metadata service.
namespace railyard::s3 {

/// What the firmware says of the machine, in the fields that any user may read.
struct Firmware {
  std::string system_vendor;
  std::string bios_version;

  /// A field that the kernel does not show is empty.
  static Firmware read();

  [[nodiscard]] bool is_ec2() const;
};

/// The service's address, if it may be asked: it is not disabled, and either the address is set or
/// this is EC2. Elsewhere the usual address is silent, or is someone else's. Sends nothing.
std::optional<ServiceUrl> instance_endpoint(const Settings& settings, const Profile& profile,
                                            const Firmware& firmware);

/// Finds none if the service may not be asked, is turned off or silent, or knows of no role.
FoundCredentials instance_credentials(const CredentialContext& context);

}  // namespace railyard::s3
