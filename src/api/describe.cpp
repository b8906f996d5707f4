#include "api/describe.hpp"

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "container/format/object_class.hpp"
#include "container/gc/prune.hpp"
#include "container/ops/attributes.hpp"

namespace railyard {

Version describe_version(const VersionRecord& version) {
  const PendingVersion& transfer = version.transfer;
  return {transfer.name,
          transfer.kind,
          transfer.sequence,
          transfer.files,
          transfer.bytes,
          Timestamp(Duration(version.committed_ns)),
          std::string(without_slash(transfer.folder)),
          transfer.placement.object_class,
          transfer.placement.pack};
}

ContainerInfo describe_container(const Container& container, const Location& location,
                                 std::string pool) {
  const std::vector<VersionRecord> versions = container.versions();
  const Record& state = container.state();
  const std::string object_class = container.property(object_class_property);
  ContainerInfo info{.location = location.text(),
                     .label = location.name(),
                     .id = state.container,
                     .pool = std::move(pool),
                     .oclass = object_class.empty() ? ObjectClass().name : object_class,
                     .pack = container.property(pack_property) == "1",
                     .keep = parse_unsigned(container.property(keep_property)),
                     .version_count = versions.size(),
                     .newest = state.newest ? state.newest->transfer.name : "",
                     .transfer_count = state.transfers.size(),
                     .attributes = attributes_of(state)};
  // Trees with one base share their data, but edits may have added to it.
  std::map<std::string_view, std::uint64_t> largest;
  if (state.newest) largest[state.newest->base] = state.newest->transfer.bytes;
  for (const VersionRecord& version : versions) {
    if (version.transfer.kind == snapshot_kind) ++info.snapshot_count;
    largest[version.base] = std::max(largest[version.base], version.transfer.bytes);
  }
  for (const auto& [base, bytes] : largest) info.bytes += bytes;
  return info;
}

}  // namespace railyard
