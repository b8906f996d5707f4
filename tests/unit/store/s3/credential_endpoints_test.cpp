// Which address each service for credentials would be asked at. Nothing here sends a request.
#include <gmock/gmock.h>

#include "store/s3/container_credentials.hpp"
#include "store/s3/instance_credentials.hpp"
#include "store/s3/sts.hpp"
#include "support/home_folder.hpp"
#include "support/refusal.hpp"

namespace railyard::s3 {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class CredentialEndpoints : public testing::Test {
 protected:
  static std::string text(const std::optional<ServiceUrl>& url) {
    return url ? url->peer.url() + url->path + url->query : "none";
  }

  std::string instance(const Firmware& firmware, Environment environment = {}) {
    environment.emplace("AWS_EC2_METADATA_DISABLED", "false");
    const Settings settings = home.settings(environment);
    return text(instance_endpoint(settings, Profile::load(settings), firmware));
  }

  std::string container(const char* variable, const char* value) {
    return text(container_endpoint(
        home.settings({{std::string("AWS_CONTAINER_CREDENTIALS_") + variable, value}})));
  }

  std::string sts(const Environment& environment = {}) {
    return text(sts_endpoint(home.settings(environment)));
  }

  HomeFolder home;
  const Firmware nitro{"Amazon EC2", "1.0"};
};

TEST_F(CredentialEndpoints, TheInstanceServiceIsAskedOnlyOnEc2) {
  EXPECT_EQ(instance(nitro), "http://169.254.169.254/");
  EXPECT_EQ(instance({"Xen", "4.11.amazon"}), "http://169.254.169.254/");
  for (const Firmware& other : {Firmware{}, Firmware{"Xen", "4.17"}, Firmware{"Google", "Google"},
                                Firmware{"OpenStack Foundation", "1.16.0"}}) {
    EXPECT_EQ(instance(other), "none") << other.system_vendor;
    EXPECT_EQ(instance(other, {{"AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "IPv6"}}), "none");
  }
  EXPECT_EQ(instance(nitro, {{"AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "IPv6"}}),
            "http://[fd00:ec2::254]/");
  EXPECT_THAT(refusal([&] { instance(nitro, {{"AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "7"}}); }),
              HasSubstr("IPv4 or IPv6"));
}

TEST_F(CredentialEndpoints, AnInstanceServiceThatIsNamedIsAskedUnlessDisabled) {
  home.write(".aws/config", "[default]\nec2_metadata_service_endpoint = http://127.0.0.1:1\n");
  EXPECT_EQ(instance({}), "http://127.0.0.1:1/");
  Environment environment{{"AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://[::1]:2/below"}};
  EXPECT_EQ(instance(nitro, environment), "http://[::1]:2/below");
  for (const char* yes : {"true", "True", "\"TRUE\"\r"}) {
    environment["AWS_EC2_METADATA_DISABLED"] = yes;
    EXPECT_EQ(instance(nitro, environment), "none");
  }
}

TEST_F(CredentialEndpoints, ABadValueIsNamedByItsVariableOrItsKey) {
  home.write(".aws/config",
             "[default]\nec2_metadata_service_endpoint_mode = 7\ns3 =\n  use_fips_endpoint = 7\n");
  EXPECT_THAT(refusal([&] { instance(nitro); }),
              HasSubstr("ec2_metadata_service_endpoint_mode of profile 'default'"));
  EXPECT_THAT(refusal([&] { sts(); }), HasSubstr("s3.use_fips_endpoint of profile 'default'"));
  EXPECT_THAT(refusal([&] { sts({{"AWS_USE_FIPS_ENDPOINT", "8"}}); }),
              HasSubstr("AWS_USE_FIPS_ENDPOINT cannot be '8'"));
}

TEST_F(CredentialEndpoints, AContainersCredentialsLeaveTheHostOnlyEncrypted) {
  EXPECT_EQ(container("OTHER", "/v2"), "none");
  EXPECT_EQ(container("RELATIVE_URI", "/v2/id"), "http://169.254.170.2/v2/id");
  for (const char* url : {"http://169.254.170.23/v1", "http://[fd00:ec2::23]/v1",
                          "http://127.0.0.9:81/", "http://localhost/", "https://agent.invalid/"}) {
    EXPECT_EQ(container("FULL_URI", url), url);
  }
  for (const char* url :
       {"http://agent.invalid/private", "http://127.0.0.1.invalid/private", "http://192.0.2.1/",
        "http://me:private@localhost/", "file:///private", "localhost/private", "http://[::1"}) {
    EXPECT_THAT(refusal([&] { container("FULL_URI", url); }),
                AllOf(HasSubstr("FULL_URI"), Not(HasSubstr("private"))));
  }
  EXPECT_THAT(refusal([&] { container("RELATIVE_URI", "3/v2"); }), HasSubstr("start it with /"));
}

TEST_F(CredentialEndpoints, StsIsTheRegionsUnlessOneIsNamed) {
  EXPECT_EQ(sts({{"AWS_ENDPOINT_URL_S3", "http://s3"}}), "https://sts.us-east-1.amazonaws.com/");
  EXPECT_EQ(sts({{"AWS_REGION", "cn-north-1"}}), "https://sts.cn-north-1.amazonaws.com.cn/");
  EXPECT_EQ(sts({{"AWS_USE_FIPS_ENDPOINT", "true"}}), "https://sts-fips.us-east-1.amazonaws.com/");
  EXPECT_EQ(sts({{"AWS_USE_FIPS_ENDPOINT", "true"}, {"AWS_REGION", "us-gov-west-1"}}),
            "https://sts.us-gov-west-1.amazonaws.com/");
  EXPECT_EQ(sts({{"AWS_USE_DUALSTACK_ENDPOINT", "true"}}), "https://sts.us-east-1.api.aws/");
  EXPECT_THAT(refusal([&] { sts({{"AWS_REGION", "example.invalid#"}}); }), HasSubstr("region"));

  home.write(".aws/config", "[default]\nendpoint_url = http://profile\n");
  EXPECT_EQ(sts(), "http://profile/");
  home.write(".aws/config",
             "[default]\nendpoint_url = http://profile\nservices = own\n"
             "[services own]\nsts =\n  endpoint_url = http://section/sts\n");
  EXPECT_EQ(sts(), "http://section/sts");
  Environment environment{{"AWS_ENDPOINT_URL", "http://all"}};
  EXPECT_EQ(sts(environment), "http://all/");
  environment["AWS_ENDPOINT_URL_STS"] = "http://own:81";
  EXPECT_EQ(sts(environment), "http://own:81/");
}

}  // namespace
}  // namespace railyard::s3
