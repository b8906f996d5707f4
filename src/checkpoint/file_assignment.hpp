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
  bool lists_folder = false;  ///< This rank looks for all who share the folder.
};

/// Collective, once all have stopped writing below `folder`. Makes the files durable, and gives
/// each rank its share, without checksums: its own files, and a range of those that several wrote.
/// Counts the dataset's files and bytes.
Share take_census(Peers& peers, Store& store, const std::string& folder, const Written& written,
                  Dataset& dataset);

/// Fills and closes a plan with the files that some shares make up, which lie below `folder`.
void plan_shares(Plan& plan, const std::vector<Share>& shares, const Store& origin,
                 const std::string& folder, const Context& context);

}  // namespace railyard::checkpoint
