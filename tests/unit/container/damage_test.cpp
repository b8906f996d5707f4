// Promise 3: damage is detected, never returned. Forged metadata is detected too.

#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/index.hpp"
#include "container/format/layout.hpp"
#include "container/ops/verify.hpp"
#include "support/scene.hpp"
#include "transfer/replacement.hpp"

namespace railyard {
namespace {

using testing::AnyOf;
using testing::HasSubstr;
using Verb = StoreRequest::Verb;

std::string flipped(std::string bytes, std::size_t offset) {
  bytes[offset] = static_cast<char>(bytes[offset] ^ 1 << offset % 8);
  return bytes;
}

class Damaged : public testing::Test, public Scene {
 protected:
  Damaged() : Scene(StoreFlavor::s3) { fill_small(source); }

  /// Whether verify, or listing the versions for it, finds something wrong.
  bool is_noticed() {
    Worker worker = saver();
    Verification report;
    const WorkerResult outcome = worker.attempt([&] {
      Container container(store, worker.context);
      ASSERT_TRUE(container.open());
      for (const VersionRecord& version : container.versions()) {
        verify_version(store, version, report, worker.context);
      }
    });
    return outcome.error || report.damage_count > 0;
  }

  /// Replaces the key's content with `bytes`, or removes it, and restores. The restore must either
  /// be right, or fail having written only correct files.
  WorkerResult restore_with(const std::string& key, const std::optional<std::string>& bytes) {
    const Content sound = store.content(key);
    bytes ? store.set(key, Content(*bytes)) : store.remove({key});
    MemoryStore target({.name = "target", .checksums_only = true});
    const WorkerResult outcome = restore(restorer(target), "v");
    const Contents wanted = contents_of(source);
    if (outcome.succeeded()) {
      EXPECT_EQ(contents_of(target), wanted);
    } else {
      Contents written = contents_of(target);
      std::erase_if(written,
                    [](const auto& file) { return file.first.starts_with(incomplete_marker); });
      EXPECT_THAT(written, testing::IsSubsetOf(wanted));
      EXPECT_TRUE(is_noticed());
    }
    store.set(key, sound);
    return outcome;
  }

  /// Commits an index of these entries.
  void forge(const std::vector<IndexEntry>& entries) {
    std::vector<Row> rows;
    rows.reserve(entries.size());
    for (const IndexEntry& file : entries) rows.push_back({file.entry.path, encode(file)});
    Worker forger = saver();
    Container container(store, forger.context);
    container.open_or_create();
    const auto grant = container.reserve({{.name = "v", .plan = simulation.random_id()}, true});
    TreeWriter writer(store, layout::data_of(grant.transfer.id), simulation);
    const ShardRef root = writer.write_root(0, writer.write_level(0, rows));
    writer.flush();
    // Bypasses commit(), which would refuse the forged index.
    container.write_txn([&](Record& next, Catalogue& catalogue) {
      if (next.newest) catalogue.mark_deleted(*next.newest);
      next.newest = {.transfer = grant.transfer, .tree = {root}, .base = grant.transfer.id};
      catalogue.add(*next.newest);
      next.transfers.clear();
      next.operations.emplace_back("commit v");
    });
  }

  WorkerResult restore_forged(const std::vector<IndexEntry>& entries) {
    forge(entries);
    MemoryStore target({.name = "target"});
    Worker worker = restorer(target);
    const WorkerResult outcome = restore(worker);
    if (!outcome.succeeded()) {
      EXPECT_EQ(worker.destination.traffic(&StoreRequest::writes).requests, 0U);
    }
    return outcome;
  }
};

TEST_F(Damaged, EveryByteThatAVersionNeedsIsChecked) {
  source.set("ranks/1/state", Content::computed(50, 0));
  // Too much for a record, so that the index and the catalogue are in shards.
  for (char name = 'a'; name < 'k'; ++name) source.set(std::string(250, name), Content(""));
  ASSERT_EQ(save(saver(), {.name = "v", .attributes = {{"note", std::string(9000, 'x')}}}).message,
            "");
  ASSERT_EQ(save(saver(), {"newer"}).message, "");
  ASSERT_FALSE(is_noticed());

  MemoryStore target({.name = "target"});
  Worker reader = restorer(target);
  std::set<std::string> needed;
  reader.script.before = [&](const StoreRequest& request) {
    const bool reads = request.verb == Verb::get || request.verb == Verb::read;
    const bool is_needed = request.key != layout::hint && !request.key.starts_with(layout::anchors);
    if (reads && is_needed && store.get(request.key)) needed.insert(request.key);
  };
  ASSERT_EQ(restore(reader, "v").message, "");
  ASSERT_EQ(needed.size(), 5U) << "a record, the catalogue, the index and two files";

  for (const std::string& key : needed) {
    SCOPED_TRACE(key);
    const std::string sound = store.get(key).value();
    for (std::size_t offset = 0; offset < sound.size(); ++offset) {
      const WorkerResult outcome = restore_with(key, flipped(sound, offset));
      // A record's format number cannot be under a checksum that it defines.
      ASSERT_THAT(outcome.error, AnyOf(ErrorKind::damaged, ErrorKind::unsupported)) << offset;
      ASSERT_THAT(outcome.message, HasSubstr(key));
    }
    for (const auto& bytes : std::vector<std::optional<std::string>>{
             std::nullopt, "", sound.substr(0, sound.size() - 1), sound + '\0'}) {
      EXPECT_EQ(restore_with(key, bytes).error, ErrorKind::damaged);
    }
  }
}

TEST_F(Damaged, EveryBlockOfALargeFileIsChecked) {
  fill_large(source);
  ASSERT_EQ(save(saver(), {"v"}).message, "");
  std::string bytes = store.get("v/model").value();
  for (std::size_t edge = mib; edge < bytes.size(); edge += mib) {
    EXPECT_EQ(restore_with("v/model", flipped(bytes, edge - 1)).error, ErrorKind::damaged) << edge;
  }
  EXPECT_EQ(restore_with("v/model", flipped(bytes, bytes.size() - 1)).error, ErrorKind::damaged);
  std::rotate(bytes.begin(), bytes.begin() + 5 * mib, bytes.end() - 1);
  EXPECT_EQ(restore_with("v/model", bytes).error, ErrorKind::damaged) << "two parts swapped";
}

TEST_F(Damaged, ASoundObjectInAnothersPlaceIsDamage) {
  ASSERT_EQ(save(saver(), {"v"}).message, "");
  const std::vector<std::string> shards = store.files(layout::data);
  const auto index = std::ranges::find_if(
      shards, [](const std::string& key) { return key.find("/tree-") != std::string::npos; });
  MemoryStore other({.name = "other"});
  fill_small(other, 5);
  ASSERT_EQ(save(saver(other), {"w"}).message, "");
  for (const std::string& key : store.files(layout::data)) {
    if (key == *index) continue;
    EXPECT_EQ(restore_with(*index, store.get(key)).error, ErrorKind::damaged) << key;
  }
  EXPECT_EQ(restore_with(layout::record(5), store.get(layout::record(3))).error,
            ErrorKind::damaged);
}

TEST_F(Damaged, TheHintIsOnlyAHint) {
  ASSERT_EQ(save(saver(), {"v"}).message, "");
  for (const auto& hint :
       std::vector<std::optional<std::string>>{std::nullopt, "", "0", "1", "?"}) {
    EXPECT_EQ(restore_with(std::string(layout::hint), hint).message, "");
  }
}

TEST_F(Damaged, AContainerThatHasLostItsLogIsNotTakenForANewOne) {
  ASSERT_EQ(save(saver(), {"v"}).message, "");
  remove_tree(store, layout::log);
  EXPECT_EQ(save(saver(), {"w"}).error, ErrorKind::damaged);
  store.remove({std::string(layout::hint)});
  EXPECT_EQ(save(saver(), {"w"}).error, ErrorKind::damaged);
}

TEST_F(Damaged, ALostRecordDoesNotHideThoseAfterIt) {
  ASSERT_EQ(save(saver(), {"v"}).message, "");
  ASSERT_EQ(save(saver(), {"w"}).message, "");
  store.remove({layout::record(4), std::string(layout::hint)});
  EXPECT_THAT(versions(), testing::ElementsAre("v", "w"));
}

TEST_F(Damaged, ANewerFormatIsNeitherReadNorWritten) {
  ASSERT_EQ(save(saver(), {"v"}).message, "");
  store.set(layout::record(4), Content("{\"format\":3}\nwhatever the future holds"));
  MemoryStore target({});
  Worker writer = saver();
  for (const WorkerResult& outcome : {restore(restorer(target)), save(writer, {"w"})}) {
    EXPECT_EQ(outcome.error, ErrorKind::unsupported);
    EXPECT_THAT(outcome.message, HasSubstr("upgrade"));
  }
  EXPECT_EQ(writer.destination.traffic(&StoreRequest::writes).requests, 0U);
}

TEST_F(Damaged, NoEntryLeadsOutOfTheTarget) {
  ASSERT_EQ(restore_forged({{{"inside"}}}).message, "");
  for (const char* path : {"../out", "a/../../out", "/etc/out", "a//b", "./a", "..", "a/", ""}) {
    EXPECT_EQ(restore_forged({{{path}}}).error, ErrorKind::damaged) << path;
  }
  const IndexEntry link{{.path = "a", .type = FileType::link, .link_target = "/etc"}};
  const IndexEntry folder{{.path = "a/", .type = FileType::folder}};
  EXPECT_TRUE(restore_forged({link, {{"a/out"}}}).error);
  EXPECT_TRUE(restore_forged({link, {{"a.between"}}, folder, {{"a/out"}}}).error);
  EXPECT_EQ(restore_forged({{{"b"}}, {{"a"}}}).error, ErrorKind::damaged);
}

TEST_F(Damaged, NoExtentLeadsOutOfItsObjectOrEscapesItsChecksums) {
  store.set("object", Content("0123456789"));
  const auto restore_changed = [&](const std::function<void(Extent&)>& change) {
    Extent extent{.length = 10,
                  .targets = {0},
                  .key = "object",
                  .object = {10},
                  .stored_bytes = 10,
                  .block_bytes = 16,
                  .checksums = {crc32c("0123456789")}};
    change(extent);
    return restore_forged({{.entry = {.path = "file", .size = 10}, .extents = {extent}}}).error;
  };
  ASSERT_EQ(restore_changed([](Extent&) {}), std::nullopt);
  for (const auto& change : std::vector<std::function<void(Extent&)>>{
           [](Extent& extent) { extent.key = "../object"; },
           [](Extent& extent) { extent.key = "/etc/object"; },
           [](Extent& extent) { extent.block_bytes = 0; },
           [](Extent& extent) { extent.block_bytes = 2 * mib; },
           [](Extent& extent) { extent.checksums.clear(); },
           [](Extent& extent) { extent.skip = 1; }, [](Extent& extent) { extent.skip = ~0ULL; },
           [](Extent& extent) { extent.file_offset = ~0ULL; },
           [](Extent& extent) { extent.stored_offset = ~0ULL; },
           [](Extent& extent) { extent.length = 0; }}) {
    EXPECT_EQ(restore_changed(change), ErrorKind::damaged);
  }
  EXPECT_EQ(restore_changed([](Extent& extent) { extent.layout = Layout{9}; }),
            ErrorKind::unsupported);
}

TEST_F(Damaged, NoReservationLeadsCleanUpOutOfItsFolder) {
  ASSERT_EQ(save(saver(), {"v"}).message, "");
  const Record sound = parse_record(store.get(layout::record(3)).value(), "");
  for (const char* folder : {"", "/", "../", "a/b/", ".railyard/", "v"}) {
    Record forged = sound;
    forged.transfers = {{.id = "1", .folder = folder}};
    EXPECT_EQ(restore_with(layout::record(3), format_record(forged)).error, ErrorKind::damaged);
  }
}

}  // namespace
}  // namespace railyard
