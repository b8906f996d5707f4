#include "container/gc/usage.hpp"

#include <atomic>

#include "container/format/catalogue.hpp"
#include "container/format/layout.hpp"
#include "container/format/object_class.hpp"
#include "container/gc/pins.hpp"
#include "container/pool/targets.hpp"

namespace railyard {
namespace {

std::uint64_t without_redundancy(const Container& container, std::uint64_t stored_edit_bytes) {
  const std::string name = container.property(object_class_property);
  const ObjectClass of_edits = name.empty() ? ObjectClass() : ObjectClass::parse(name);
  return stored_edit_bytes / of_edits.targets_per_object() *
         (of_edits.code ? of_edits.code->data_fragments : 1);
}

}  // namespace

Usage usage_of(const Container& container, const Record* next) {
  const auto stored = [](const PendingVersion& transfer, std::uint64_t bytes) {
    return ObjectClass::parse(transfer.placement.object_class).stored_bytes(bytes);
  };
  Usage usage;
  container.read_txn([&](const Record& record, Catalogue& catalogue) {
    usage = {.stored_bytes = record.edits.stored_bytes()};
    usage.edited_bytes = without_redundancy(container, usage.stored_bytes);
    const auto add = [&](const std::vector<VersionRecord>& versions, std::uint64_t& bytes) {
      for (const VersionRecord& version : versions) {
        bytes += version.own_bytes();
        usage.stored_bytes += stored(version.transfer, version.own_bytes());
      }
    };
    add(catalogue.versions(), usage.version_bytes);
    add(catalogue.marked_deleted(), usage.held_bytes);
    const bool is_own = next != nullptr && next->container == record.container;
    for (const PendingVersion& transfer : (is_own ? *next : record).transfers) {
      usage.unfinished_bytes += transfer.bytes;
      usage.reserved_bytes += stored(transfer, transfer.bytes);
    }
  });
  return usage;
}

std::uint64_t uncommitted_edit_bytes(const Container& container) {
  const EditLedger& ledger = container.state().edits;
  if (!ledger.has_garbage() && !has_gc_pins(container.store())) return 0;
  std::atomic<std::uint64_t> listed = 0;
  for_each_enabled_target(container.store(), [&](Store& target, std::uint32_t) {
    target.list(layout::edits, Listing::tree, [&](const ObjectInfo& info) {
      if (info.type == FileType::file && !name_in_parent(info.key).starts_with("tree-"))
        listed += info.fingerprint.size;
      return true;
    });
  });
  return without_redundancy(container, listed - std::min(listed.load(), ledger.stored_bytes()));
}

}  // namespace railyard
