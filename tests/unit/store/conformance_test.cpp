// The contract of store.hpp, over every store. It also keeps the fakes honest.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <atomic>
#include <cstdlib>
#include <fstream>

#include "base/checksum.hpp"
#include "base/text.hpp"
#include "io/parallel.hpp"
#include "store/engine.hpp"
#include "store/memory_payload.hpp"
#include "support/faulty_store.hpp"
#include "support/home_folder.hpp"
#include "support/memory_store.hpp"
#include "support/refusal.hpp"

namespace railyard {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Keys = std::vector<std::string>;

constexpr std::string_view mark = "0123456789abcdef";
constexpr std::uint64_t part_bytes = 5 * mib;

struct Backend {
  std::string name;
  std::string endpoint;

  friend void PrintTo(const Backend& backend, std::ostream* out) { *out << backend.name; }
};

std::string variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value == nullptr ? "" : value;
}

std::vector<Backend> backends() {
  std::vector<Backend> all{{"posix"}, {"memory_posix"}, {"memory_s3"}, {"faulty"}};
  if (!variable("NODE_A").empty()) all.push_back({"two_nodes"});
  const std::string servers = variable("RAILYARD_TEST_S3");
  for (const std::string_view server : split(servers, ',')) {
    const auto pieces = split(server, '=');
    if (pieces.size() == 2) all.push_back({std::string(pieces[0]), std::string(pieces[1])});
  }
  return all;
}

class StoreThreads : public testing::TestWithParam<Backend> {
 protected:
  /// Opens the same location again, as another process would. Under lab/two-nodes, each call does
  /// so on the other node.
  Store& open() {
    const auto& [name, endpoint] = GetParam();
    if (name.starts_with("memory")) return memory_;
    if (name == "faulty") return *opened_.emplace_back(new FaultyStore(memory_, script_));
    std::string root = endpoint.empty() ? home_.path(id_) : "s3://lab/conformance/" + id_;
    if (name == "two_nodes")
      root = variable(opened_.size() % 2 == 0 ? "NODE_A" : "NODE_B") + '/' + id_;
    return *opened_.emplace_back(engine_.open(Location::parse(root)));
  }

  void put(const std::string& key, const std::string& bytes) { put_durably(store, {{key, bytes}}); }

  Keys list(std::string_view folder, Listing listing) {
    Keys keys;
    store.list(folder, listing, [&](const ObjectInfo& info) {
      EXPECT_EQ(info.type == FileType::folder, is_folder_key(info.key)) << info.key;
      if (listing == Listing::folder || info.type != FileType::folder) keys.push_back(info.key);
      return true;
    });
    return keys;
  }

  std::string read(const std::string& key, const Fingerprint& expected, std::uint64_t offset,
                   std::size_t length) {
    std::string bytes(length, '\0');
    store.open(key, expected)->read(offset, bytes);
    return bytes;
  }

  std::string send_part(Store& through, const std::string& upload, std::uint32_t index) {
    MemoryPayload payload(std::string_view(large).substr(index * part_bytes, part_bytes));
    const auto writer = through.writer(mark);
    std::string receipt = writer->put_part(file, upload, {index, index * part_bytes}, payload);
    writer->flush();
    return receipt;
  }

 private:
  HomeFolder home_;
  std::string id_ = system_runtime().random_id();
  Config config_ = parse_config(home_.settings({{"S3_ENDPOINT_URIS", GetParam().endpoint},
                                                {"AWS_ACCESS_KEY_ID", "labadmin"},
                                                {"AWS_SECRET_ACCESS_KEY", "labsecret123"},
                                                {"AWS_EC2_METADATA_DISABLED", "true"},
                                                {"RAILYARD_MEMORY", "8MiB"}}));
  ProgressCounters counters_;
  EngineHandle engine_{config_, counters_, {}, [](std::string_view) {}};
  MemoryStore memory_{{GetParam().name == "memory_s3" ? StoreFlavor::s3 : StoreFlavor::posix}};
  Script script_{system_runtime()};
  std::vector<std::unique_ptr<Store>> opened_;

 protected:
  Store& store = open();
  const std::string large = noise(part_bytes + 1000);
  const FileSpec file{.key = "in/parts", .size = large.size()};
};

INSTANTIATE_TEST_SUITE_P(Every, StoreThreads, testing::ValuesIn(backends()),
                         testing::PrintToStringParamName());

TEST_P(StoreThreads, WhatWasNeverWrittenIsAbsent) {
  EXPECT_FALSE(store.stat("a/b", true));
  EXPECT_FALSE(store.get("a/b"));
  EXPECT_FALSE(store.transfer_calls().is_written({.key = "a/b"}, mark));
  EXPECT_THAT(list("a/", Listing::tree), IsEmpty());
  EXPECT_TRUE(is_empty_folder(store, ""));
  EXPECT_THAT(refusal([&] { read("a/b", {1}, 0, 1); }, ErrorKind::not_found),
              testing::HasSubstr(store.url("a/b")));
  EXPECT_NO_THROW(store.remove({"a/b", "a/"}));
}

TEST_P(StoreThreads, AFlushedFileIsSeenWholeByOthers) {
  for (const std::uint64_t size : {0UL, 1UL, 100 * kib, mib + 1}) {
    put("a/b/c", noise(size));
    Store& other = open();
    EXPECT_EQ(other.stat("a/b/c", false).value().fingerprint.size, size);
    EXPECT_TRUE(other.get("a/b/c") == noise(size)) << size;
  }
}

TEST_P(StoreThreads, AnUnflushedFileIsAsItWasOrWhole) {
  put("file", "old");
  {
    MemoryPayload payload("newer");
    store.writer(mark)->put({.key = "file", .size = 5}, payload);
  }
  EXPECT_THAT(store.get("file").value(), testing::AnyOf("old", "newer"));
  EXPECT_THAT(list("", Listing::all_names), ElementsAre("file"));
}

TEST_P(StoreThreads, APayloadThatFailsLeavesTheOldFile) {
  struct Failing final : Payload {
    [[nodiscard]] std::uint64_t size() const override { return 3 * mib; }
    [[nodiscard]] std::uint64_t window_bytes() const override { return mib; }
    bool is_hole() override { return false; }
    void read(std::uint64_t offset, std::span<char> buffer) override {
      if (offset + buffer.size() == size()) fail_changed("the source");
      std::ranges::fill(buffer, 'x');
    }
  } payload;
  put("file", "old");
  const auto writer = store.writer(mark);
  refusal([&] { writer->put({.key = "file", .size = payload.size()}, payload); },
          ErrorKind::source_changed);
  writer->flush();
  EXPECT_EQ(store.get("file"), "old");
}

TEST_P(StoreThreads, AWriterKnowsWhatItWroteAndKeepsIt) {
  const FileSpec small{.key = "file", .size = 3, .attributes = Attributes{.modified_ns = 7}};
  MemoryPayload payload("new");
  const auto writer = store.writer(mark);
  writer->put(small, payload);
  writer->flush();
  writer->sync_existing(small);
  writer->flush();
  EXPECT_TRUE(open().transfer_calls().is_written(small, mark));
  put("file", "old");
  EXPECT_FALSE(store.transfer_calls().is_written(small, mark));
}

TEST_P(StoreThreads, RangesComeFromOneContentOnly) {
  const std::string bytes = noise(300 * kib);
  put("file", bytes);
  const Fingerprint first = store.stat("file", true).value().fingerprint;
  EXPECT_EQ(read("file", first, 1000, 17), bytes.substr(1000, 17));
  EXPECT_EQ(read("file", first, bytes.size() - 1, 1), bytes.substr(bytes.size() - 1));
  EXPECT_NO_THROW(store.confirm_read("file", first, bytes.size(), {crc32c(bytes)}));

  system_runtime().sleep(20ms, {});  // A file's times move in ticks.
  put("file", noise(bytes.size(), 1));
  refusal([&] { read("file", first, 1000, 17); }, ErrorKind::source_changed);
  EXPECT_EQ(read("file", {bytes.size()}, 0, 17), noise(17, 1));
  put("file", "short");
  refusal([&] { read("file", {bytes.size()}, 0, 3); }, ErrorKind::source_changed);
  refusal([&] { read("file", {bytes.size()}, 1000, 3); }, ErrorKind::source_changed);
}

// The reader's node has the file's pages and attributes cached, so only asking anew shows the
// write.
TEST_P(StoreThreads, AnOpenFileThatAnotherNodeWritesToHasChanged) {
  if (GetParam().name != "posix" && GetParam().name != "two_nodes")
    GTEST_SKIP() << "its files cannot be written in place";
  put("file", "old");
  Store& other = open();
  const auto reader = other.open("file", other.stat("file", true).value().fingerprint);
  std::string bytes(3, '\0');
  reader->read(0, bytes);
  EXPECT_EQ(bytes, "old");

  std::ofstream(store.url("file"), std::ios::app) << "er";
  refusal([&] { reader->read(0, bytes); }, ErrorKind::source_changed);
}

TEST_P(StoreThreads, ARangeIsStreamedThroughAWindow) {
  const std::string bytes = noise(700 * kib);
  put("file", bytes);
  std::string window(100'000, '?');
  std::string streamed;
  store.open("file", {bytes.size()})
      ->stream(17, 650'001, window, [&](std::uint64_t offset, std::string_view piece) {
        EXPECT_EQ(offset, streamed.size());
        EXPECT_EQ(piece.size(), offset < 600'000 ? window.size() : 50'001);
        streamed += piece;
      });
  EXPECT_TRUE(streamed == bytes.substr(17, 650'001));
  refusal([&] { store.open("file", {1000})->stream(0, 500, window, [](auto, auto) { FAIL(); }); },
          ErrorKind::source_changed);
}

TEST_P(StoreThreads, OneOfRacingCreatesWins) {
  std::vector<Store*> racers(8);
  std::ranges::generate(racers, [&] { return &open(); });
  for (const std::string key : {"log/1/record", "log/2/record", "log/3/record"}) {
    std::atomic<int> wins = 0;
    parallel_for(racers.size(), racers.size(), [&](std::size_t index) {
      const bool won = racers[index]->create(key, noise(2000, index));
      wins += won ? 1 : 0;
      const std::string stored = racers[index]->get(key).value();
      EXPECT_EQ(stored.size(), 2000U);
      EXPECT_EQ(stored == noise(2000, index), won);
    });
    EXPECT_EQ(wins, 1);
  }
  EXPECT_THAT(list("log/", Listing::folder), ElementsAre("log/1/", "log/2/", "log/3/"));
}

TEST_P(StoreThreads, AKeyIsSeenByWhoeverLookedForItWhileItWasWritten) {
  Store& watcher = open();
  for (int round = 0; round < 20; ++round) {
    const std::string key = "log/" + std::to_string(round) + "/record";
    std::atomic<bool> is_written = false;
    parallel_for(2, 2, [&](std::size_t thread) {
      while (thread == 1 && !is_written) std::ignore = watcher.get(key);
      if (thread == 1) return;
      const std::shared_ptr<void> at_the_end(nullptr, [&](void*) { is_written = true; });
      round % 2 == 0 ? void(store.create(key, "new")) : store.put_unsynced(key, "new");
    });
    EXPECT_EQ(watcher.get(key), "new");
  }
}

TEST_P(StoreThreads, ANoteIsReplacedWhole) {
  store.put_unsynced("work/note", "a long first note");
  open().put_unsynced("work/note", "second");
  EXPECT_EQ(store.get("work/note"), "second");
  EXPECT_THAT(list("", Listing::tree), ElementsAre("work/note"));
}

TEST_P(StoreThreads, ListingsAreInByteOrder) {
  const Keys keys{"B", "a b", "a-b/c", "a.b", "a/b.c", "a/b/c", "a/c", "a0", "\xc3\xa9"};
  for (const std::string& key : keys) put(key, key);
  EXPECT_EQ(list("", Listing::tree), keys);
  EXPECT_EQ(list("", Listing::source), keys);
  EXPECT_EQ(list("", Listing::source_by_links), keys);
  EXPECT_THAT(list("", Listing::folder),
              ElementsAre("B", "a b", "a-b/", "a.b", "a/", "a0", "\xc3\xa9"));
  EXPECT_THAT(list("a/", Listing::folder), ElementsAre("a/b.c", "a/b/", "a/c"));

  int visits = 0;
  store.list("", Listing::tree, [&](const ObjectInfo& info) {
    EXPECT_EQ(info.fingerprint, store.stat(info.key, false).value().fingerprint);
    return ++visits < 2;
  });
  EXPECT_EQ(visits, 2);
}

TEST_P(StoreThreads, ListsAndRemovesMoreThanAPage) {
  Keys keys;
  for (int number = 1000; number < 2010; ++number) keys.push_back("many/" + std::to_string(number));
  const auto writer = store.writer(mark);
  parallel_for(keys.size(), 8, [&](std::size_t index) {
    MemoryPayload nothing("");
    writer->put({.key = keys[index]}, nothing);
  });
  writer->flush();
  put("many.more", "stays");
  EXPECT_EQ(list("many/", Listing::folder), keys);
  remove_tree(store, "many/");
  EXPECT_THAT(list("", Listing::tree), ElementsAre("many.more"));
}

TEST_P(StoreThreads, AnOddNameIsKeptExactlyOrObjectedTo) {
  Keys accepted;
  for (const std::string key :
       {" lead", "trail ", "a+b", "a%2Fb", "a%", "q?x=1&y", "#", "<&>\"'", "back\\slash",
        "~*:;@=", "-", "...", "\xe6\x97\xa5\xe6\x9c\xac", "new\nline", "tab\t", "\xff\xfe"}) {
    if (store.validate_key(key)) continue;
    put(key, key);
    EXPECT_EQ(store.get(key), key);
    accepted.push_back(key);
  }
  std::ranges::sort(accepted);
  EXPECT_GE(accepted.size(), store.traits().file_system ? 16U : 13U);
  EXPECT_EQ(list("", Listing::tree), accepted);
  store.remove(accepted);
  EXPECT_THAT(list("", Listing::tree), IsEmpty());
  EXPECT_TRUE(store.validate_key("a/../b"));
}

TEST_P(StoreThreads, NothingIsWrittenOrRemovedThroughALink) {
  put("real/file", "kept");
  MemoryPayload nothing("");
  const auto writer = store.writer(mark);
  writer->put({.key = "d/link", .type = FileType::link, .link_target = "../real"}, nothing);
  writer->flush();
  if (store.traits().file_system) {
    EXPECT_EQ(store.stat("d/link", false).value().link_target, "../real");
    refusal([&] { put("d/link/file", "overwritten"); }, ErrorKind::conflict);
    refusal([&] { store.remove({"d/"}); }, ErrorKind::conflict);
  }
  remove_tree(store, "d/");
  EXPECT_THAT(list("", Listing::tree), ElementsAre("real/file"));
  EXPECT_EQ(store.get("real/file"), "kept");
}

TEST_P(StoreThreads, AnyoneMaySendAnyPartTwiceAndFinishTwice) {
  put(file.key, "old");
  const std::string upload = store.transfer_calls().begin_upload(file, mark);
  const std::string second = send_part(open(), upload, 1);
  const std::string first = send_part(store, upload, 0);
  send_part(store, upload, 1);
  EXPECT_EQ(store.get(file.key), "old");

  open().transfer_calls().finish_upload(file, upload, {first, second}, mark);
  store.transfer_calls().finish_upload(file, upload, {first, second}, mark);
  store.transfer_calls().abort_upload(file.key, upload);
  EXPECT_TRUE(store.transfer_calls().is_written(file, mark));
  EXPECT_TRUE(store.get(file.key) == large);
  EXPECT_THAT(list("", Listing::tree), ElementsAre(file.key));
}

TEST_P(StoreThreads, ALatePartHarmsNothing) {
  const std::string upload = store.transfer_calls().begin_upload(file, mark);
  store.transfer_calls().finish_upload(
      file, upload, {send_part(store, upload, 0), send_part(store, upload, 1)}, mark);
  EXPECT_THROW(send_part(open(), upload, 1), TransferStateLost);
  EXPECT_TRUE(store.get(file.key) == large);
  EXPECT_THAT(list("", Listing::tree), ElementsAre(file.key));
}

TEST_P(StoreThreads, AnAbortedUploadNeverBecomesTheFile) {
  const std::string old = noise(large.size(), 1);
  put(file.key, old);
  const std::string upload = store.transfer_calls().begin_upload(file, mark);
  const Keys parts{send_part(store, upload, 0), send_part(store, upload, 1)};
  open().transfer_calls().abort_upload(file.key, upload);
  store.transfer_calls().abort_upload(file.key, upload);
  EXPECT_THROW(send_part(store, upload, 1), TransferStateLost);
  EXPECT_THROW(store.transfer_calls().finish_upload(file, upload, parts, mark), TransferStateLost);
  EXPECT_TRUE(store.get(file.key) == old);
  EXPECT_THAT(list("", Listing::tree), ElementsAre(file.key));
}

TEST_P(StoreThreads, APartMayBeLargerThanTheMemoryBudget) {
  struct Watched final : Payload {
    Content content = Content::computed(12 * mib + 5, 0);
    [[nodiscard]] std::uint64_t size() const override { return content.size(); }
    [[nodiscard]] std::uint64_t window_bytes() const override { return 10 * mib; }
    bool is_hole() override { return false; }
    void read(std::uint64_t offset, std::span<char> buffer) override {
      EXPECT_LE(buffer.size(), min_memory_bytes);
      EXPECT_EQ(offset % mib, 0U);
      EXPECT_TRUE(buffer.size() % mib == 0 || offset + buffer.size() == size());
      content.read(offset, buffer);
    }
  } payload;
  const FileSpec huge{.key = "huge", .size = payload.size()};
  const std::string upload = store.transfer_calls().begin_upload(huge, mark);
  const auto writer = store.writer(mark);
  const std::string receipt = writer->put_part(huge, upload, {}, payload);
  writer->flush();
  store.transfer_calls().finish_upload(huge, upload, {receipt}, mark);
  EXPECT_EQ(crc32c(read("huge", {huge.size}, 0, huge.size)), payload.content.checksum());
}

}  // namespace
}  // namespace railyard
