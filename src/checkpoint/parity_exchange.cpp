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
class Parcel final : public Ledger {
 public:
  explicit Parcel(std::string key) : key_(std::move(key)) {}

  [[nodiscard]] FileSpec place(const Segment& segment) const override {
    return spec_of(segment.entry, key_);
  }
  [[nodiscard]] bool wants_checksums() const override { return true; }

  std::string summarize(const std::vector<Arrival>& batch) override {
    std::vector<Extent> extents;
    for (const Arrival& arrival : batch)
      std::ranges::copy(extents_of(arrival), std::back_inserter(extents));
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

const std::vector<Manifest>& Offers::own() {
  if (own_) return *own_;
  const Delivery::Setup& setup = delivery_.setup();
  std::vector<Manifest> found;
  for (const Rank rank : setup.part ? setup.dataset.ranks_of(*setup.part) : std::vector<Rank>()) {
    if (auto manifest = setup.shelf->manifest(setup.dataset, rank))
      found.push_back(std::move(*manifest));
  }
  return own_.emplace(std::move(found));
}

std::vector<Rank> Offers::find_damage() {
  const Delivery::Setup& setup = delivery_.setup();
  std::vector<Rank> damaged = setup.dataset.ranks_of(setup.part.value());
  const std::vector<Manifest>& manifests = own();
  std::mutex mutex;
  parallel_for(manifests.size(), setup.shelf->store().traits().width, [&](std::size_t index) {
    try {
      setup.shelf->check(manifests[index].share);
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
std::vector<Extent> Offers::upload(const std::string& key, const std::vector<Extent>& extents) {
  if (extents.empty() || extents.back().file_end() == 0) return {};
  Context& context = delivery_.context();
  Store& store = delivery_.store();
  Plan plan(!store.traits().file_system, context.tally);
  plan.add({.path = "parcel", .size = extents.back().file_end()}, extents);
  plan.close();
  Parcel parcel(key);
  const Sources cache{&delivery_.setup().shelf->store()};
  try {
    const std::string work = fmt::format("{}-{}/", key, context.runtime.random_id());
    return decode<std::vector<Extent>>(
        run_transfer({plan, cache, store, parcel, work, delivery_.transfer().id}, context), key);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    context.notify(error.what());
    return {};
  }
}

void Offers::make(const std::set<Rank>& lost) {
  const Delivery::Setup& setup = delivery_.setup();
  for (const Manifest& manifest : own()) {
    const Rank rank = manifest.share.rank;
    for (const Membership& membership : manifest.memberships) {
      const ParitySet& set = membership.set;
      // A lost rank of this same cache needs no offer: its workers read the parity directly.
      const bool needed = std::ranges::any_of(set.members, [&](const Share& member) {
        return lost.contains(member.rank) && set.share_of(member.rank) != nullptr &&
               setup.dataset.part_of_rank[member.rank] != setup.part;
      });
      const std::string name = fmt::format("{}-{}", rank, set.number);
      const std::string key = fmt::format("{}offers/{}", delivery_.folder(), name);
      if (!needed || offers_.contains(key)) continue;
      const auto claim = delivery_.claims().take("offer-" + name);
      if (!claim) continue;

      delivery_.confirm();
      const std::string parcels = fmt::format("{}parcels/{}.", delivery_.folder(), name);
      const Piece& parity = membership.parity;
      Offer offer{rank, set, upload(parcels + "parity", {parity.extent(0, parity.entry.path)})};
      if (set.share_of(rank) != nullptr && !lost.contains(rank) &&
          !delivery_.index_of(setup.part.value())) {
        offer.stream = upload(parcels + "stream", manifest.share.stream(0, Shelf::files));
      }
      put_durably(delivery_.store(), {{key, to_frame(encode(offer))}});
      offers_[key] = std::move(offer);
    }
  }
}

std::size_t Offers::refresh() {
  Store& store = delivery_.store();
  store.list(delivery_.folder() + "offers/", Listing::folder, [&](const ObjectInfo& info) {
    if (offers_.contains(info.key) || name_in_parent(info.key).starts_with('.')) return true;
    if (const auto content = read_elected(store, info.key)) {
      auto offer = decode<Offer>(*content, store.locate(info.key));
      const Rank ranks = delivery_.setup().dataset.tag.ranks;
      if (offer.rank >= ranks || !is_sound(offer.set, ranks) ||
          !are_sound(offer.parity, 0, INT64_MAX) || !are_sound(offer.stream, 0, INT64_MAX)) {
        fail_damaged(store.locate(info.key), "it is malformed");
      }
      offers_[info.key] = std::move(offer);
    }
    return true;
  });
  return offers_.size();
}

Salvage Offers::salvage(const std::set<Rank>& lost) {
  Salvage salvage{delivery_.store().with_targets()};
  const auto cache = static_cast<std::uint32_t>(salvage.sources.size());
  if (!own().empty()) salvage.sources.push_back(&delivery_.setup().shelf->store());
  for (const Manifest& manifest : own()) {
    const Rank rank = manifest.share.rank;
    salvage.shares[rank] = manifest.share;
    if (!lost.contains(rank)) salvage.streams[rank] = manifest.share.stream(cache, Shelf::files);
    for (const auto& [set, parity] : manifest.memberships) {
      salvage.learn(set);
      salvage.parities[{rank, set.number}] = {parity.extent(cache, parity.entry.path)};
    }
  }
  for (const auto& [key, offer] : offers_) {
    salvage.learn(offer.set);
    if (!offer.parity.empty())
      salvage.parities.try_emplace({offer.rank, offer.set.number}, offer.parity);
    if (!offer.stream.empty()) salvage.streams.try_emplace(offer.rank, offer.stream);
  }
  for (const Rank rank : lost) {
    if (!salvage.set_of.contains(rank)) continue;
    for (const Share& member : salvage.set_of.at(rank).members) {
      if (member.bytes > 0 && !salvage.streams.contains(member.rank))
        add_delivered_stream(salvage, member);
    }
  }
  return salvage;
}

void Offers::add_delivered_stream(Salvage& salvage, const Share& share) {
  const auto index = delivery_.index_of(delivery_.setup().dataset.part_of_rank.at(share.rank));
  if (!index) return;
  IndexReader files(delivery_.store(), *index);
  std::vector<Extent>& stream = salvage.streams[share.rank];
  for (const Extent& piece : share.stream(0, "")) {
    const auto file = files.find(piece.key);
    if (!file) fail_damaged(delivery_.store().locate(index->key), "a file is missing from it");
    for (Extent& extent :
         slice_extents(file->extents, piece.stored_offset, piece.stored_offset + piece.length)) {
      extent.file_offset += piece.file_offset - piece.stored_offset;
      stream.push_back(std::move(extent));
    }
  }
}

}  // namespace railyard::checkpoint
