#include "net/address_refresher.hpp"

#include <gmock/gmock.h>

#include "base/error.hpp"
#include "net/path_set_text.hpp"
#include "net/simulation.hpp"

namespace railyard::simulation {
namespace {

// One rail, whose own address ends in 9 on the network of each endpoint.
PathSet paths_to_store_at(const std::vector<std::string>& addresses) {
  if (addresses.empty()) fail(ErrorKind::unavailable, "the name does not resolve");
  PathSet path_set{.rails = {{"ib0"}}};
  for (const std::string& address : addresses) {
    const std::string own = address.substr(0, address.rfind('.')) + ".9";
    path_set.paths.push_back({0, path_set.endpoints.size(), Address::parse(own)});
    path_set.endpoints.push_back({address, {"http", "store.test", 80}, Address::parse(address)});
  }
  return path_set;
}

class AddressRefresherTest : public testing::Test {
 protected:
  std::vector<std::string> after(Duration time, const std::vector<bool>& sick = {false, false}) {
    clock_.sleep(time);
    refresher_.refresh(sick, {});
    return paths_of(*refresher_.current());
  }

  std::vector<std::string> listed_{"10.0.0.1", "10.0.0.2"};
  int lookups_ = 0;

 private:
  VirtualClock clock_;
  AddressRefresher refresher_{paths_to_store_at(listed_),
                              [this](const Peer&) {
                                ++lookups_;
                                return paths_to_store_at(listed_);
                              },
                              clock_};
};

TEST_F(AddressRefresherTest, OnlyTheEndpointWhoseAddressHasGoneMoves) {
  listed_ = {"10.0.0.2", "10.0.1.3"};
  EXPECT_THAT(after(60s), testing::Contains("ib0 10.0.0.9 > 10.0.0.1"));
  EXPECT_THAT(after(AddressRefresher::interval),
              testing::ElementsAre("ib0 10.0.1.9 > 10.0.1.3", "ib0 10.0.0.9 > 10.0.0.2"));
}

TEST_F(AddressRefresherTest, EndpointsShareAnAddressUntilThereAreEnough) {
  listed_ = {"10.0.0.2"};
  EXPECT_THAT(after(AddressRefresher::interval), testing::Each(testing::EndsWith("10.0.0.2")));
  listed_ = {"10.0.0.2", "10.0.0.3"};
  EXPECT_THAT(after(AddressRefresher::interval), testing::Contains(testing::EndsWith("10.0.0.3")));
}

TEST_F(AddressRefresherTest, ASickEndpointSoonTriesEachUnusedAddress) {
  listed_ = {"10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4"};
  EXPECT_THAT(after(1s, {true, false})[0], testing::EndsWith("10.0.0.3"));
  EXPECT_THAT(after(2s, {true, false})[0], testing::EndsWith("10.0.0.4"));
}

TEST_F(AddressRefresherTest, ANameThatDoesNotResolveKeepsItsAddressesAndIsAskedForSeldom) {
  const auto before = after(0s);
  listed_.clear();
  for (int second = 0; second < 60; ++second) EXPECT_EQ(after(1s, {true, true}), before);
  EXPECT_EQ(lookups_, 7);
}

}  // namespace
}  // namespace railyard::simulation
