#include "container/gc/usage.hpp"

#include "container/format/catalogue.hpp"
#include "container/format/object_class.hpp"

namespace railyard {

Usage usage_of(const Container& container, const Record* next) {
  const auto stored = [](const PendingVersion& transfer, std::uint64_t bytes) {
    return ObjectClass::parse(transfer.placement.object_class).stored_bytes(bytes);
  };
  const std::string class_name = container.property(object_class_property);
  const ObjectClass of_edits = class_name.empty() ? ObjectClass() : ObjectClass::parse(class_name);
  Usage usage;
  container.read_txn([&](const Record& record, Catalogue& catalogue) {
    usage = {.stored_bytes = record.edits.stored_bytes()};
    usage.edited_bytes = usage.stored_bytes / of_edits.targets_per_object() *
                         (of_edits.code ? of_edits.code->data_fragments : 1);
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

}  // namespace railyard
