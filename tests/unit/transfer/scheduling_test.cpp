// A transfer between a source of holes and a store that drops them. No byte is read or sent, so
// only planning, scheduling and bookkeeping take time.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <thread>

#include "cluster/coordinator.hpp"
#include "store/unavailable_store.hpp"
#include "support/memory_store.hpp"
#include "transfer/transfer.hpp"

namespace railyard {
namespace {

constexpr std::uint64_t file_bytes = 4 * gib;

class Holes final : public Source {
 public:
  [[nodiscard]] StoreTraits traits() const override { return {}; }
  [[nodiscard]] std::string url(std::string_view key) const override { return std::string(key); }
  [[nodiscard]] bool is_remote() const override { return false; }
  std::unique_ptr<Reader> open(std::string_view, const Fingerprint&) override {
    struct HoleReader : Reader {
      void read(std::uint64_t, std::span<char>) override { FAIL() << "a hole was read"; }
      bool is_hole(std::uint64_t, std::uint64_t) override { return true; }
    };
    return std::make_unique<HoleReader>();
  }
};

/// Keeps only bookkeeping. Every request takes `latency`.
class DiscardingStore final : public UnavailableStore {
 public:
  explicit DiscardingStore(Duration latency)
      : UnavailableStore("store", {ErrorKind::failed, "unexpected request"}), latency_(latency) {}

  std::atomic<std::uint64_t> discarded_bytes = 0;
  std::atomic<std::uint64_t> finished_files = 0;

  [[nodiscard]] StoreTraits traits() const override { return {.concurrency = 102}; }
  std::optional<ObjectInfo> stat(Key key, bool follow) override { return ask().stat(key, follow); }
  std::optional<std::string> get(Key key) override { return ask().get(key); }
  bool create(Key key, std::string_view bytes) override { return ask().create(key, bytes); }
  void put_unsynced(Key key, std::string_view bytes) override { ask().put_unsynced(key, bytes); }
  std::string begin_upload(const FileSpec& file, std::string_view) override {
    ask();
    return file.key;
  }
  void finish_upload(const FileSpec&, std::string_view, const std::vector<std::string>&,
                     std::string_view) override {
    ask();
    ++finished_files;
  }

  std::unique_ptr<Writer> writer(std::string_view) override {
    struct PartWriter : Writer {
      explicit PartWriter(DiscardingStore& to) : store(to) {}
      void put(const FileSpec&, Payload&) override { FAIL() << "a file was not cut into parts"; }
      void sync_existing(const FileSpec&) override {}
      std::string put_part(const FileSpec&, std::string_view, Part, Payload& payload) override {
        store.ask();
        store.discarded_bytes += payload.size();
        return "tag";
      }
      void flush() override {}

      DiscardingStore& store;
    };
    return std::make_unique<PartWriter>(*this);
  }

 private:
  Store& ask() {
    std::this_thread::sleep_for(latency_);
    return bookkeeping_;
  }

  Duration latency_;
  MemoryStore bookkeeping_{{.flavor = StoreFlavor::s3}};
};

struct SameNames : Sink {
  [[nodiscard]] FileSpec file_spec_for(const Segment& segment) const override {
    return spec_of(segment.entry, segment.entry.path);
  }
};

struct EndlessCrew : Coordinator {
  using Coordinator::Coordinator;
  void check_active() override {}
};

void schedule(std::uint64_t files, Duration latency, bool in_crew) {
  Holes holes;
  DiscardingStore store(latency);
  BufferPool buffers(128 * mib);
  ProgressCounters counters;
  Context context{system_runtime(), buffers, counters};
  const Instant began = context.runtime.now();

  Plan plan(true, counters);
  for (std::uint64_t file = 0; file < files; ++file) {
    const Entry entry{fmt::format("{:04}", file), FileType::file, file_bytes, {.sparse = true}};
    plan.add(entry, {Extent::of_plain(0, entry.path, {file_bytes})});
  }
  plan.close();
  const Sources sources{&holes};
  SameNames sink;
  EndlessCrew crew(store, "launch/", 0, 1, context);
  const Team team{crew, "all"};
  run_transfer({plan, sources, &store, sink, "work/", "0", false, false, in_crew ? &team : nullptr},
               context);

  EXPECT_EQ(store.discarded_bytes, files * file_bytes);
  EXPECT_EQ(store.finished_files, files);
  fmt::print("{}: {:.1f} GB/s scheduled\n", in_crew ? "in a crew" : "alone",
             static_cast<double>(plan.bytes()) / 1e9 / to_seconds(context.runtime.now() - began));
}

TEST(SchedulingThreads, SendsEveryPartOnce) {
  schedule(1, 0ms, false);
  schedule(1, 1ms, true);
}

// The benchmark runs this size, and judges the speed.
TEST(Scheduling, DISABLED_Of256GiB) {
  schedule(64, 0ms, false);
  schedule(64, 1ms, true);
}

}  // namespace
}  // namespace railyard
