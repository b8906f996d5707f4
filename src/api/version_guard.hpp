// A container's `.railyard` and its versions' folders change only through its log, and so do their
// counterparts on a pool's targets, and a pool's own records. These checks keep plain copies and
// removals away from them. Each throws ErrorKind::invalid, and changes nothing. A place that the
// credentials may not look at passes.
#pragma once

#include "api/call.hpp"
#include "transfer/plan.hpp"

namespace railyard {

/// For a folder that is about to be written in: refuses one that lies in a container's own parts.
/// A crew needs this before it meets there, when it has no plan yet.
void refuse_changing_versions(EngineUse& engine, const Location& folder);

/// Also refuses a plan that leads from `destination` into such parts, and a restore into the root
/// of the container that it reads. A plan may bring a container to where there is none, or to an
/// earlier or unfinished copy of that same container.
void refuse_changing_versions(Call& call, const Location& destination, const Plan& plan,
                              const Sources& sources);

/// For a file, or a folder with all that it holds. A whole container or target passes only if no
/// other command could remove it.
void refuse_removing_versions(Call& call, const Location& doomed, bool is_folder);

/// For these files and folders below `folder`, and nothing else that is in them.
void refuse_removing_versions(Call& call, const Location& folder,
                              const std::vector<std::string>& keys);

}  // namespace railyard
