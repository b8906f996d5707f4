#pragma once

#include <string>
#include <vector>

#include "transfer/plan.hpp"

namespace railyard {

/// A segment that is durable at the destination.
struct Arrival {
  Segment segment;
  std::string key;
  bool hole = false;
  std::vector<std::uint32_t> checksums;       ///< Of its blocks, if the ledger asks for them.
  std::optional<std::vector<Extent>> stowed;  ///< Where it lies, if not in a file of its own.
};

class SegmentPayload;

/// Keeps segments of one batch in some other way than as plain files.
class Stower {
 public:
  virtual ~Stower() = default;

  /// Called from many threads.
  virtual void stow(Arrival& arrival, SegmentPayload& payload) = 0;
  /// Makes them durable. By now each has its extents.
  virtual void flush() = 0;
};

/// What the owner of a transfer decides: where things go, and what it keeps of their arrival. Its
/// summaries travel in the receipts. Called from many threads, and perhaps twice for the same
/// thing.
class Ledger {
 public:
  virtual ~Ledger() = default;

  [[nodiscard]] virtual FileSpec place(const Segment& segment) const = 0;
  [[nodiscard]] virtual bool wants_checksums() const { return false; }
  [[nodiscard]] virtual bool stows(const Segment& /*segment*/) const { return false; }
  /// The arrivals outlive it.
  virtual std::unique_ptr<Stower> stower(std::vector<Arrival>& /*batch*/, const Context&) {
    return nullptr;
  }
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

/// False if the same transfer could never succeed, so that its work is not worth keeping.
bool can_resume_after(const Error& error);

/// A transfer that must start over does so this often before it fails.
inline constexpr int most_fresh_starts = 2;

/// An entry as a file of the same kind, size and attributes.
FileSpec spec_of(const Entry& entry, std::string key);

}  // namespace railyard
