// To scavenge a dataset, each worker:
//
//   1. Flushes its cache's part. If that is damaged, it lists the lost ranks under "wanted/".
//   2. Uploads the parity that wanted ranks need, and helps to flush any part that it can rebuild.
//   3. Tries to claim the task "watch". The worker that holds it lists the ranks of parts with no
//      heartbeat as wanted, and commits once all parts are flushed. If all the remaining parts are
//      wanted and no worker makes progress, it writes a GiveUpRecord under "verdict".
//
// Only the commit is final. A later scavenge with more caches continues from what is stored.

#include "checkpoint/scavenge_worker.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "checkpoint/parity_exchange.hpp"
#include "io/parallel.hpp"

namespace railyard::checkpoint {
namespace {

struct GiveUpRecord {
  std::string token;
  std::vector<Rank> missing;

  static void fields(auto& self, auto& codec) { codec(self.token, self.missing); }
};

class ScavengeWorker {
 public:
  ScavengeWorker(FlushSession& session, Duration wait, ScavengeResult& result)
      : session_(session),
        dataset_(session.setup().dataset),
        store_(session.store()),
        runtime_(session.context().runtime),
        wait_(wait),
        result_(result),
        parity_exchange_(session),
        began_(runtime_.now()),
        old_give_up_record_(store_.get(key("verdict"))) {}

  void run(const std::function<bool(const Container&)>& should_leave) {
    flush_own_part();
    if (session_.try_commit()) return;
    Claims::Claim watching;
    for (Instant idle_since = runtime_.now();; session_.pause(idle_since)) {
      session_.check_active();
      if (should_leave && should_leave(*session_.polled_container())) return;
      read_wanted();
      if (help()) idle_since = runtime_.now();
      if (!watching) watching = session_.claims().take("watch");
      if (watching && watch()) return;
      if (const auto give_up_record = store_.get(key("verdict"));
          give_up_record != old_give_up_record_) {
        result_.missing = read_record<GiveUpRecord>(key("verdict")).missing;
        return;
      }
    }
  }

 private:
  [[nodiscard]] std::string key(std::string_view name) const {
    return session_.folder() + std::string(name);
  }

  template <class T>
  T read_record(const std::string& record_key) {
    const auto content = read_framed(store_, record_key);
    if (!content) fail_cancelled();
    return decode<T>(*content, store_.url(record_key));
  }

  void mark_wanted(std::uint32_t part, const std::vector<Rank>& ranks) {
    put_durably(store_, {{key(fmt::format("wanted/{}", part)), to_frame(encode(ranks))}});
    last_progress_ = runtime_.now();
  }

  // Refreshes the "busy" heartbeat while `matters` returns true, so that no worker gives up.
  Heartbeat start_busy_heartbeat(std::function<bool()> matters) {
    return {session_.context(), heartbeat_interval,
            [this, matters = std::move(matters)](Heartbeat& heartbeat) {
              if (matters()) heartbeat.send_shared(store_, key("busy"));
            }};
  }

  // A heartbeat that has never been seen has been silent since this worker began.
  Duration silence_of(const HeartbeatMonitor::Reading& reading) {
    return reading.has_beaten ? reading.silence : runtime_.now() - began_;
  }

  void flush_own_part() {
    const auto part = session_.setup().part;
    if (!part) return;
    // An earlier scavenge may have listed this part as wanted. Do not let others give up on it.
    const auto busy = start_busy_heartbeat(
        [&] { return store_.stat(key(fmt::format("wanted/{}", *part)), false).has_value(); });
    try {
      session_.flush_own_part();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      session_.context().notify(error.what());
      mark_wanted(*part, parity_exchange_.find_damage());
    }
  }

  void read_wanted() {
    std::map<std::uint32_t, std::vector<Rank>> wanted;
    store_.list(key("wanted/"), Listing::folder, [&](const ObjectInfo& info) {
      const auto number = parse_unsigned(name_in_parent(info.key));
      const auto part = static_cast<std::uint32_t>(number.value_or(dataset_.parts));
      if (part < dataset_.parts && !session_.index_of(part))
        wanted[part] = read_record<std::vector<Rank>>(info.key);
      return true;
    });
    if (wanted == wanted_) return;
    wanted_ = std::move(wanted);
    lost_.clear();
    for (const auto& [part, ranks] : wanted_) lost_.insert(ranks.begin(), ranks.end());
    offers_tried_.reset();
    last_progress_ = runtime_.now();
  }

  // Uploads offers and rebuilds wanted parts. Returns whether the offers or the wanted ranks had
  // changed since the last call.
  bool help() {
    if (wanted_.empty()) return false;
    parity_exchange_.refresh();
    {
      const auto busy = start_busy_heartbeat([&] { return session_.claims().holds_any(); });
      parity_exchange_.upload_offers(lost_);
    }
    const std::size_t count = parity_exchange_.refresh();
    if (std::exchange(offers_tried_, count) == count) return false;

    const auto busy = start_busy_heartbeat([] { return true; });
    const RebuildInputs inputs = parity_exchange_.rebuild_inputs(lost_);
    missing_.clear();
    std::ranges::copy_if(lost_, std::back_inserter(missing_),
                         [&](Rank rank) { return !inputs.can_read_or_rebuild(rank); });
    for (const auto& [part, lost] : wanted_) {
      const std::vector<Rank> ranks = dataset_.ranks_of(part);
      if (std::ranges::all_of(ranks, [&](Rank rank) { return inputs.can_read_or_rebuild(rank); }))
        rebuild(part, ranks, inputs);
    }
    last_progress_ = runtime_.now();
    return true;
  }

  void rebuild(std::uint32_t part, const std::vector<Rank>& ranks, const RebuildInputs& inputs) {
    const std::vector<Rank>& lost = wanted_.at(part);
    const std::size_t before = result_.rebuilt.size();
    RebuiltFiles files(inputs, ranks, fmt::format("the rebuilt {}", dataset_.name()));
    try {
      // Record the ranks first, since another worker's commit may stop this worker in mid-flush.
      result_.rebuilt.insert(result_.rebuilt.end(), lost.begin(), lost.end());
      session_.flush_part(part, files, [&] {
        std::vector<RankFiles> files_of_ranks;
        for (const Rank rank : ranks) files_of_ranks.push_back(inputs.rank_files.at(rank));
        return files_of_ranks;
      });
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      session_.context().notify(error.what());
      result_.rebuilt.resize(before);
      missing_.insert(missing_.end(), lost.begin(), lost.end());
    }
  }

  // Returns whether the dataset has been committed.
  bool watch() {
    std::vector<std::uint32_t> absent;
    for (std::uint32_t part = 0; part < dataset_.parts; ++part) {
      if (!session_.index_of(part)) absent.push_back(part);
    }
    if (absent.empty()) return session_.try_commit();

    std::vector<char> silent(absent.size());
    parallel_for(absent.size(), store_.traits().concurrency, [&](std::size_t index) {
      const auto reading = heartbeats_.read(session_.part_heartbeat_key(absent[index]));
      silent[index] = silence_of(reading) >=
                      std::max(wait_, session_.scaled(reading.has_beaten ? heartbeat_timeout : 1s));
    });
    // A worker that is still flushing its own part has yet to upload offers, so keep waiting.
    for (std::size_t index = 0; index < absent.size(); ++index) {
      if (silent[index] == 0 && !wanted_.contains(absent[index])) last_progress_ = runtime_.now();
    }
    for (std::size_t index = 0; index < absent.size(); ++index) {
      const std::vector<Rank> ranks = dataset_.ranks_of(absent[index]);
      const auto known = wanted_.find(absent[index]);
      if (silent[index] != 0 && (known == wanted_.end() || known->second != ranks))
        mark_wanted(absent[index], ranks);
    }

    const Duration quiet =
        std::min(silence_of(heartbeats_.read(key("busy"))), runtime_.now() - last_progress_);
    if (quiet >= heartbeat_timeout && runtime_.now() - began_ >= wait_) {
      std::set<Rank> missing(missing_.begin(), missing_.end());
      if (missing.empty()) missing = lost_;
      if (missing.empty())
        std::ranges::copy(dataset_.ranks_of(absent.front()), std::inserter(missing, missing.end()));
      store_.put_unsynced(
          key("verdict"),
          to_frame(encode(GiveUpRecord{runtime_.random_id(), {missing.begin(), missing.end()}})));
    }
    return false;
  }

  FlushSession& session_;
  const Dataset& dataset_;
  Store& store_;
  Runtime& runtime_;
  Duration wait_;
  ScavengeResult& result_;
  ParityExchange parity_exchange_;
  Instant began_;
  Instant last_progress_ = began_;
  std::optional<std::string> old_give_up_record_;
  std::map<std::uint32_t, std::vector<Rank>> wanted_;
  std::set<Rank> lost_;
  std::vector<Rank> missing_;
  std::optional<std::size_t> offers_tried_;
  HeartbeatMonitor heartbeats_{store_, runtime_};
};

}  // namespace

ScavengeResult scavenge_dataset(Container& container, const Dataset& dataset,
                                const CachedDataset* cached, Duration wait, Context& context,
                                const std::function<bool(const Container&)>& should_leave) {
  FlushSession::Setup setup{dataset, cached};
  const std::vector<Rank> here = cached != nullptr ? cached->ranks() : std::vector<Rank>();
  if (!here.empty() && here.front() < dataset.tag.ranks)
    setup.part = dataset.part_of_rank[here.front()];
  ScavengeResult result;
  result.end = FlushSession::run(container, setup, context, [&](FlushSession& session) {
    ScavengeWorker(session, wait, result).run(should_leave);
  });
  if (result.end != FlushSession::End::unfinished) result.missing.clear();
  std::ranges::sort(result.rebuilt);
  result.rebuilt.erase(std::ranges::unique(result.rebuilt).begin(), result.rebuilt.end());
  return result;
}

}  // namespace railyard::checkpoint
