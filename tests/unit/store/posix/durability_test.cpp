// Tests that success means durable on a real file system: the order of the system calls, and their
// failures.

#include <gmock/gmock.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <set>

#include "store/memory_payload.hpp"
#include "store/posix/posix_store.hpp"
#include "support/home_folder.hpp"
#include "support/refusal.hpp"
#include "support/scene.hpp"
#include "support/system_calls.hpp"

namespace railyard {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using Call = SystemCalls::Call;

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

bool is_note(const std::string& path) {
  return path.ends_with("/.railyard/head") || path.find("/.railyard/work") != std::string::npos ||
         path.find("/receipts") != std::string::npos;
}

/// Replays the calls as a disk would see them, and returns the breaches of these rules: nothing
/// gets its name before its bytes are synced; and all is synced before a record gets its name, and
/// at the end.
std::vector<std::string> breaches(const std::vector<Call>& calls) {
  std::vector<std::string> found;
  std::set<std::string> bytes;  // Files whose bytes are not synced.
  std::set<std::string> names;  // Paths whose folder has not been synced since they appeared.
  const auto require_synced = [&](const std::string& moment, const std::string& but_for) {
    for (const auto* unsynced : {&bytes, &names}) {
      for (const std::string& path : *unsynced) {
        if (path != but_for) found.push_back(path + " is not synced " + moment);
      }
    }
  };

  for (const auto& [name, path, new_path] : calls) {
    if (name == "pwrite") bytes.insert(path);
    if (name == "pwrite" && path.ends_with("/record")) names.insert(path);
    if (name == "mkdirat") names.insert(path);
    if (name == "syncfs") bytes = names = {};
    if (name == "fsync") {
      bytes.erase(path);
      std::erase_if(names,
                    [&, &folder = path](const auto& each) { return folder_of(each) == folder; });
    }
    if (name == "renameat") {
      if (bytes.erase(path) > 0 && !is_note(new_path))
        found.push_back(new_path + " is named early");
      const bool first = new_path.ends_with("/000000000001");
      if (folder_of(new_path).ends_with("/log") && !first)
        require_synced("before " + new_path, path);
      names.erase(path);
      names.insert(new_path);
    }
    std::erase_if(names, is_note);
  }
  require_synced("at the end", "");
  return found;
}

class PosixThreads : public testing::Test {
 protected:
  std::unique_ptr<Store> open(const std::string& name) {
    return posix::open_store(root + '/' + name, host.context);
  }

  WorkerResult save_into(const std::string& name) {
    return save(Worker(system_runtime(), source, *open(name), 0s), {"v"});
  }

  WorkerResult restore_into(const std::string& container, const std::string& name) {
    return restore(Worker(system_runtime(), *open(container), *open(name), 0s));
  }

  void send_only_part(Store& store, const std::string& upload) {
    MemoryPayload payload("bytes");
    const auto writer = store.writer("1");
    writer->put_part(file, upload, {}, payload);
    writer->flush();
  }

  HomeFolder home;
  const std::string root = std::filesystem::canonical(home.path(""));
  MemoryStore source{{.flavor = StoreFlavor::s3}};
  Worker host{system_runtime(), source, source};
  const FileSpec file{"in/file", FileType::file, 5, Attributes{.mode = 0444, .modified_ns = 1},
                      true};
};

TEST_F(PosixThreads, BytesAreSyncedBeforeTheirNameAndAllBeforeTheCommit) {
  fill_large(source);
  for (const std::string name : {"few", "many"}) {
    {
      const SystemCalls system(root);
      ASSERT_EQ(save_into(name).message, "");
      EXPECT_THAT(breaches(system.calls()), IsEmpty());
      EXPECT_THAT(system.calls(), testing::Contains(testing::Field(&Call::name, "renameat")));
    }
    // With this many files, one syncfs replaces the fsyncs.
    source.remove({"model"});
    for (int number = 0; number < 40; ++number) {
      source.set(std::to_string(number) + "/file", Content("small"));
    }
  }
}

// Which call writes a part back depends on the file system.
TEST_F(PosixThreads, EachPartReportsItsOwnFailedWriteBack) {
  source.set("model", Content::computed(10 * mib + 1, 1));
  std::atomic<bool> has_written = false;
  std::atomic<bool> has_failed = false;
  const SystemCalls system(root, [&](const Call& call) {
    if (call.path.find("/v/.railyard-") == std::string::npos) return 0;
    if (call.name == "pwrite") has_written = true;
    const bool writes_back = call.name == "fsync" || call.name == "sync_file_range";
    return has_written && writes_back && !has_failed.exchange(true) ? EIO : 0;
  });
  EXPECT_THAT(save_into("container").message, HasSubstr("Input/output error"));
}

TEST_F(PosixThreads, AFolderThatCannotBeSyncedFailsNothing) {
  fill_small(source);
  const SystemCalls system(root, [](const Call& call) {
    return call.name == "fsync" && std::filesystem::is_directory(call.path) ? EINVAL : 0;
  });
  EXPECT_EQ(save_into("container").message, "");
  EXPECT_EQ(restore_into("container", "target").message, "");
}

TEST_F(PosixThreads, AStaleHandleIsOpenedAgain) {
  source.set("in/file", Content("bytes"));
  int writes = 0;
  const SystemCalls system(root, [&](const Call& call) {
    return call.name == "pwrite" && ++writes % 2 == 1 ? ESTALE : 0;
  });
  ASSERT_EQ(save_into("container").message, "");
  EXPECT_EQ(open("container")->get("v/in/file"), "bytes");
}

TEST_F(PosixThreads, ARestoreIsDurableWhenItReturns) {
  fill_small(source);
  ASSERT_EQ(save_into("container").message, "");
  const SystemCalls system(root);
  ASSERT_EQ(restore_into("container", "target").message, "");
  EXPECT_THAT(breaches(system.calls()), IsEmpty());
}

TEST_F(PosixThreads, AnyCallThatFailsBeforeTheCommitIsDurableFailsTheSave) {
  source.set("in/file", Content("bytes"));
  for (int step = 0;; ++step) {
    const std::string name = std::to_string(step);
    std::optional<Call> failed;
    int calls = 0;
    const SystemCalls system(root, [&](const Call& call) {
      if (calls++ != step) return 0;
      failed = call;
      return EIO;
    });
    const WorkerResult outcome = save_into(name);
    // The first step after the commit is to remove the intent list, the folder "inventory".
    if (failed.value().name == "readdir" && failed->path.ends_with("/inventory")) {
      EXPECT_EQ(outcome.message, "");
      EXPECT_TRUE(open(name)->get(".railyard/log/000000000003/record").has_value());
      break;
    }
    // The hint need not be written.
    if (failed->path.find("/.railyard/.new-") != std::string::npos ||
        failed->path.ends_with("/.railyard/head")) {
      EXPECT_EQ(outcome.message, "");
      continue;
    }
    SCOPED_TRACE(failed->name + ' ' + failed->path);
    ASSERT_THAT(outcome.message, HasSubstr("Input/output error"));
    EXPECT_THAT(outcome.message, HasSubstr(root));
    const bool committed = open(name)->get(".railyard/log/000000000003/record").has_value();
    EXPECT_TRUE(!committed || outcome.error == ErrorKind::outcome_unknown) << outcome.message;
    ASSERT_EQ(save_into(name).message, "");
    EXPECT_EQ(open(name)->get("v/in/file"), "bytes");
  }
}

TEST_F(PosixThreads, AnyCallThatFailsFailsAnUpload) {
  for (int step = 0;; ++step) {
    int calls = 0;
    const SystemCalls system(root, [&](const Call&) { return calls++ == step ? ENOSPC : 0; });
    const WorkerResult outcome = host.attempt([&] {
      const auto store = open(std::to_string(step));
      const std::string upload = store->transfer_calls().begin_upload(file, "1");
      send_only_part(*store, upload);
      store->transfer_calls().finish_upload(file, upload, {""}, "1");
    });
    EXPECT_EQ(outcome.error == ErrorKind::no_space, step < calls) << step;
    if (step >= calls) break;
  }
}

TEST_F(PosixThreads, AFailedSyncfsNamesNoFile) {
  std::vector<std::pair<std::string, std::string>> files;
  while (files.size() < 40) files.emplace_back(std::to_string(files.size()), "small");
  const auto store = open("store");
  const SystemCalls system(root, [](const Call& call) { return call.name == "syncfs" ? EIO : 0; });
  refusal([&] { put_durably(*store, files); }, ErrorKind::failed);
  EXPECT_TRUE(is_empty_folder(*store, ""));
}

TEST_F(PosixThreads, AListingThatFailsHalfwayIsNotAShorterOne) {
  home.write("source/a/1", "");
  home.write("source/a/2", "");
  for (int step = 0; step < 9; ++step) {  // Both folders' names, their dots and their ends.
    int calls = 0;
    const SystemCalls system(root, [&](const Call&) { return calls++ == step ? EIO : 0; });
    refusal([&] { open("source")->list("", Listing::tree, [](const auto&) { return true; }); },
            ErrorKind::failed);
  }
}

TEST_F(PosixThreads, WhoeverFindsAnUploadFinishedSyncsItsName) {
  const auto store = open("store");
  const std::string upload = store->transfer_calls().begin_upload(file, "1");
  send_only_part(*store, upload);
  store->transfer_calls().finish_upload(file, upload, {""}, "1");

  const SystemCalls system(root);
  MemoryPayload payload("bytes");
  const auto writer = store->writer("1");
  EXPECT_THROW(writer->put_part(file, upload, {}, payload), TransferStateLost);
  writer->flush();
  EXPECT_THAT(system.calls(),
              testing::Contains(testing::FieldsAre("fsync", root + "/store/in", "")));
}

TEST_F(PosixThreads, APartThatLandsAfterTheFinishLeavesTheFilesTime) {
  struct Overtaken final : Payload {
    std::function<void()> meanwhile;
    [[nodiscard]] std::uint64_t size() const override { return 5; }
    [[nodiscard]] std::uint64_t window_bytes() const override { return mib; }
    bool is_hole() override { return false; }
    void read(std::uint64_t /*offset*/, std::span<char> buffer) override {
      meanwhile();
      std::string_view("bytes").copy(buffer.data(), buffer.size());
    }
    void stream(std::span<char> window, const WindowSink& sink) override {
      Payload::stream(window, sink);
      if (fails) fail_changed("the source");
    }
    bool fails = false;
  } payload;
  const auto store = open("store");
  for (const bool fails : {false, true}) {
    const std::string upload = store->transfer_calls().begin_upload(file, "1");
    payload.fails = fails;
    payload.meanwhile = [&] {
      send_only_part(*store, upload);
      store->transfer_calls().finish_upload(file, upload, {""}, "1");
    };
    const auto send = [&] { store->writer("1")->put_part(file, upload, {}, payload); };
    fails ? void(refusal(send, ErrorKind::source_changed)) : send();
    EXPECT_TRUE(store->transfer_calls().is_written(file, "1"));
  }
}

TEST_F(PosixThreads, AnUploadLeftReadOnlyByItsFinisherStartsOver) {
  // Root may write to any file. For anyone else, setfsuid() does nothing.
  struct Unprivileged {
    Unprivileged() { ::setfsuid(65534); }
    ~Unprivileged() { ::setfsuid(::geteuid()); }
  };
  ASSERT_EQ(::chmod(root.c_str(), 0777), 0);
  const Unprivileged user;
  const auto store = open("store");
  const std::string upload = store->transfer_calls().begin_upload(file, "1");
  send_only_part(*store, upload);
  {
    const SystemCalls system(root,
                             [](const Call& call) { return call.name == "renameat" ? EIO : 0; });
    refusal([&] { store->transfer_calls().finish_upload(file, upload, {""}, "1"); },
            ErrorKind::failed);
  }
  EXPECT_THROW(send_only_part(*store, upload), TransferStateLost);
}

TEST_F(PosixThreads, ASweepRemovesOnlyItsOwnTransfersLeftovers) {
  const auto store = open("store");
  const std::string own = store->transfer_calls().begin_upload(file, "1");
  const std::string other = store->transfer_calls().begin_upload(file, "2");
  store->transfer_calls().remove_temp_files("in/", "1");
  EXPECT_THROW(send_only_part(*store, own), TransferStateLost);
  EXPECT_NO_THROW(send_only_part(*store, other));
}

TEST_F(PosixThreads, AFileThatHasBecomeAFolderOrTheReverseIsDamage) {
  fill_small(source);
  for (const std::string key : {"config", "ranks"}) {
    ASSERT_EQ(save_into(key).message, "");
    std::filesystem::remove_all(home.path(key + "/v/" + key));
    home.write(key + "/v/" + key + (key == "config" ? "/inside" : ""), "");
    EXPECT_EQ(restore_into(key, "target").error, ErrorKind::damaged) << key;
  }
}

}  // namespace
}  // namespace railyard
