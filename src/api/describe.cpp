#include "api/describe.hpp"
#include <array>

#include "container/format/object_class.hpp"
#include "railyard/containers.hpp"

namespace railyard {

std::string_view name_of(Difference::Change change) {
  constexpr std::array names{"added", "removed", "changed", "attributes", "unknown"};
  return names.at(static_cast<std::size_t>(change));
}

FileInfo describe_file(const ObjectInfo& info) {
  FileInfo file{std::string(without_slash(info.key)), info.type, info.fingerprint.size};
  if (info.attributes != Attributes{})
    file.modified = Timestamp(Duration(info.attributes.modified_ns));
  file.link_target = info.link_target;
  return file;
}

Version describe_version(const VersionRecord& version) {
  const PendingVersion& transfer = version.transfer;
  const bool has_folder = version.edits == Edits::none && has_only_plain_files(transfer.placement);
  return {transfer.name,
          transfer.kind,
          transfer.sequence,
          transfer.files,
          transfer.bytes,
          Timestamp(Duration(version.committed_ns)),
          std::string(has_folder ? without_slash(transfer.folder) : ""),
          transfer.placement.object_class,
          transfer.placement.pack,
          transfer.placement.incremental,
          version.own_bytes(),
          transfer.made_from,
          {transfer.attributes.begin(), transfer.attributes.end()}};
}

}  // namespace railyard
