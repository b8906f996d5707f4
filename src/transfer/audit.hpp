// Sizes and times cannot show that a file still has the bytes that were sent: a write through a
// mapping moves neither. So the receipts have hashes, and these checks read the bytes again.
#pragma once

#include <map>

#include "transfer/receipt.hpp"
#include "transfer/receipts.hpp"
#include "transfer/transfer.hpp"

namespace railyard {

/// Finds an earlier run's highest receipts, and checks that what they vouch for is still in the
/// source and at the destination. Nothing is fetched over the rails. Throws StartOver if not.
std::map<ReceiptTree::Node, std::string> audit_work(const Transfer& transfer, Context& context);

/// For when all has been read once. If a second read gives the same bytes, there was a moment at
/// which the source held them all. Throws ErrorKind::source_changed if not.
void read_again(const Transfer& transfer, const std::vector<SentBytes>& sent,
                const Context& context);

}  // namespace railyard
