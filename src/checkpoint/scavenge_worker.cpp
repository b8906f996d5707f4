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
#include "cluster/stall_detector.hpp"
#include "io/parallel.hpp"

namespace railyard::checkpoint {
namespace {

constexpr Duration busy_interval = 400ms;

struct Verdict {
  std::string token;
  std::vector<Rank> missing;

  static void fields(auto& self, auto& codec) { codec(self.token, self.missing); }
};

/// Measures how long a heartbeat key has kept the same value.
class Watch {
 public:
  /// The time since the value last changed, or since `began` if the key has never been seen.
  Duration silence(Store& store, const std::string& key, Instant began, const Runtime& runtime) {
    const Instant asked = runtime.now();
    auto sign = store.get(key);
    if (sign != sign_) changed_ = runtime.now();
    sign_ = std::move(sign);
    return asked - changed_.value_or(began);
  }
  [[nodiscard]] bool has_seen_life() const { return changed_.has_value(); }

 private:
  std::optional<std::string> sign_;
  std::optional<Instant> changed_;
};

class Rescue {
 public:
  Rescue(Delivery& delivery, Duration wait, Rescued& result)
      : delivery_(delivery),
        dataset_(delivery.setup().dataset),
        store_(delivery.store()),
        runtime_(delivery.context().runtime),
        wait_(wait),
        result_(result),
        offers_(delivery),
        began_(runtime_.now()),
        old_verdict_(store_.get(key("verdict"))) {}

  void run(const std::function<bool(const Container&)>& turn_away) {
    deliver_own();
    if (delivery_.try_to_conclude()) return;
    Claims::Claim watching;
    for (Instant idle_since = runtime_.now();; delivery_.pause(idle_since)) {
      delivery_.confirm();
      if (turn_away && turn_away(*delivery_.container())) return;
      read_wanted();
      if (help()) idle_since = runtime_.now();
      if (!watching) watching = delivery_.claims().take("watch");
      if (watching && watch()) return;
      if (const auto verdict = store_.get(key("verdict")); verdict != old_verdict_) {
        result_.missing = read_note<Verdict>(key("verdict")).missing;
        return;
      }
    }
  }

 private:
  [[nodiscard]] std::string key(std::string_view name) const {
    return delivery_.folder() + std::string(name);
  }

  template <class T>
  T read_note(const std::string& note) {
    const auto content = read_elected(store_, note);
    if (!content) fail_cancelled();
    return decode<T>(*content, store_.locate(note));
  }

  void want(std::uint32_t part, const std::vector<Rank>& ranks) {
    put_durably(store_, {{key(fmt::format("wanted/{}", part)), to_frame(encode(ranks))}});
    last_news_ = runtime_.now();
  }

  // Refreshes the "busy" heartbeat while `matters` returns true, so that no worker gives up.
  std::unique_ptr<Runtime::Task> show_work(std::function<bool()> matters) {
    return runtime_.start([this, matters = std::move(matters)](const std::stop_token& stop) {
      Stillness stillness(delivery_.context());
      for (std::optional<std::string> seen;;) {
        runtime_.sleep(busy_interval, stop);
        if (!stillness.is_hung() && matters()) delivery_.keep_fresh(key("busy"), seen);
      }
    });
  }

  void deliver_own() {
    const auto part = delivery_.setup().part;
    if (!part) return;
    // An earlier scavenge may have listed this part as wanted. Do not let others give up on it.
    const auto busy = show_work(
        [&] { return store_.stat(key(fmt::format("wanted/{}", *part)), false).has_value(); });
    try {
      delivery_.deliver_own();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      delivery_.context().notify(error.what());
      want(*part, offers_.find_damage());
    }
  }

  void read_wanted() {
    std::map<std::uint32_t, std::vector<Rank>> wanted;
    store_.list(key("wanted/"), Listing::folder, [&](const ObjectInfo& info) {
      const auto number = parse_unsigned(name_in_parent(info.key));
      const auto part = static_cast<std::uint32_t>(number.value_or(dataset_.parts));
      if (part < dataset_.parts && !delivery_.index_of(part))
        wanted[part] = read_note<std::vector<Rank>>(info.key);
      return true;
    });
    if (wanted == wanted_) return;
    wanted_ = std::move(wanted);
    lost_.clear();
    for (const auto& [part, ranks] : wanted_) lost_.insert(ranks.begin(), ranks.end());
    offers_tried_.reset();
    last_news_ = runtime_.now();
  }

  // Uploads offers and rebuilds wanted parts. Returns whether the offers or the wanted ranks had
  // changed since the last call.
  bool help() {
    if (wanted_.empty()) return false;
    offers_.refresh();
    {
      const auto busy = show_work([&] { return delivery_.claims().holds_any(); });
      offers_.make(lost_);
    }
    const std::size_t count = offers_.refresh();
    if (std::exchange(offers_tried_, count) == count) return false;

    const auto busy = show_work([] { return true; });
    const Salvage salvage = offers_.salvage(lost_);
    missing_.clear();
    std::ranges::copy_if(lost_, std::back_inserter(missing_),
                         [&](Rank rank) { return !salvage.yields(rank); });
    for (const auto& [part, lost] : wanted_) {
      const std::vector<Rank> ranks = dataset_.ranks_of(part);
      if (std::ranges::all_of(ranks, [&](Rank rank) { return salvage.yields(rank); }))
        rebuild(part, ranks, salvage);
    }
    last_news_ = runtime_.now();
    return true;
  }

  void rebuild(std::uint32_t part, const std::vector<Rank>& ranks, const Salvage& salvage) {
    const std::vector<Rank>& lost = wanted_.at(part);
    const std::size_t before = result_.rebuilt.size();
    RebuiltFiles files(salvage, ranks, fmt::format("the rebuilt {}", dataset_.name()));
    try {
      // Record the ranks first, since another worker's commit may stop this worker in mid-flush.
      result_.rebuilt.insert(result_.rebuilt.end(), lost.begin(), lost.end());
      delivery_.deliver(part, files, [&] {
        std::vector<Share> shares;
        for (const Rank rank : ranks) shares.push_back(salvage.shares.at(rank));
        return shares;
      });
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged) throw;
      delivery_.context().notify(error.what());
      result_.rebuilt.resize(before);
      missing_.insert(missing_.end(), lost.begin(), lost.end());
    }
  }

  // Returns whether the dataset has been committed.
  bool watch() {
    std::vector<std::uint32_t> absent;
    for (std::uint32_t part = 0; part < dataset_.parts; ++part) {
      if (!delivery_.index_of(part)) absent.push_back(part);
    }
    if (absent.empty()) return delivery_.try_to_conclude();

    watches_.resize(dataset_.parts);
    std::vector<char> silent(absent.size());
    parallel_for(absent.size(), store_.traits().width, [&](std::size_t index) {
      Watch& watch = watches_[absent[index]];
      const Duration silence =
          watch.silence(store_, delivery_.sign_of_life(absent[index]), began_, runtime_);
      silent[index] = silence >= std::max(wait_, watch.has_seen_life() ? silence_of_the_dead : 1s);
    });
    // A worker that is still flushing its own part has yet to upload offers, so keep waiting.
    for (std::size_t index = 0; index < absent.size(); ++index) {
      if (silent[index] == 0 && !wanted_.contains(absent[index])) last_news_ = runtime_.now();
    }
    for (std::size_t index = 0; index < absent.size(); ++index) {
      const std::vector<Rank> ranks = dataset_.ranks_of(absent[index]);
      const auto known = wanted_.find(absent[index]);
      if (silent[index] != 0 && (known == wanted_.end() || known->second != ranks))
        want(absent[index], ranks);
    }

    const Duration quiet =
        std::min(busy_.silence(store_, key("busy"), began_, runtime_), runtime_.now() - last_news_);
    if (quiet >= silence_of_the_dead && runtime_.now() - began_ >= wait_) {
      std::set<Rank> missing(missing_.begin(), missing_.end());
      if (missing.empty()) missing = lost_;
      if (missing.empty())
        std::ranges::copy(dataset_.ranks_of(absent.front()), std::inserter(missing, missing.end()));
      store_.put_note(
          key("verdict"),
          to_frame(encode(Verdict{runtime_.random_id(), {missing.begin(), missing.end()}})));
    }
    return false;
  }

  Delivery& delivery_;
  const Dataset& dataset_;
  Store& store_;
  Runtime& runtime_;
  Duration wait_;
  Rescued& result_;
  Offers offers_;
  Instant began_;
  Instant last_news_ = began_;
  std::optional<std::string> old_verdict_;
  std::map<std::uint32_t, std::vector<Rank>> wanted_;
  std::set<Rank> lost_;
  std::vector<Rank> missing_;
  std::optional<std::size_t> offers_tried_;
  std::vector<Watch> watches_;
  Watch busy_;
};

}  // namespace

Rescued rescue(Container& container, const Dataset& dataset, const Shelf* shelf, Duration wait,
               Context& context, const std::function<bool(const Container&)>& turn_away) {
  Delivery::Setup setup{dataset, shelf};
  const std::vector<Rank> here = shelf != nullptr ? shelf->ranks() : std::vector<Rank>();
  if (!here.empty() && here.front() < dataset.tag.ranks)
    setup.part = dataset.part_of_rank[here.front()];
  Rescued result;
  result.end = Delivery::run(container, setup, context, [&](Delivery& delivery) {
    Rescue(delivery, wait, result).run(turn_away);
  });
  if (result.end != Delivery::End::unfinished) result.missing.clear();
  std::ranges::sort(result.rebuilt);
  result.rebuilt.erase(std::ranges::unique(result.rebuilt).begin(), result.rebuilt.end());
  return result;
}

}  // namespace railyard::checkpoint
