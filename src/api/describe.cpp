#include "api/describe.hpp"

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

}  // namespace railyard
