#include "checkpoint/parity_exchange.hpp"

#include <algorithm>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "checkpoint/validation.hpp"
#include "container/format/index.hpp"
#include "data/extents.hpp"
#include "io/parallel.hpp"
#include "transfer/validation.hpp"

namespace railyard::checkpoint {
namespace {

/// A sink that stores one file under a key. Its summary is the file's encoded extents.
class ParityUpload final : public Sink {
 public:
  explicit ParityUpload(std::string key) : key_(std::move(key)) {}

  [[nodiscard]] FileSpec file_spec_for(const Segment& segment) const override {
    return spec_of(segment.entry, key_);
  }
  [[nodiscard]] bool wants_checksums() const override { return true; }

  std::string summarize(const std::vector<WrittenSegment>& batch) override {
    std::vector<Extent> extents;
    for (const WrittenSegment& written : batch)
      std::ranges::copy(extents_of(written), std::back_inserter(extents));
    return encode(extents);
  }

  std::string combine(const std::vector<std::string>& summaries) override {
    std::vector<Extent> extents;
    for (const std::string& summary : summaries) {
      std::ranges::move(decode<std::vector<Extent>>(summary, key_), std::back_inserter(extents));
    }
    return encode(extents);
  }

 private:
  std::string key_;
};

}  // namespace

const std::vector<Manifest>& ParityExchange::own() {
  if (own_) return *own_;
  const FlushSession::Setup& setup = session_.setup();
  std::vector<Manifest> found;
  for (const Rank rank : setup.part ? setup.dataset.ranks_of(*setup.part) : std::vector<Rank>()) {
    if (auto manifest = setup.cached->manifest(setup.dataset, rank))
      found.push_back(std::move(*manifest));
  }
  return own_.emplace(std::move(found));
}

std::vector<Rank> ParityExchange::find_damage() {
  const FlushSession::Setup& setup = session_.setup();
  std::vector<Rank> damaged = setup.dataset.ranks_of(setup.part.value());
  const std::vector<Manifest>& manifests = own();
  std::mutex mutex;
  parallel_for(manifests.size(), setup.cached->store().traits().concurrency,
               [&](std::size_t index) {
                 try {
                   setup.cached->check(manifests[index].share);
                 } catch (const Error& error) {
                   if (error.kind() != ErrorKind::damaged) throw;
                   return;
                 }
                 const std::lock_guard lock(mutex);
                 std::erase(damaged, manifests[index].share.rank);
               });
  return damaged;
}

// Returns the uploaded extents, or none if the cached bytes are damaged.
std::vector<Extent> ParityExchange::upload(const std::string& key,
                                           const std::vector<Extent>& extents) {
  if (extents.empty() || extents.back().file_end() == 0) return {};
  Context& context = session_.context();
  Store& store = session_.store();
  Plan plan(!store.traits().file_system, context.counters);
  plan.add({.path = "parcel", .size = extents.back().file_end()}, extents);
  plan.close();
  ParityUpload sink(key);
  const Sources cache{&session_.setup().cached->store()};
  try {
    const std::string work = fmt::format("{}-{}/", key, context.runtime.random_id());
    return decode<std::vector<Extent>>(
        run_transfer({plan, cache, &store, sink, work, session_.transfer().id}, context), key);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    context.notify(error.what());
    return {};
  }
}

void ParityExchange::upload_offers(const std::set<Rank>& lost) {
  const FlushSession::Setup& setup = session_.setup();
  for (const Manifest& manifest : own()) {
    const Rank rank = manifest.share.rank;
    for (const Membership& membership : manifest.memberships) {
      const ParitySet& set = membership.set;
      // A lost rank of this same cache needs no offer: its workers read the parity directly.
      const bool needed = std::ranges::any_of(set.members, [&](const RankFiles& member) {
        return lost.contains(member.rank) && set.protects(member.rank) &&
               setup.dataset.part_of_rank[member.rank] != setup.part;
      });
      const std::string name = fmt::format("{}-{}", rank, set.number);
      const std::string key = fmt::format("{}offers/{}", session_.folder(), name);
      if (!needed || offers_.contains(key)) continue;
      const auto claim = session_.claims().take("offer-" + name);
      if (!claim) continue;

      session_.check_active();
      const std::string key_prefix = fmt::format("{}parcels/{}.", session_.folder(), name);
      Offer offer{rank, set, upload(key_prefix + "parity", {membership.parity_extent(0)})};
      if (set.protects(rank) && !lost.contains(rank) && !session_.index_of(setup.part.value())) {
        offer.stream =
            upload(key_prefix + "stream", manifest.share.logical_stream(0, CachedDataset::files));
      }
      put_durably(session_.store(), {{key, to_frame(encode(offer))}});
      offers_[key] = std::move(offer);
    }
  }
}

std::size_t ParityExchange::refresh() {
  Store& store = session_.store();
  store.list(session_.folder() + "offers/", Listing::folder, [&](const ObjectInfo& info) {
    if (offers_.contains(info.key) || name_in_parent(info.key).starts_with('.')) return true;
    if (const auto content = read_framed(store, info.key)) {
      auto offer = decode<Offer>(*content, store.url(info.key));
      const Rank ranks = session_.setup().dataset.tag.ranks;
      if (offer.rank >= ranks || !is_valid(offer.set, ranks) ||
          !are_valid_extents(offer.parity, 0, INT64_MAX) ||
          !are_valid_extents(offer.stream, 0, INT64_MAX)) {
        fail_damaged(store.url(info.key), "it is malformed");
      }
      offers_[info.key] = std::move(offer);
    }
    return true;
  });
  return offers_.size();
}

RebuildInputs ParityExchange::rebuild_inputs(const std::set<Rank>& lost) {
  RebuildInputs inputs{session_.store().with_targets()};
  const auto cache = static_cast<std::uint32_t>(inputs.sources.size());
  if (!own().empty()) inputs.sources.push_back(&session_.setup().cached->store());
  for (const Manifest& manifest : own()) {
    const Rank rank = manifest.share.rank;
    inputs.rank_files[rank] = manifest.share;
    if (!lost.contains(rank))
      inputs.streams[rank] = manifest.share.logical_stream(cache, CachedDataset::files);
    for (const Membership& membership : manifest.memberships) {
      inputs.add_set(membership.set);
      inputs.parities[{rank, membership.set.number}] = {membership.parity_extent(cache)};
    }
  }
  for (const auto& [key, offer] : offers_) {
    inputs.add_set(offer.set);
    if (!offer.parity.empty())
      inputs.parities.try_emplace({offer.rank, offer.set.number}, offer.parity);
    if (!offer.stream.empty()) inputs.streams.try_emplace(offer.rank, offer.stream);
  }
  for (const Rank rank : lost) {
    if (!inputs.set_of.contains(rank)) continue;
    for (const RankFiles& member : inputs.set_of.at(rank).members) {
      if (member.bytes > 0 && !inputs.streams.contains(member.rank))
        add_flushed_stream(inputs, member);
    }
  }
  return inputs;
}

void ParityExchange::add_flushed_stream(RebuildInputs& inputs, const RankFiles& rank_files) {
  const auto index = session_.index_of(session_.setup().dataset.part_of_rank.at(rank_files.rank));
  if (!index) return;
  IndexReader files(session_.store(), *index);
  std::vector<Extent>& stream = inputs.streams[rank_files.rank];
  for (const Extent& range : rank_files.logical_stream(0, "")) {
    const auto file = files.find(range.key);
    if (!file) fail_damaged(location_of(session_.store(), *index), "a file is missing from it");
    for (Extent& extent :
         slice_extents(file->extents, range.stored_offset, range.stored_offset + range.length)) {
      extent.file_offset += range.file_offset - range.stored_offset;
      stream.push_back(std::move(extent));
    }
  }
}

}  // namespace railyard::checkpoint
