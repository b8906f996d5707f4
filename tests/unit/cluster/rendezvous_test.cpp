// How long a store's failed AtomicityTest refuses a crew, on the virtual clock.

#include "cluster/rendezvous.hpp"

#include <gmock/gmock.h>

#include "store/atomicity_test.hpp"
#include "store/unavailable_store.hpp"
#include "support/memory_store.hpp"
#include "support/refusal.hpp"
#include "support/worker.hpp"

namespace railyard {
namespace {

constexpr const char* finding = "two racers have won";

/// Keeps only bookkeeping, and fails its AtomicityTest while `is_flawed`.
class RacedStore final : public UnavailableStore, public AtomicityTest {
 public:
  RacedStore() : UnavailableStore("store", {ErrorKind::failed, "unexpected request"}) {}

  bool is_flawed = true;
  int races = 0;

  void list(Key folder, Listing listing, const Visitor& visit) override {
    inner_.list(folder, listing, visit);
  }
  std::optional<std::string> get(Key key) override { return inner_.get(key); }
  bool create(Key key, std::string_view bytes) override { return inner_.create(key, bytes); }
  void put_unsynced(Key key, std::string_view bytes) override { inner_.put_unsynced(key, bytes); }

  AtomicityTest* atomicity_test() override { return this; }
  std::unique_ptr<Runtime::Task> prepare(bool /*with_test*/) override { return nullptr; }
  void accept(std::string_view /*proof*/) override {}
  std::string prove() override {
    ++races;
    if (is_flawed) throw Error(ErrorKind::unsupported, finding);
    return "proof";
  }

 private:
  MemoryStore inner_{{.flavor = StoreFlavor::s3}};
};

class FailedRace : public testing::Test {
 protected:
  void SetUp() override { expect_refusal(); }

  Rendezvous join(std::uint32_t rank = 0, const std::string& home = "crew/") {
    return join_launch(store, home, "save", {.rank = rank, .size = 2}, host.context);
  }
  void expect_refusal(std::uint32_t rank = 0) {
    EXPECT_EQ(refusal([&] { join(rank); }, ErrorKind::unsupported), finding);
  }

  Simulation clock;
  RacedStore store;
  Worker host{clock, store, store};
};

TEST_F(FailedRace, RefusesItsCrewForAMinute) {
  store.is_flawed = false;
  clock.sleep(59s, {});
  expect_refusal(0);
  expect_refusal(1);
  EXPECT_EQ(store.races, 1);
  EXPECT_EQ(join(0, "other-crew/").atomicity_proof, "proof");

  // The refused starts have not prolonged it.
  clock.sleep(2s, {});
  EXPECT_EQ(join().atomicity_proof, "proof");
}

TEST_F(FailedRace, IsRunAgainAfterTheMinuteAndRefusesAnew) {
  clock.sleep(61s, {});
  expect_refusal();
  EXPECT_EQ(store.races, 2);

  store.is_flawed = false;
  clock.sleep(59s, {});
  expect_refusal(1);
}

TEST_F(FailedRace, IsIgnoredIfItsTimeLiesFarAhead) {
  clock.sleep(std::chrono::hours(1), {});
  expect_refusal();

  store.is_flawed = false;
  Simulation earlier_clock;
  const Worker other(earlier_clock, store, store);
  EXPECT_EQ(join_launch(store, "crew/", "save", {}, other.context).atomicity_proof, "proof");
}

}  // namespace
}  // namespace railyard
