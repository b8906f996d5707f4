// What claims and heartbeats ask of a real file system. In a parallel one, each sync and each
// change of a shared folder goes through a lock that all workers need.

#include "cluster/claims.hpp"

#include <gmock/gmock.h>

#include <filesystem>
#include <map>

#include "store/posix/posix_store.hpp"
#include "support/home_folder.hpp"
#include "support/memory_store.hpp"
#include "support/system_calls.hpp"
#include "support/worker.hpp"

namespace railyard {
namespace {

class ClaimsInAFolder : public testing::Test {
 protected:
  static constexpr std::uint32_t workers = 4;

  Claims claims_of(std::uint32_t rank) { return {*store, "launch/", rank, workers, host.context}; }

  HomeFolder home;
  const std::string root = std::filesystem::canonical(home.path(""));
  Simulation simulation;
  MemoryStore unused{{}};
  Worker host{simulation, unused, unused};
  const std::unique_ptr<Store> store = posix::open_store(root, host.context);
};

TEST_F(ClaimsInAFolder, HaveOneHolderAndAreNotSynced) {
  const SystemCalls system(root);
  EXPECT_TRUE(claims_of(0).take_own("own"));
  EXPECT_TRUE(claims_of(0).take("other"));
  EXPECT_FALSE(claims_of(1).take_own("own"));
  EXPECT_FALSE(claims_of(1).take("other"));
  for (const auto& call : system.calls())
    EXPECT_THAT(call.name, testing::Not(testing::HasSubstr("sync"))) << call.path;
  EXPECT_THAT(folders_in(*store, "launch/claims/"), testing::SizeIs(2));
}

TEST_F(ClaimsInAFolder, OneThatACrashHasTornIsTakenOverByOneWorker) {
  ASSERT_TRUE(claims_of(0).take("task"));
  std::filesystem::resize_file(root + "/launch/claims/task.0/claim", 0);
  EXPECT_TRUE(claims_of(1).take_own("task"));
  EXPECT_FALSE(claims_of(2).take("task"));
}

TEST_F(ClaimsInAFolder, NoTwoWorkersBeatInOneFolder) {
  const SystemCalls system(root);
  for (std::uint32_t rank = 0; rank < workers; ++rank) {
    simulation.spawn([&, rank] {
      Claims claims = claims_of(rank);
      const Claims::Claim claim = claims.take_own(std::to_string(rank));
      const Heartbeat heartbeat(host.context, heartbeat_interval,
                                [&](Heartbeat& self) { claims.send_heartbeat(self); });
      simulation.sleep(heartbeat_interval * 7 / 2, {});
    });
  }
  simulation.run();

  std::map<std::string, int> beats_by_folder;
  for (const auto& call : system.calls()) {
    if (call.new_path.starts_with(root + '/' + worker_heartbeats_folder("launch/")))
      ++beats_by_folder[std::string(parent_of(call.new_path))];
  }
  EXPECT_THAT(beats_by_folder, testing::AllOf(testing::SizeIs(workers),
                                              testing::Each(testing::Pair(testing::_, 3))));
}

}  // namespace
}  // namespace railyard
