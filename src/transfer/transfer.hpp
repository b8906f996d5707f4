#pragma once

#include <string>
#include <vector>

#include "data/segment_hash.hpp"
#include "store/range_crcs.hpp"
#include "transfer/failures.hpp"
#include "transfer/plan.hpp"

namespace railyard {

/// A segment that is durable at the destination.
struct WrittenSegment {
  Segment segment;
  std::string key;
  bool hole = false;
  /// Of its blocks, if the Sink wants them.
  std::vector<std::uint32_t> checksums;
  std::vector<Hash128> hashes;
  /// Where the segment is stored, if Sink::write_objects() wrote it.
  std::optional<std::vector<Extent>> object_extents;
  SegmentHash hash;
  bool skipped = false;  ///< The destination had its bytes already.
  /// How many of its bytes Sink::write_objects() did not send, as an earlier version has them.
  std::uint64_t shared_bytes = 0;
  /// Set if Sink::write_objects() read a plain object in pieces, so that the source has yet to
  /// confirm the read.
  std::optional<RangeCrcs> source_crcs;
};

/// The destination side of a transfer. If that is a store, it decides where each segment goes, and
/// summarizes what was written; the summaries travel in the receipts. Otherwise it consumes the
/// segments itself. Called from many threads, and possibly twice for the same segment.
class Sink {
 public:
  /// A `plain` segment becomes a file of the destination, or part of one. The others go through
  /// write_objects(), either `alone` or `packed` with others of their batch.
  enum class WriteMode : std::uint8_t { plain, alone, packed };

  virtual ~Sink() = default;

  /// All that a transfer with no destination store calls for a segment.
  virtual void consume(const Segment& /*segment*/, const Sources& /*sources*/,
                       const Context& /*context*/) {}

  [[nodiscard]] virtual FileSpec file_spec_for(const Segment& /*segment*/) const { return {}; }
  /// Where a file with the segment's content may be already. If that is not the key of
  /// file_spec_for(), a file that matches is linked there, and the sink must give it its
  /// attributes.
  [[nodiscard]] virtual std::string key_of_match(const Segment& segment) const {
    return file_spec_for(segment).key;
  }

  /// Why the segment is not to be sent, in a transfer that gives files up.
  [[nodiscard]] virtual std::optional<FileFailure> obstacle_for(const Segment& /*segment*/) const {
    return std::nullopt;
  }

  /// The store that plain files end up in, which differs if `destination` routes keys to others.
  [[nodiscard]] virtual const Store& final_store(const Store& destination) const {
    return destination;
  }
  [[nodiscard]] virtual bool wants_checksums() const { return false; }
  [[nodiscard]] virtual WriteMode write_mode_of(const Segment& /*segment*/) const {
    return WriteMode::plain;
  }
  /// Writes one `alone` segment, or all the `packed` ones of a batch, and sets their
  /// `object_extents`.
  virtual void write_objects(Writer& /*writer*/,
                             std::span<WrittenSegment* const> /*written_segments*/,
                             const Sources& /*sources*/, const Context& /*context*/) {}
  /// Whether the objects that write_objects() wrote for this batch in an earlier run still exist.
  [[nodiscard]] virtual bool has_written_objects(const std::vector<Segment>& /*batch*/) const {
    return true;
  }
  /// summarize() describes one batch, and combine() merges summaries. Both get their input in the
  /// plan's order.
  virtual std::string summarize(const std::vector<WrittenSegment>& /*batch*/) { return {}; }
  virtual std::string combine(const std::vector<std::string>& /*summaries*/) { return {}; }
};

struct Team;

struct Transfer {
  const Plan& plan;
  const Sources& sources;
  Store* destination;  ///< If null, nothing is stored, so there is nothing to resume or share.
  Sink& sink;
  std::string work_folder;  ///< For its bookkeeping, in the destination.
  std::string transfer_id;
  bool resumed = false;        ///< There may be receipts already.
  bool skips_matches = false;  ///< There may be files with the right content already.
  /// If it takes claims, one of its workers must have called prepare_work().
  const Team* team = nullptr;
  std::uint64_t bytes_per_second = 0;  ///< The most that this worker sends; 0 for no limit.
  /// If set, a file that cannot be read, or that the destination refuses, is given up, and the rest
  /// are sent. A worker that takes no claims finds the list here afterwards; others call
  /// failures_of_work().
  Failures* failures = nullptr;
  /// Otherwise `work_folder` is not used, and the transfer can be neither resumed nor shared.
  bool keeps_bookkeeping = true;
};

/// Sends every batch that has no receipt. On return all data is durable under its final key. A
/// worker that takes no claims gets the Sink's summary of the whole transfer; others call
/// summary_of_work() for it.
/// Throws TransferStateLost if earlier work has been lost.
std::string run_transfer(const Transfer& transfer, Context& context);

/// A FileSpec with the entry's type, size and attributes, under `key`.
FileSpec spec_of(const Entry& entry, std::string key);

}  // namespace railyard
