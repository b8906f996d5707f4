#include "fs/group_folder.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/rendezvous.hpp"
#include "container/format/layout.hpp"

namespace railyard::fs {
namespace {

// Tells a prune that the job lives.
constexpr Duration heartbeat_interval = std::chrono::hours(1);
// A reader gives up on a writer that has lost the store. A sound one may have all its staged writes
// to upload first.
constexpr Duration max_batch_wait = std::chrono::minutes(15);
constexpr Duration max_poll_interval = 500ms;
constexpr int max_backoff_doublings = 10;

struct LogEntry {
  std::uint64_t token = 0;  ///< Random, by which its writer knows it.
  std::string bytes;

  static void fields(auto& self, auto& codec) { codec(self.token, self.bytes); }
};

LogEntry require_entry(const std::optional<std::string>& content, const std::string& location) {
  if (content) return decode<LogEntry>(*content, location);
  fail(ErrorKind::failed, "{} has been removed while the file was open; open the file again",
       location);
}

}  // namespace

GroupFolder::Log::Log(GroupFolder& folder, std::string_view name)
    : folder_(&folder), path_(fmt::format("{}{}/", folder.path_, name)) {}

std::string GroupFolder::Log::key_of(std::uint64_t number) const {
  return fmt::format("{}{}/entry", path_, number);
}

// The step doubles while entries are found, and then halves. The last request finds the next entry
// absent.
void GroupFolder::Log::catch_up() {
  for (std::uint64_t step = 1; step > 0;) {
    const bool exists = folder_->store_.get(key_of(known_ + step)).has_value();
    if (exists) known_ += step;
    step = exists ? step * 2 : step / 2;
  }
}

std::string GroupFolder::Log::read(std::uint64_t number) const {
  const std::string key = key_of(number);
  return require_entry(read_framed(folder_->store_, key), folder_->store_.url(key)).bytes;
}

bool GroupFolder::Log::try_append(std::string_view bytes) {
  folder_->keep_alive();
  Store& store = folder_->store_;
  const LogEntry entry{folder_->context_.runtime.random(), std::string(bytes)};
  const std::string key = key_of(known_ + 1);
  const bool is_own =
      require_entry(put_if_absent(store, key, encode(entry)), store.url(key)).token == entry.token;
  ++known_;
  if (!is_own) catch_up();
  return is_own;
}

void GroupFolder::Log::append(const std::function<std::string()>& make) {
  Runtime& runtime = folder_->context_.runtime;
  for (int losses = 0;; ++losses) {
    const Instant began = runtime.now();
    if (try_append(make())) return;
    // The first loss only shows that this rank was behind.
    if (losses == 0) continue;
    const Duration attempt = runtime.now() - began;
    runtime.sleep(runtime.jitter(attempt * (1 << std::min(losses - 1, max_backoff_doublings))),
                  folder_->context_.stop);
    catch_up();
  }
}

GroupFolder::GroupFolder(Store& store, const Context& context, std::string_view id,
                         std::uint32_t rank)
    : store_(store),
      context_(context),
      path_(fmt::format("{}{}/", layout::groups, id)),
      rank_(rank) {}

std::string GroupFolder::folder_of(std::uint32_t rank) const {
  return fmt::format("{}ranks/{}{}/", path_, subfolder_for(rank), rank);
}

void GroupFolder::keep_alive() {
  const std::lock_guard lock(mutex_);
  if (heartbeat_) return;
  heartbeat_ = context_.runtime.start([this](const std::stop_token& stop) {
    for (;;) {
      context_.runtime.sleep(heartbeat_interval, stop);
      best_effort(context_, "write a heartbeat",
                  [&] { store_.put_unsynced(folder_of(rank_) + "pulse", ""); });
    }
  });
}

void GroupFolder::put_batch(std::uint64_t number, const WriteBatch& batch) {
  keep_alive();
  store_.put_unsynced(folder_of(rank_) + std::to_string(number), to_frame(encode(batch)));
}

WriteBatch GroupFolder::await_batch(std::uint32_t rank, std::uint64_t number) {
  Runtime& runtime = context_.runtime;
  const std::string key = folder_of(rank) + std::to_string(number);
  const Instant began = runtime.now();
  for (;;) {
    if (const auto content = read_framed(store_, key)) {
      auto batch = decode<WriteBatch>(*content, store_.url(key));
      if (batch.failure.empty()) return batch;
      fail(ErrorKind::failed, "rank {} could not store its writes: {}", rank, batch.failure);
    }
    const Duration waited = runtime.now() - began;
    if (waited > max_batch_wait) {
      fail(ErrorKind::unavailable,
           "the writes of rank {} have not arrived in {}; check that its node reaches the store",
           rank, store_.url(""));
    }
    runtime.sleep(std::clamp<Duration>(waited / 4, 1ms, max_poll_interval), context_.stop);
  }
}

// The key holds the whole announcement, so that one listing reads a thousand of them.
void GroupFolder::put_announcement(std::uint64_t period, std::uint64_t page,
                                   const Announcement& announcement) {
  keep_alive();
  const auto& [rank, first, last, extent] = announcement;
  store_.put_unsynced(fmt::format("{}announced-{}-{}/{}{}-{}-{}-{}-{}", path_, period, page,
                                  subfolder_for(rank), rank, first, last, extent.from, extent.to),
                      "");
}

std::vector<Announcement> GroupFolder::list_announcements(std::uint64_t period,
                                                          std::uint64_t page) {
  std::vector<Announcement> all;
  const auto visit = [&](const ObjectInfo& info) {
    std::vector<std::uint64_t> numbers;
    for (const std::string_view word : split(name_in_parent(info.key), '-')) {
      if (const auto number = parse_unsigned(word)) numbers.push_back(*number);
    }
    if (numbers.size() == 5) {
      all.push_back({static_cast<std::uint32_t>(numbers[0]),
                     numbers[1],
                     numbers[2],
                     {numbers[3], numbers[4]}});
    }
    return true;
  };
  store_.list_unsorted(fmt::format("{}announced-{}-{}/", path_, period, page), Listing::tree,
                       visit);
  return all;
}

bool GroupFolder::is_used() {
  const std::lock_guard lock(mutex_);
  return heartbeat_ != nullptr;
}

void GroupFolder::remove_own() {
  const std::lock_guard lock(mutex_);
  if (!heartbeat_) return;
  heartbeat_.reset();
  remove_tree(store_, folder_of(rank_));
}

void GroupFolder::remove_all() { remove_tree(store_, path_); }

}  // namespace railyard::fs
