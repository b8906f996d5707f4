#include "net/address.hpp"

#include <gmock/gmock.h>

namespace railyard {
namespace {

Address at(std::string_view text) { return Address::parse(text).value(); }

TEST(Address, SurvivesTextAndSockets) {
  for (const char* text : {"10.1.2.3", "fd00::1:2"}) {
    sockaddr_storage storage{};
    at(text).to_socket(storage, 9000);
    EXPECT_EQ(Address::from_socket(reinterpret_cast<sockaddr*>(&storage)), at(text));
    EXPECT_EQ(at(text).text(), text);
    EXPECT_THAT(resolve(text), testing::ElementsAre(at(text)));
  }
  for (const char* text : {"", "gateway", "10.1.2", "10.1.2.256", "[::1]"}) {
    EXPECT_EQ(Address::parse(text), std::nullopt) << text;
  }
}

TEST(Address, AMappedAddressIsIpv4) { EXPECT_EQ(at("::ffff:10.0.0.1"), at("10.0.0.1")); }

TEST(Address, KnowsItsScope) {
  EXPECT_TRUE(at("127.8.0.1").is_loopback() && at("::1").is_loopback());
  EXPECT_FALSE(at("128.0.0.1").is_loopback() || at("7f00::1").is_loopback());
  EXPECT_TRUE(at("169.254.0.9").is_link_local() && at("fe80::9").is_link_local());
  EXPECT_FALSE(at("fd00::9").is_link_local());
}

TEST(Address, APrefixMayEndInsideAByte) {
  const Prefix network = Prefix::parse("10.0.5.9/22").value();
  EXPECT_TRUE(network.contains(at("10.0.4.0")) && network.contains(at("10.0.7.255")));
  EXPECT_FALSE(network.contains(at("10.0.3.255")) || network.contains(at("10.0.8.0")));
  EXPECT_FALSE(Prefix::parse("0.0.0.0/0").value().contains(at("::1")));
  EXPECT_EQ(Prefix::parse("fd00::1").value().text(), "fd00::1/128");
  EXPECT_FALSE(Prefix::parse("10.0.0.0/33"));
}

}  // namespace
}  // namespace railyard
