#include "container/format/btree.hpp"

#include <gmock/gmock.h>

#include "base/codec.hpp"
#include "support/memory_store.hpp"
#include "support/refusal.hpp"
#include "support/worker.hpp"

namespace railyard {
namespace {

using Model = std::map<std::string, std::string>;
using Verb = StoreRequest::Verb;

class ShardTree : public testing::Test {
 protected:
  void update(const TreeChanges& changes) {
    TreeReader reader(store, root);
    TreeWriter writer(store, "tree-", simulation);
    root = writer.update(reader, changes);
    writer.flush();
  }

  Model scan(const TreeRef& tree, const std::string& from = "") {
    Model rows;
    TreeReader(store, tree).scan(from, [&](const Row& row) {
      return rows.emplace(row.key, row.value).second;
    });
    return rows;
  }

  // Keys are long, so that a few hundred rows make three levels.
  static std::string key(std::uint64_t number) {
    return to_big_endian(number) + std::string(30 * kib, 'k');
  }

  std::uint32_t levels() {
    return TreeReader(store, root).load(root.root, std::nullopt)->level + 1;
  }

  Simulation simulation;
  MemoryStore memory{{}};
  Worker worker{simulation, memory, memory};
  FaultyStore& store = worker.destination;
  TreeRef root;
};

TEST_F(ShardTree, AgreesWithAMapAndOldRootsNeverChange) {
  constexpr std::uint64_t keys = 300;
  Model model;
  std::vector<std::pair<TreeRef, Model>> history;
  std::uint32_t max_levels = 0;
  for (int round = 0; round < 30; ++round) {
    TreeChanges changes;
    const std::uint64_t removals_in_ten = round < 15 ? 2 : 9;
    for (auto count = simulation.random() % 60; count > 0; --count) {
      auto& change = changes[key(simulation.random() % keys)];
      if (simulation.random() % 10 >= removals_in_ten)
        change = noise(simulation.random() % 50, count);
    }
    for (const auto& [changed, value] : changes) {
      model.erase(changed);
      if (value) model[changed] = *value;
    }
    update(changes);
    max_levels = std::max(max_levels, levels());
    if (round % 10 == 0) history.emplace_back(root, model);

    const std::string probe = key(simulation.random() % keys);
    ASSERT_TRUE(scan(root) == model) << round;
    ASSERT_TRUE(scan(root, probe) == Model(model.lower_bound(probe), model.end())) << round;
    ASSERT_EQ(TreeReader(store, root).find(probe),
              model.contains(probe) ? std::optional(model[probe]) : std::nullopt);
  }
  EXPECT_GE(max_levels, 3U);
  for (const auto& [old_root, old_model] : history) EXPECT_TRUE(scan(old_root) == old_model);

  TreeChanges all;
  for (const auto& row : model) all[row.first];
  update(all);
  EXPECT_TRUE(root.empty());
}

TEST_F(ShardTree, EveryWayOfReadingSeesThePendingChanges) {
  Model model;
  int with_both = 0;
  for (int round = 0; round < 300; ++round) {
    const std::string changed = std::to_string(simulation.random() % 100);
    model.erase(changed);
    const bool removes = simulation.random() % 3 == 0;
    if (!removes) model[changed] = noise(simulation.random() % 1000, round);
    update({{changed, removes ? std::nullopt : std::optional(model[changed])}});
    with_both += !root.pending.empty() && !root.root.key.empty() ? 1 : 0;

    std::vector<std::pair<const std::string, std::string>> in_order;
    for (TreeCursor cursor(store, root); cursor.row() != nullptr; cursor.advance())
      in_order.emplace_back(cursor.row()->key, cursor.row()->value);
    Model walked;
    TreeReader(store, root)
        .walk({[](const ShardRef&, auto) { return true; },
               [&](const Row& row) { walked[row.key] = row.value; }});
    ASSERT_TRUE(std::ranges::equal(in_order, model)) << round;
    ASSERT_TRUE(walked == model) << round;
    ASSERT_TRUE(scan(root, "5") == Model(model.lower_bound("5"), model.end())) << round;
    ASSERT_EQ(TreeReader(store, root).find(changed).has_value(), !removes);
  }
  EXPECT_GT(with_both, 200);
  EXPECT_LT(store.traffic(Verb::put).requests, 30U);
}

TEST_F(ShardTree, OneRowCostsOnePath) {
  TreeChanges rows;
  for (std::uint64_t number = 0; number < 300; ++number) rows[key(number)] = "old";
  update(rows);
  ASSERT_EQ(levels(), 3U);

  const auto gets = store.traffic(Verb::get).requests;
  EXPECT_EQ(TreeReader(store, root).find(key(150)), "old");
  EXPECT_EQ(store.traffic(Verb::get).requests - gets, 3U);

  const auto puts = store.traffic(Verb::put).requests;
  update({{key(150), "new"}});
  // A shard on the path that was cut a little past its size is split in two.
  EXPECT_LE(store.traffic(Verb::put).requests - puts, 5U);
  EXPECT_EQ(TreeReader(store, root).find(key(150)), "new");
}

TEST_F(ShardTree, ShardsThatOverlapOrLieElsewhereAreDamage) {
  TreeWriter writer(store, "tree-", simulation);
  const std::string leaf = writer.write_level(0, {{"x", ""}}).front().value;
  const std::string outside = encode(ShardRef{"../outside"});
  const ShardRef twice = writer.write_root(0, {{"a", leaf}, {"b", leaf}});
  const ShardRef astray = writer.write_root(0, {{"a", outside}, {"x", leaf}});
  const ShardRef too_high = writer.write_root(1, {{"a", leaf}, {"b", leaf}});
  writer.flush();
  for (const ShardRef& tree : {twice, astray, too_high})
    refusal([&] { scan({tree}); }, ErrorKind::damaged);
}

}  // namespace
}  // namespace railyard
