// Sizes and times cannot show that a file still has the bytes that were sent: a write through mmap
// may change neither. So the receipts have hashes, and these checks read the bytes again.
#pragma once

#include <functional>
#include <map>

#include "transfer/receipt.hpp"
#include "transfer/receipts.hpp"
#include "transfer/transfer.hpp"

namespace railyard {

/// Returns an earlier run's highest receipts. Throws TransferStateLost unless the data that they
/// cover is unchanged, in the source and at the destination. No file data is fetched over the
/// rails.
std::map<ReceiptTree::Node, std::string> audit_work(const Transfer& transfer, Context& context);

/// Call once the whole source has been read. Reads the segments with `may_change_unseen` again, and
/// calls `on_failure`, in a handler on any thread, for each that cannot be read or has another
/// hash. If there is none, there was a moment at which the source held all the bytes that were
/// sent.
void read_again(const Transfer& transfer, const std::vector<SentBytes>& sent,
                const Context& context,
                const std::function<void(const Segment&, const Error&)>& on_failure);

}  // namespace railyard
