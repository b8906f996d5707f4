// A container's `.railyard` and its versions' folders change only through its log, and so do their
// counterparts on a pool's targets, and a pool's own records. These checks keep plain copies and
// removals out of those protected paths. Each check throws ErrorKind::invalid, and changes nothing.
// A path that the credentials may not read passes.
#pragma once

#include "store/engine.hpp"
#include "transfer/plan.hpp"

namespace railyard {

/// Refuses to write in a folder that lies in a protected path. A crew needs this check before its
/// rendezvous in the folder, when it has no plan yet.
void refuse_changing_versions(EngineHandle& engine, const Location& folder);

/// Also refuses a plan that writes to a protected path below `destination`, and a restore into the
/// root of the container that it reads. A plan may copy a container to where there is none, or over
/// an earlier or unfinished copy of that same container.
void refuse_changing_versions(EngineHandle& engine, const Location& destination, const Plan& plan,
                              const Sources& sources);

/// Checks the removal of a file, or of a folder with all that it holds. A whole container or target
/// passes only if no other command could remove it.
void refuse_removing_versions(EngineHandle& engine, const Location& to_remove, bool is_folder);

/// Checks the removal of just these files and folders below `folder`, without the folders'
/// contents.
void refuse_removing_versions(EngineHandle& engine, const Location& folder,
                              const std::vector<std::string>& keys);

}  // namespace railyard
