#include "transfer/replacement.hpp"

#include <gmock/gmock.h>

#include <filesystem>

#include "store/posix/posix_store.hpp"
#include "support/home_folder.hpp"
#include "support/scene.hpp"

namespace railyard {
namespace {

TEST(Replacement, DiscardsWhatItStagedAfterAnotherProcessRemovedTheListOfFolders) {
  HomeFolder home;
  home.write("out/in/file", "old");
  MemoryStore unused{{.name = "unused"}};
  Worker host(system_runtime(), unused, unused);
  const auto out = posix::open_store(home.path("out"), host.context);
  Plan plan(false, host.counters);
  plan.add({.path = "in/", .type = FileType::folder});
  plan.add({.path = "in/file"});
  plan.close();
  const ReplacementRequest request{.find_stale = [] { return std::vector<Inspected>(); }};
  const auto begun = [&](Inspection& inspection) {
    auto replacement = std::make_unique<Replacement>(plan, request, inspection, *out, "a");
    replacement->inspect();
    replacement->begin(false, [](std::size_t, const Segment&) { return false; });
    return replacement;
  };

  Inspection of_first;
  Inspection of_second;
  const auto first = begun(of_first);
  const auto second = begun(of_second);
  first->discard(true);
  put_durably(*out, {{second->key_of("in/file"), "new"}});
  second->discard(true);
  EXPECT_EQ(std::distance(std::filesystem::recursive_directory_iterator(home.path("out")), {}), 2);
}

}  // namespace
}  // namespace railyard
