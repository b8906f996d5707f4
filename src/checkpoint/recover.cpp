// To recover a cached dataset:
//
//   1. The ranks of each cache verify the files and parity in it, whichever rank wrote them.
//   2. The leader broadcasts who holds each rank's data, and whose manifest lists its files.
//   3. The parity sets of lost ranks are broadcast, and each rank is sent its RankFiles.
//   4. Each rank receives its logical stream, either copied or rebuilt from parity.
//   5. encode_and_mark() completes the new attempt, and verifies it against the old checksums.

#include "checkpoint/recover.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "checkpoint/encode.hpp"
#include "checkpoint/parity_pipeline.hpp"
#include "checkpoint/stream_io.hpp"
#include "cluster/membership.hpp"
#include "data/extents.hpp"

namespace railyard::checkpoint {
namespace {

constexpr Rank nobody = ~0U;

/// What the caches still have of one rank's files and parity. `holder` is the rank that found it.
struct SurvivingData {
  Rank rank = 0;
  Rank holder = nobody;
  bool has_stream = false;
  bool has_parity = false;
  /// The rank whose manifest has this rank's RankFiles: itself, or a member of its parity set.
  Rank manifest_holder = nobody;

  static void fields(auto& self, auto& codec) {
    codec(self.rank, self.holder, self.has_stream, self.has_parity, self.manifest_holder);
  }
};

struct Finding {
  SurvivingData surviving;
  std::vector<Rank> describes;
  std::string damage;

  static void fields(auto& self, auto& codec) {
    codec(self.surviving, self.describes, self.damage);
  }
};

class Recovery {
 public:
  Recovery(Collectives& peers, const Dataset& dataset, const Level& level, const Context& context)
      : peers_(peers),
        dataset_(dataset),
        level_(level),
        context_(context),
        cached_(level.cache.folder_of(dataset), context) {}

  std::optional<Dataset> run(const std::function<void()>& make_room) {
    std::vector<Finding> own;
    peers_.run_all([&] {
      if (level_.role.manages_cache()) cached_.require_nothing_added();
      own = inspect();
    });
    const auto findings = peers_.gather(own);
    table_ = peers_.broadcast<std::vector<SurvivingData>>([&] { return tabulate(findings); });
    if (std::ranges::all_of(table_, [](const SurvivingData& surviving) {
          return surviving.holder == surviving.rank && surviving.has_stream && surviving.has_parity;
        })) {
      return dataset_;
    }

    const auto described = peers_.gather(sets_of_lost_ranks());
    sets_ = peers_.broadcast<std::vector<ParitySet>>([&] { return choose_sets(described); });
    const RankFiles rank_files = fetch_rank_files();
    const auto is_near = [&](Rank other) {
      return level_.part_of_rank[other] == level_.part_of_rank[peers_.rank()];
    };
    if (!peers_.all(std::ranges::all_of(rank_files.co_writers, is_near))) return std::nullopt;
    peers_.run_all(make_room);
    return rearrange(rank_files);
  }

 private:
  std::vector<Finding> inspect() {
    std::vector<Finding> findings;
    std::size_t foreign_ranks = 0;
    for (const Rank rank : cached_.ranks()) {
      if (rank >= peers_.size()) continue;
      const bool is_here = level_.part_of_rank[rank] == level_.part_of_rank[peers_.rank()];
      const RankRole& role = level_.role;
      if (is_here ? rank != peers_.rank()
                  : foreign_ranks++ % role.cache_ranks != role.index_in_cache)
        continue;
      auto manifest = cached_.manifest(dataset_, rank);
      if (!manifest) continue;
      findings.push_back(inspect(*manifest));
      manifests_[rank] = std::move(*manifest);
    }
    return findings;
  }

  [[nodiscard]] Finding inspect(const Manifest& manifest) const {
    Finding finding{{manifest.share.rank, peers_.rank()}};
    const auto passes = [&](const auto& what) {
      try {
        cached_.check(what);
        return true;
      } catch (const Error& error) {
        if (finding.damage.empty()) finding.damage = error.what();
        return false;
      }
    };
    finding.surviving.has_stream = passes(manifest.share);
    finding.surviving.has_parity = true;
    for (const Membership& membership : manifest.memberships) {
      if (!passes(membership)) finding.surviving.has_parity = false;
      for (const RankFiles& member : membership.set.members) {
        if (membership.set.protects(member.rank)) finding.describes.push_back(member.rank);
      }
    }
    return finding;
  }

  std::vector<SurvivingData> tabulate(const std::vector<std::vector<Finding>>& findings) {
    std::vector<SurvivingData> table(peers_.size());
    for (Rank rank = 0; rank < table.size(); ++rank) table[rank].rank = rank;
    for (const auto& of_holder : findings) {
      for (const auto& [surviving, describes, damage] : of_holder) {
        if (damage_.empty()) damage_ = damage;
        SurvivingData& known = table[surviving.rank];
        if (known.has_stream) continue;
        known = surviving;
        known.manifest_holder = surviving.rank;
        for (const Rank other : describes) {
          if (table[other].manifest_holder == nobody) table[other].manifest_holder = surviving.rank;
        }
      }
    }
    return table;
  }

  [[nodiscard]] const Manifest* manifest_describing(const SurvivingData& surviving) const {
    const bool mine = surviving.manifest_holder != nobody &&
                      table_[surviving.manifest_holder].holder == peers_.rank();
    return mine ? &manifests_.at(surviving.manifest_holder) : nullptr;
  }

  [[nodiscard]] std::vector<ParitySet> sets_of_lost_ranks() const {
    std::vector<ParitySet> sets;
    for (const SurvivingData& surviving : table_) {
      const Manifest* manifest = surviving.has_stream ? nullptr : manifest_describing(surviving);
      if (manifest == nullptr) continue;
      for (const auto& [set, parity] : manifest->memberships) {
        if (!set.protects(surviving.rank)) continue;
        for (RankFiles& member : sets.emplace_back(set).members)
          member = {member.rank, member.bytes};
      }
    }
    return sets;
  }

  [[nodiscard]] ParitySet::IsIntact is_intact() const {
    return [this](const ParitySet::Fragment& fragment) {
      const SurvivingData& surviving = table_[fragment.rank];
      return fragment.is_parity ? surviving.has_parity : surviving.has_stream;
    };
  }

  std::vector<ParitySet> choose_sets(const std::vector<std::vector<ParitySet>>& described) {
    std::map<std::uint32_t, ParitySet> by_number;
    for (const auto& sets : described) {
      for (const ParitySet& set : sets) by_number[set.number] = set;
    }
    std::vector<ParitySet> sets;
    for (auto& [number, set] : by_number) sets.push_back(std::move(set));

    std::vector<Rank> rebuilt;
    std::vector<Rank> missing;
    for (const SurvivingData& surviving : table_) {
      if (surviving.has_stream) continue;
      const bool can_rebuild = std::ranges::any_of(
          sets, [&](const ParitySet& set) { return set.can_rebuild(surviving.rank, is_intact()); });
      (can_rebuild ? rebuilt : missing).push_back(surviving.rank);
    }
    const std::string cause = damage_.empty() ? "" : fmt::format(" ({})", damage_);
    if (!missing.empty()) fail_lost_ranks(missing, cause);
    if (!rebuilt.empty()) {
      context_.notify(fmt::format("rebuilding the files of ranks {} of {} from parity{}",
                                  format_ranks(rebuilt), dataset_.name(), cause));
    }
    return sets;
  }

  RankFiles fetch_rank_files() {
    std::vector<std::pair<Rank, std::string>> messages;
    for (const SurvivingData& surviving : table_) {
      const Manifest* manifest = manifest_describing(surviving);
      if (manifest == nullptr) continue;
      const RankFiles* rank_files =
          manifest->share.rank == surviving.rank ? &manifest->share : nullptr;
      for (const Membership& membership : manifest->memberships) {
        if (rank_files == nullptr) rank_files = membership.set.files_of(surviving.rank);
      }
      messages.emplace_back(surviving.rank,
                            encode(rank_files != nullptr ? *rank_files : RankFiles{}));
    }
    const Rank sender = table_[table_[peers_.rank()].manifest_holder].holder;
    return decode<RankFiles>(peers_.send_receive(messages, {sender}).front(),
                             Collectives::message_source);
  }

  // Reads without checksums: inspect() has just verified the bytes, and the receiver will again.
  [[nodiscard]] std::shared_ptr<const ParityInput> input_of(const ParitySet::Fragment& fragment,
                                                            std::uint32_t set) const {
    ParityInput input{table_[fragment.rank].holder, fragment.bytes};
    if (input.holder != peers_.rank() || fragment.bytes == 0)
      return std::make_shared<ParityInput>(input);
    const Manifest& manifest = manifests_.at(fragment.rank);
    std::vector<Extent> extents;
    if (!fragment.is_parity) extents = manifest.share.logical_stream(0, CachedDataset::files);
    for (const Membership& own : manifest.memberships) {
      if (fragment.is_parity && own.set.number == set) extents = {own.parity_extent(0)};
    }
    for (Extent& extent : extents) extent.block_bytes = 0;
    input.read = [this, extents, fragment](std::uint64_t offset, std::span<char> buffer) {
      read_extents(extents, {&cached_.store()}, fragment.offset + offset, buffer);
    };
    return std::make_shared<ParityInput>(input);
  }

  [[nodiscard]] std::vector<ParityTask> tasks_into(const RankFiles& own,
                                                   const StreamWriter& files) const {
    const auto writing_at = [&](std::uint64_t start) {
      return [&files, start](std::uint64_t offset, std::string_view bytes) {
        files.write(start + offset, bytes);
      };
    };
    std::vector<ParityTask> tasks;
    for (const SurvivingData& surviving : table_) {
      const bool sends = surviving.holder == peers_.rank();
      if (!surviving.has_stream || (!sends && surviving.rank != own.rank)) continue;
      const std::uint64_t bytes = sends ? manifests_.at(surviving.rank).share.bytes : own.bytes;
      tasks.push_back({surviving.rank,
                       bytes,
                       {input_of({surviving.rank, false, 0, bytes}, 0)},
                       {1},
                       writing_at(0)});
    }
    for (const ParitySet& set : sets_) {
      for (std::uint32_t stripe = 0; stripe < set.members.size(); ++stripe) {
        const auto fragments = set.stripe(stripe);
        const Survivors survivors = set.survivors(fragments, is_intact());
        for (std::uint32_t lost = 0; lost < set.code.data_fragments; ++lost) {
          const ParitySet::Fragment& fragment = fragments[lost];
          if (fragment.bytes == 0 || table_[fragment.rank].has_stream) continue;
          ParityTask task{fragment.rank,
                          fragment.bytes,
                          {},
                          survivors.coefficients({lost}).front(),
                          writing_at(fragment.offset)};
          for (const std::uint32_t known : survivors.numbers())
            task.inputs.push_back(input_of(fragments[known], set.number));
          tasks.push_back(std::move(task));
        }
      }
    }
    return tasks;
  }

  Dataset rearrange(const RankFiles& rank_files) {
    Dataset moved = dataset_;
    ++moved.generation;
    level_.assign_attempt(
        moved, peers_.broadcast<std::string>([&] { return context_.runtime.random_id(); }));
    const CachedDataset destination(level_.cache.folder_of(moved), context_);
    bool is_routed = false;
    peers_.run_all([&] { is_routed = cached_.is_marked_routed(); });
    is_routed = !peers_.all(!is_routed);
    try {
      std::optional<StreamWriter> files;
      peers_.run_all(
          [&] { files.emplace(destination.store(), CachedDataset::files, rank_files.pieces); });
      peers_.run_all([&] { run_parity_tasks(peers_, tasks_into(rank_files, files.value())); });
      peers_.run_all([&] {
        make_durable(destination.store(), CachedDataset::files, rank_files.pieces, true);
        if (!is_routed) return;
        make_folders(destination.folder());
        destination.mark_routed();
      });
      encode_and_mark(peers_, moved, destination, rank_files, level_.role, context_);
    } catch (const Error&) {
      if (level_.role.manages_cache())
        best_effort(context_, "free the cache", [&] { destination.remove(); });
      throw;
    }
    return moved;
  }

  Collectives& peers_;
  const Dataset& dataset_;
  const Level& level_;
  const Context& context_;
  CachedDataset cached_;
  std::map<Rank, Manifest> manifests_;
  std::vector<SurvivingData> table_;
  std::vector<ParitySet> sets_;
  std::string damage_;
};

}  // namespace

void Level::assign_attempt(Dataset& dataset, std::string attempt) const {
  dataset.attempt = std::move(attempt);
  dataset.part_of_rank = part_of_rank;
  dataset.parts = std::ranges::max(part_of_rank) + 1;
}

void fail_lost_ranks(const std::vector<Rank>& ranks, std::string_view cause) {
  fail(ErrorKind::damaged,
       "the caches lack the files of ranks {}, and parity cannot rebuild them{}",
       format_ranks(ranks), cause);
}

std::optional<Dataset> recover(Collectives& peers, const Dataset& dataset, const Level& level,
                               const Context& context, const std::function<void()>& make_room) {
  return Recovery(peers, dataset, level, context).run(make_room);
}

}  // namespace railyard::checkpoint
