#include "transfer/shared_plan.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "io/parallel.hpp"

namespace railyard {
namespace {

constexpr std::size_t batches_in_a_shard = 16;

std::string shard_key(const Coordinator& crew, const std::string& digest, std::size_t shard) {
  return fmt::format("{}plans/{}-{}", crew.folder(), short_digest(digest), shard);
}

class ShardReader {
 public:
  ShardReader(Coordinator& crew, std::string digest) : crew_(crew), digest_(std::move(digest)) {}

  std::string frame_of(std::size_t batch) {
    const std::lock_guard lock(mutex_);
    const std::size_t shard = batch / batches_in_a_shard;
    if (shard != loaded_) {
      const std::string key = shard_key(crew_, digest_, shard);
      const auto content = read_framed(crew_.store(), key);
      if (!content) throw TransferStateLost(crew_.store().url(key));
      frames_ = decode<std::vector<std::string>>(*content, crew_.store().url(key));
      loaded_ = shard;
    }
    if (batch % batches_in_a_shard >= frames_.size()) {
      fail_damaged(crew_.store().url(shard_key(crew_, digest_, shard)), "it lacks a batch");
    }
    return frames_[batch % batches_in_a_shard];
  }

 private:
  Coordinator& crew_;
  std::string digest_;
  std::mutex mutex_;
  std::optional<std::size_t> loaded_;
  std::vector<std::string> frames_;
};

}  // namespace

void publish_plan(const Plan& plan, Coordinator& crew) {
  const std::size_t shards = divide_up(plan.batch_count(), batches_in_a_shard);
  parallel_for(shards, crew.store().traits().concurrency, [&](std::size_t shard) {
    std::vector<std::string> frames;
    const std::size_t end = std::min((shard + 1) * batches_in_a_shard, plan.batch_count());
    for (std::size_t batch = shard * batches_in_a_shard; batch < end; ++batch) {
      frames.push_back(plan.frame_of(batch));
    }
    crew.store().put_unsynced(shard_key(crew, plan.digest(), shard), to_frame(encode(frames)));
  });
}

std::unique_ptr<Plan> published_plan(const Plan::Head& head, Coordinator& crew) {
  const auto reader = std::make_shared<ShardReader>(crew, head.digest);
  return std::make_unique<Plan>(
      head, [reader](std::size_t batch) { return reader->frame_of(batch); },
      crew.context().counters);
}

}  // namespace railyard
