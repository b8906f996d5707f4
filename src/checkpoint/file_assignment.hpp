#pragma once

#include <set>
#include <string>
#include <vector>

#include "checkpoint/dataset.hpp"
#include "cluster/collectives.hpp"
#include "transfer/plan.hpp"

namespace railyard::checkpoint {

/// What a rank says that it has written.
struct Written {
  std::set<std::string> paths;
  bool whole_folder = false;
  /// This rank lists the folder on behalf of all ranks that share it.
  bool lists_folder = false;
};

/// Collective; call it once all ranks have stopped writing below `folder`. Makes the files durable
/// and returns this rank's file ranges, without checksums: the files that it alone wrote, and
/// ranges of files that several ranks wrote. Sets the dataset's counts of files and bytes.
RankFiles assign_files(Collectives& peers, Store& store, const std::string& folder,
                       const Written& written, Dataset& dataset);

/// Adds to `plan` the files that these ranks' ranges make up, and closes it. The files are below
/// `folder` in `origin`.
void plan_rank_files(Plan& plan, const std::vector<RankFiles>& files_of_ranks, const Source& origin,
                     const std::string& folder, const Context& context);

}  // namespace railyard::checkpoint
