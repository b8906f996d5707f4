#include "store/s3/redirect.hpp"

#include <gmock/gmock.h>

#include "support/refusal.hpp"

namespace railyard::s3 {
namespace {

std::optional<std::string> region_in(const std::string& document) {
  return region_named_by({.status = 301, .body = "<Error>" + document + "</Error>"});
}

TEST(Redirect, ARegionIsFoundAnywhereInTheDocument) {
  EXPECT_EQ(region_in("<Endpoint>a.s3.b.s3.eu-west-1.amazonaws.com</Endpoint>"), "eu-west-1");
  EXPECT_EQ(region_in("<Endpoint>b.s3-us-west-2.amazonaws.com</Endpoint>"), "us-west-2");
  EXPECT_EQ(region_in("<Endpoint>b.s3.amazonaws.com</Endpoint>"), "us-east-1");
  EXPECT_EQ(region_in("<Code>IllegalLocationConstraintException</Code>"
                      "<Message>The ap-east-1 location constraint is incompatible</Message>"),
            "ap-east-1");
  EXPECT_EQ(region_in("<Endpoint>store.example</Endpoint>"), std::nullopt);
  EXPECT_EQ(region_in("<Region>a.example/</Region>"), std::nullopt);
}

std::string redirected_put(std::string_view location) {
  const RequestUrl from{
      .peer = {"https", "gw", 443}, .path = "/b/a/../k%20%2B", .query = "partNumber=1&uploadId=u"};
  return follow_redirect(from, location, "PUT", "b", "a/../k +", "write").text();
}

TEST(Redirect, TheNewUrlIsPutInTheFormThatIsSigned) {
  EXPECT_EQ(redirected_put("https://B.gw:8443/a/../%6b%20+?uploadId=u&via&partNumber=1"),
            "https://b.gw:8443/a/../k%20%2B?partNumber=1&uploadId=u&via=");
  EXPECT_EQ(redirected_put("/2/b/a/../k%20%2B?partNumber=1&uploadId=u"),
            "https://gw/2/b/a/../k%20%2B?partNumber=1&uploadId=u");
}

TEST(Redirect, ASignatureAloneMakesNoPresignedUrl) {
  const RequestUrl from{.peer = {"https", "gw", 443}, .path = "/b/k"};
  const auto read = [&](const char* to) {
    return follow_redirect(from, to, "GET", "b", "k", "read");
  };
  refusal([&] { read("/login?Signature=s"); }, ErrorKind::failed);
  EXPECT_TRUE(read("/blob?Signature=s&AWSAccessKeyId=a&Expires=1").is_presigned);
}

TEST(Redirect, AWriteKeepsItsKeyItsQueryAndItsEncryption) {
  for (const char* location :
       {"/b/old/a/../k%20%2B?partNumber=1&uploadId=u",
        "/other/a/../k%20%2B?partNumber=1&uploadId=u", "/a/../k%20%2B?partNumber=1&uploadId=u",
        "/b/k%20%2B?partNumber=1&uploadId=u", "/b/a/../k%20%2B?partNumber=2&uploadId=u",
        "/blob?partNumber=1&uploadId=u&X-Amz-Signature=hunter2", "ftp://gw/b/a/../k%20%2B"}) {
    EXPECT_THAT(refusal([&] { redirected_put(location); }, ErrorKind::failed),
                testing::Not(testing::HasSubstr("hunter2")));
  }
  refusal([] { redirected_put("http://gw/b/a/../k%20%2B?partNumber=1&uploadId=u"); },
          ErrorKind::denied);
}

TEST(Redirect, OnlyTheSameServiceGetsSecrets) {
  const Peer gateway{"https", "gw", 443};
  EXPECT_TRUE(is_same_service(gateway, gateway, "b"));
  EXPECT_TRUE(is_same_service(gateway, {"http", "gw", 80}, "b"));
  EXPECT_TRUE(is_same_service({"https", "b.gw", 443}, gateway, "b"));
  for (const Peer& other : {Peer{"http", "gw", 80}, Peer{"https", "gw", 8443},
                            Peer{"https", "c.gw", 443}, Peer{"https", "s3.amazonaws.com", 443}}) {
    EXPECT_FALSE(is_same_service(other, gateway, "b")) << other.url();
  }

  const Peer aws{"https", "b.s3.us-east-1.amazonaws.com", 443};
  for (const char* host :
       {"b.s3.amazonaws.com", "b.s3-us-west-2.amazonaws.com", "s3.eu-west-1.amazonaws.com",
        "s3.cn-north-1.amazonaws.com.cn", "b.s3-fips.dualstack.us-gov-west-1.amazonaws.com"}) {
    EXPECT_TRUE(is_same_service({"https", host, 443}, aws, "b")) << host;
    EXPECT_FALSE(is_same_service({"http", host, 80}, aws, "b")) << host;
  }
  for (const char* host : {"ec2-192-0-2-1.compute-1.amazonaws.com", "s3-a.elb.amazonaws.com",
                           "s3.execute-api.us-east-1.amazonaws.com", "us-east-1.amazonaws.com",
                           "s3.amazonaws.com.invalid", "s3.notamazonaws.com"}) {
    EXPECT_FALSE(is_same_service({"https", host, 443}, aws, "b")) << host;
  }
}

}  // namespace
}  // namespace railyard::s3
