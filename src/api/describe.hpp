#pragma once

#include "container/container.hpp"
#include "railyard/client.hpp"

namespace railyard {

Version describe_version(const VersionRecord& version);
FileInfo describe_file(const ObjectInfo& info);

}  // namespace railyard
