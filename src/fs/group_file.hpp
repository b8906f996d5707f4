#pragma once

#include "fs/fs_session.hpp"

namespace railyard::fs {

/// internal.hpp has the contract. The session must outlive the result.
std::unique_ptr<internal::GroupFile> open_in_group(FsSession& session, InodePtr inode,
                                                   std::shared_ptr<Group> group,
                                                   internal::GroupFileOptions options);

}  // namespace railyard::fs
