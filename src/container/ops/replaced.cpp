#include "container/ops/replaced.hpp"

#include <fmt/format.h>

#include "container/format/catalogue.hpp"

namespace railyard {

bool is_good_checkpoint(const PendingVersion& transfer) {
  return is_restartable(transfer) && transfer.bytes > 0;
}

std::string replaced_name(const PendingVersion& transfer) {
  return fmt::format("replaced~{}", transfer.sequence);
}

bool supersedes(const PendingVersion& holder, const PendingVersion& dataset) {
  return is_later(holder, dataset) && (is_good_checkpoint(holder) || !is_good_checkpoint(dataset));
}

bool is_replaced(const PendingVersion& transfer) {
  return transfer.name == replaced_name(transfer);
}

bool rename_as_replaced(VersionRecord holder, const PendingVersion& successor,
                        Catalogue& catalogue) {
  const PendingVersion& transfer = holder.transfer;
  if (successor.dataset.ranks == 0 || successor.original || !is_good_checkpoint(transfer) ||
      transfer.sequence == successor.sequence || catalogue.by_name(replaced_name(transfer))) {
    return false;
  }
  catalogue.rename(holder, replaced_name(transfer));
  return true;
}

VersionFilter replaced_checkpoints() {
  return [](std::vector<VersionRecord>& versions, const Record&) {
    std::uint64_t newest_good = 0;
    for (const VersionRecord& version : versions) {
      if (is_good_checkpoint(version.transfer)) newest_good = version.transfer.sequence;
    }
    std::erase_if(versions, [&](const VersionRecord& version) {
      return !is_replaced(version.transfer) || version.transfer.sequence >= newest_good;
    });
  };
}

std::optional<VersionRecord> reinstate_replaced(Container& container,
                                                const PendingVersion& withdrawn) {
  std::optional<VersionRecord> reinstated;
  container.write_txn([&](Record& next, Catalogue& catalogue) {
    reinstated.reset();
    if (catalogue.by_name(withdrawn.name)) return;
    for (VersionRecord& version : catalogue.versions()) {
      if (is_replaced(version.transfer) && version.transfer.dataset.name == withdrawn.dataset.name)
        reinstated = std::move(version);
    }
    if (!reinstated) return;
    catalogue.rename(*reinstated, withdrawn.name);
    if (next.newest && next.newest->transfer.id == reinstated->transfer.id)
      next.newest = reinstated;
    next.operations.push_back("reinstate " + withdrawn.name);
  });
  return reinstated;
}

}  // namespace railyard
