#include "store/s3/endpoint_list.hpp"

#include <gmock/gmock.h>

#include "support/home_folder.hpp"
#include "support/refusal.hpp"

namespace railyard::s3 {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::SizeIs;
using testing::StartsWith;

std::vector<std::string> urls_of(const std::vector<Peer>& peers) {
  std::vector<std::string> urls;
  urls.reserve(peers.size());
  for (const Peer& peer : peers) urls.push_back(peer.url());
  return urls;
}

std::vector<std::string> parse(std::string_view list) {
  return urls_of(parse_endpoints(list, "--endpoints"));
}

std::vector<std::string> configured(const Settings& settings) {
  return urls_of(configured_endpoints(settings).value_or(EndpointList{}).peers);
}

TEST(EndpointList, ExpandsAndDropsRepeats) {
  EXPECT_THAT(parse("http://gw{1...2}:9000/, HTTP://GW1:9000 'https://spare:443',"),
              ElementsAre("http://gw1:9000", "http://gw2:9000", "https://spare"));
  EXPECT_THAT(parse("http://10.0.{1..4}.{0..255}"), SizeIs(max_endpoints));
}

TEST(EndpointList, Ipv6AddressesLoseTheirBrackets) {
  EXPECT_THAT(parse_endpoints("http://[FD00:0::{1..2}]:9000", ""),
              ElementsAre(Peer{"http", "fd00::1", 9000}, Peer{"http", "fd00::2", 9000}));
  EXPECT_THAT(parse("http://[::1]"), ElementsAre("http://[::1]"));
}

TEST(EndpointList, NoSchemeMeansTlsExceptOnPort80) {
  EXPECT_THAT(parse("a b:9000 c:80"), ElementsAre("https://a", "https://b:9000", "http://c"));
}

TEST(EndpointList, APathIsKeptInTheFormThatIsSigned) {
  EXPECT_THAT(parse("http://gw:80/S3/, gw/a%7e/b:c"),
              ElementsAre("http://gw/S3", "https://gw/a~/b%3Ac"));
}

TEST(EndpointList, AwsHasFipsAndDualStackEndpoints) {
  HomeFolder home;
  const auto host = [&](const Environment& environment, const char* region = "us-east-2") {
    return aws_endpoint("b", region, configured_variant(home.settings(environment))).peer.host;
  };
  const Environment fips{{"AWS_USE_FIPS_ENDPOINT", "True"}};
  EXPECT_EQ(host(fips), "b.s3-fips.us-east-2.amazonaws.com");
  home.write(".aws/config", "[default]\nuse_dualstack_endpoint = true");
  EXPECT_EQ(host(fips), "b.s3-fips.dualstack.us-east-2.amazonaws.com");
  EXPECT_EQ(host({}, "cn-north-1"), "b.s3.dualstack.cn-north-1.amazonaws.com.cn");
  EXPECT_EQ(host({{"AWS_USE_DUALSTACK_ENDPOINT", "false"}}), "b.s3.us-east-2.amazonaws.com");
  EXPECT_THAT(refusal([&] { host(fips, "cn-north-1"); }), HasSubstr("no FIPS"));
  EXPECT_THAT(refusal([&] { host({{"AWS_USE_FIPS_ENDPOINT", "maybe"}}); }), HasSubstr("FIPS"));
  EXPECT_THAT(refusal([] { aws_endpoint("gw:9000", "us-east-1"); }), HasSubstr("--endpoints"));
}

TEST(EndpointList, ARefusalNamesTheCause) {
  const Environment causes{
      {"s3://bucket", "scheme"},   {"http://gw/a/../b", "path"}, {"http://gw:0", "port"},
      {"http://gw:65536", "port"}, {"http://gw:", "port"},       {"http://[::1]9000", "port"},
      {"http://:9000", "host"},    {"http://a;b", "host"},       {"fd00::1:9000", "bracket"},
      {"http://[fd00::1", "IPv6"}, {"http://gw{1..4", "stray"},  {" , ", "no endpoint"},
      {"gw{0..1024}", "1024"}};
  for (const auto& entry : causes) {
    EXPECT_THAT(refusal([&] { parse(entry.first); }),
                AllOf(StartsWith("--endpoints"), HasSubstr(entry.second)));
  }
}

TEST(EndpointList, APasswordIsNeverEchoed) {
  for (const char* list : {"http://me:hunter2@gw", "me:hunter2,x{/@gw", "http://gw/?sig=hunter2"}) {
    EXPECT_THAT(refusal([&] { parse(list); }),
                AllOf(HasSubstr("password"), Not(HasSubstr("hunter2"))));
  }
}

TEST(EndpointList, TheFirstSourceThatIsSetWins) {
  HomeFolder home;
  EXPECT_EQ(configured_endpoints(home.settings()), std::nullopt);
  home.write(".aws/config", "[default]\nendpoint_url = http://profile\n");
  EXPECT_THAT(configured(home.settings()), ElementsAre("http://profile"));

  Environment environment;
  for (const std::string variable :
       {"S3_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "S3_ENDPOINT_FILE",
        "S3_ENDPOINT_TEMPLATE", "S3_ENDPOINT_URIS", "RAILYARD_ENDPOINTS"}) {
    const std::string url = "http://gw" + std::to_string(environment.size());
    environment[variable] = variable.ends_with("FILE") ? home.write("list", url) : url;
    EXPECT_THAT(configured(home.settings(environment)), ElementsAre(url));
    EXPECT_THAT(configured_endpoints(home.settings(environment)).value_or(EndpointList{}).origin,
                StartsWith(variable));
  }
}

TEST(EndpointList, AProfileMayNameAnEndpointForS3Alone) {
  HomeFolder home;
  home.write(
      ".aws/config",
      "[default]\nendpoint_url = http://any\nservices = lab\n"
      "[profile lost]\nservices = gone\n"
      "[services lab]\ns3 =\n  endpoint_url = http://s3\nsts =\n  endpoint_url = http://sts");
  EXPECT_THAT(configured(home.settings()), ElementsAre("http://s3"));
  EXPECT_THAT(refusal([&] { configured(home.settings({{"AWS_PROFILE", "lost"}})); }),
              HasSubstr("[services gone]"));
}

TEST(EndpointList, AFileWorksAsPeopleSaveIt) {
  HomeFolder home;
  const std::string path = home.write(
      "list", "\xef\xbb\xbf# ask ops@site\r\n\r\n  http://a:1/ \r\n\"http://b{1..2}\",\t# rack 2");
  EXPECT_THAT(configured(home.settings({{"S3_ENDPOINT_FILE", path}})),
              ElementsAre("http://a:1", "http://b1", "http://b2"));
}

TEST(EndpointList, LinesMayEndInACarriageReturnAlone) {
  HomeFolder home;
  const std::string path = home.write("list", "# rack 1\rhttp://a\r\rhttp://b\r");
  EXPECT_THAT(configured(home.settings({{"S3_ENDPOINT_FILE", path}})),
              ElementsAre("http://a", "http://b"));
}

TEST(EndpointList, ABadFileIsNamedWithItsFault) {
  HomeFolder home;
  const auto fault_of = [&](const std::string& path) {
    return refusal([&] { configured(home.settings({{"S3_ENDPOINT_FILE", path}})); });
  };
  EXPECT_THAT(fault_of(home.path("absent")), HasSubstr("absent: No such file"));
  EXPECT_THAT(fault_of(home.write("list", "# none\n")), HasSubstr("no endpoint"));
  EXPECT_THAT(fault_of(home.write("list", "a\n\nb:x\n")), HasSubstr("list, line 3"));
  EXPECT_THAT(fault_of(home.write("list", {"\xff\xfeg\0w\0", 6})), HasSubstr("UTF-16"));
  EXPECT_THAT(fault_of(home.write("list", "a{1..999}\nb{1..999}")), HasSubstr("1024"));
  EXPECT_THAT(fault_of("/dev/zero"), HasSubstr("too large"));
}

TEST(EndpointList, AwsTakesTheBucketInTheHostWhereTlsAllows) {
  EXPECT_EQ(aws_endpoint("run-42", "eu-west-1").peer.url(),
            "https://run-42.s3.eu-west-1.amazonaws.com");
  EXPECT_TRUE(aws_endpoint("run-42", "eu-west-1").bucket_in_host);
  EXPECT_EQ(aws_endpoint("a.b", "cn-north-1").peer.host, "s3.cn-north-1.amazonaws.com.cn");
  EXPECT_FALSE(aws_endpoint("Old_Name", "us-east-1").bucket_in_host);
  EXPECT_THAT(refusal([] { aws_endpoint("run", "a.example/"); }), HasSubstr("region"));
}

}  // namespace
}  // namespace railyard::s3
