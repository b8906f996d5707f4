#pragma once

#include <string>
#include <vector>

#include "data/segment_hash.hpp"
#include "transfer/plan.hpp"

namespace railyard {

/// A segment that is durable at the destination.
struct Arrival {
  Segment segment;
  std::string key;
  bool hole = false;
  std::vector<std::uint32_t> checksums;       ///< Of its blocks, if the ledger asks for them.
  std::optional<std::vector<Extent>> stowed;  ///< Where it lies, if not in a file of its own.
  SegmentHash hash;
  bool skipped = false;  ///< The destination had its bytes already.
};

/// What the owner of a transfer decides: where things go, and what it keeps of their arrival. Its
/// summaries travel in the receipts. Called from many threads, and perhaps twice for the same
/// thing.
class Ledger {
 public:
  /// A plain segment becomes a file of the destination, or part of one. The others are stowed.
  enum class Way : std::uint8_t { plain, alone, packed };

  virtual ~Ledger() = default;

  [[nodiscard]] virtual FileSpec place(const Segment& segment) const = 0;
  /// The store that such a file ends up in, where the destination routes keys to others.
  [[nodiscard]] virtual const Store& holder(const Store& destination) const { return destination; }
  [[nodiscard]] virtual bool wants_checksums() const { return false; }
  [[nodiscard]] virtual Way way_of(const Segment& /*segment*/) const { return Way::plain; }
  /// Writes one segment that goes alone, or all of a batch that are packed, and says where.
  virtual void stow(Writer& /*writer*/, std::span<Arrival* const> /*arrivals*/,
                    const Sources& /*sources*/, const Context& /*context*/) {}
  /// Whether what an earlier run stowed of the batch is still there.
  [[nodiscard]] virtual bool has_stowed(const std::vector<Segment>& /*batch*/) const {
    return true;
  }
  /// Both take their input in the plan's order.
  virtual std::string summarize(const std::vector<Arrival>& /*batch*/) { return {}; }
  virtual std::string combine(const std::vector<std::string>& /*summaries*/) { return {}; }
};

struct Team;

struct Transfer {
  const Plan& plan;
  const Sources& sources;
  Store& destination;
  Ledger& ledger;
  std::string work_folder;  ///< For its bookkeeping, in the destination.
  std::string mark;
  bool resumed = false;        ///< There may be receipts already.
  bool skips_matches = false;  ///< There may be files with the right content already.
  const Team* team = nullptr;  ///< With a team, one of its workers has called prepare_work().
  std::uint64_t bytes_per_second = 0;  ///< The most that this worker sends; 0 for no limit.
};

/// Sends what has no receipt. On return all is durable under its final key. A lone worker gets the
/// ledger's summary of the whole; for a team there is summary_of_work(). Throws StartOver if
/// earlier work has been lost.
std::string run_transfer(const Transfer& transfer, Context& context);

/// An entry as a file of the same kind, size and attributes.
FileSpec spec_of(const Entry& entry, std::string key);

}  // namespace railyard
