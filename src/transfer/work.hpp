#pragma once

#include <map>
#include <string>

#include "transfer/receipt.hpp"
#include "transfer/receipts.hpp"
#include "transfer/transfer.hpp"

// A transfer's bookkeeping in its work folder, as seen from outside a run.
namespace railyard {

class SegmentPayload;

inline constexpr std::string_view receipts_folder = "receipts/";
inline constexpr std::string_view uploads_folder = "uploads/";

ReceiptTree receipts_of(const Transfer& transfer);

/// How many segments in flight keep the transfer's sources and its destination busy.
std::size_t concurrency_of(const Transfer& transfer);

/// The Sink's FileSpec. In a plain copy from S3, it gets its metadata from `payload`, the
/// segment's.
FileSpec file_with_metadata(const Transfer& transfer, const Segment& segment,
                            SegmentPayload& payload);

/// Parses a receipt. Throws TransferStateLost if it is malformed.
Receipt read_receipt(const Transfer& transfer, std::string_view encoded);

/// Makes the folders that several batches write into. In an archive it makes all that hold
/// anything: one that was first made as a file's parent would have an inherited ACL for a while.
void make_folders_early(const Transfer& transfer);

/// Readies a transfer for a team: audits it if it is resumed, makes the folders that several
/// batches write into, and begins the uploads of the largest files. Workers then seldom race for
/// either.
void prepare_work(const Transfer& transfer, Context& context);

/// The Sink's summary of a transfer that a team has finished.
std::string summary_of_work(const Transfer& transfer);

/// The files that a team has given up, in a transfer that it has finished.
Failures failures_of_work(const Transfer& transfer);

/// The bytes that have receipts.
std::uint64_t bytes_done_in(Store& store, const std::string& work_folder);

/// Aborts an unfinished transfer's uploads and removes its bookkeeping. Finished files stay.
void discard_work(Store& destination, const std::string& work_folder);
/// Like discard_work(), for each of the many workers that follow the one that committed. In S3 it
/// writes nothing unless something is left.
void discard_late_work(Store& destination, const std::string& work_folder);

}  // namespace railyard
