#include "container/format/object_class.hpp"

#include <gmock/gmock.h>

#include "container/pool/pool.hpp"
#include "support/content.hpp"
#include "support/refusal.hpp"
#include "support/thread_job.hpp"

namespace railyard {
namespace {

namespace disk = std::filesystem;
using testing::HasSubstr;

TEST(ObjectClass, TakesTheSpellingsOfDaos) {
  for (const auto& [text, name] : std::map<std::string, std::string>{{"s1", "S1"},
                                                                     {"OC_SX", "SX"},
                                                                     {"RP_2GX", "RP_2"},
                                                                     {" rp_3g1", "RP_3"},
                                                                     {"EC_4P2G1", "EC_4P2"}}) {
    EXPECT_EQ(ObjectClass::parse(text).name, name);
  }
  for (const std::string text :
       {"", "S0", "RP_", "RP_2G", "EC_4", "EC_4P0", "EC_4P2P1", "EC_999P1"}) {
    EXPECT_THAT(refusal([&] { ObjectClass::parse(text); }), HasSubstr("no object class"));
  }
}

class PoolOfFour : public testing::Test {
 protected:
  PoolOfFour() {
    files["large"] = noise(9 * mib + 1);
    for (const auto& [path, bytes] : files) home.write("source/" + path, bytes);
    create();
  }

  void create() {
    const Config config = parse_config(home.settings());
    ProgressCounters counters;
    EngineHandle engine(config, counters, {}, [](std::string_view) {});
    Pool pool{Location::parse(home.path("pool"))};
    for (const std::string name : {"t1", "t2", "t3", "t4"})
      pool.targets.push_back({home.path(name)});
    create_pool(engine, pool);
  }

  void save(const std::string& object_class, bool pack) {
    client.save(home.path("source"), box,
                {.name = "v", .replace = true, .oclass = object_class, .pack = pack});
  }

  bool restores() {
    disk::remove_all(home.path("out"));
    client.restore(box, home.path("out"));
    return std::ranges::all_of(files, [&](const auto& file) {
      return read_file(home.path("out/" + file.first)) == file.second;
    });
  }

  void damage_objects(const std::string& target) {
    for (const auto& entry : disk::recursive_directory_iterator(home.path(target))) {
      if (entry.is_regular_file() && entry.path().native().find("/objects/") != std::string::npos)
        flip_a_byte(entry.path());
    }
  }

  HomeFolder home;
  Files files = all_files(4);
  std::string box = home.path("pool/box");
  Client client{home.settings(), [](std::string_view) {}};
};

TEST_F(PoolOfFour, EveryClassRestoresPackedOrNot) {
  for (const std::string object_class : {"S1", "SX", "RP_2", "EC_2P1"}) {
    for (const bool pack : {false, true}) {
      save(object_class, pack);
      EXPECT_TRUE(restores()) << object_class << pack;
    }
  }
  EXPECT_EQ(client.verify(box).damage_count, 0);
  EXPECT_THAT(refusal([&] { save("EC_4P2", false); }), HasSubstr("needs 6 targets"));
}

TEST_F(PoolOfFour, ReadsAroundLossAndDamageAndRepairsBoth) {
  for (const std::string object_class : {"RP_3", "EC_2P2"}) {
    save(object_class, true);
    disk::remove_all(home.path("t1"));
    damage_objects("t2");
    EXPECT_TRUE(restores());
    EXPECT_TRUE(client.verify(box).damage.at(0).repairable);

    damage_objects("t3");
    damage_objects("t4");
    // The error is `unavailable`, since the disabled target may yet bring the missing fragments
    // back.
    EXPECT_THAT(refusal([&] { restores(); }, ErrorKind::unavailable),
                HasSubstr("its class allows 2"));
    damage_objects("t3");
    damage_objects("t4");

    EXPECT_GT(client.verify(box, {.repair = true}).repaired_count, 0);
    EXPECT_EQ(client.verify(box).damage_count, 0);
    disk::remove_all(home.path("t3"));
    disk::remove_all(home.path("t4"));
    EXPECT_TRUE(restores());
    EXPECT_EQ(client.verify(box, {.repair = true}).damage_count, 0);
  }
}

TEST_F(PoolOfFour, ARepairBelievesNeitherAnOlderContainerNorAChangedMirror) {
  for (int saves = 0; saves < 3; ++saves) save("RP_2", true);
  disk::rename(home.path("t3"), home.path("away"));
  for (const std::string place : {"pool", "t1", "t2", "t4"})
    disk::remove_all(home.path(place + "/box"));
  save("RP_2", true);
  disk::rename(home.path("away"), home.path("t3"));
  EXPECT_EQ(client.verify(box, {.repair = true}).damage_count, 0);
  EXPECT_TRUE(restores());
  EXPECT_THAT(
      refusal([&] { client.save(home.path("source"), home.path("t1/box"), {.name = "w"}); }),
      HasSubstr("is a target of a pool"));
}

TEST_F(PoolOfFour, ItsOwnLocationComesBackFromTheTargets) {
  save("RP_2", false);
  disk::remove_all(home.path("pool"));
  disk::remove_all(home.path("t2"));
  create();
  EXPECT_THAT(refusal([&] { save("RP_2", false); }, ErrorKind::damaged),
              HasSubstr("has lost its log"));
  EXPECT_EQ(client.verify(box, {.repair = true, .replacements = {{"2", home.path("spare")}}})
                .damage_count,
            0);
  disk::remove_all(home.path("t1"));
  EXPECT_TRUE(restores());
}

}  // namespace
}  // namespace railyard
