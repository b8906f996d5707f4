#pragma once

#include <string>
#include <vector>

#include "container/format/record.hpp"

// A node-local version has the index of each node's files, and the index of their union.
namespace railyard {

struct NodeTree {
  std::string node;
  TreeRef tree;

  static void fields(auto& self, auto& codec) { codec(self.node, self.tree); }
};

/// Merges the nodes' indexes, writes the result durably, and returns the version to commit. Throws
/// ErrorKind::conflict if two nodes have the same path with different sizes or checksums. Files
/// whose checksums agree may still differ, so their paths are added to `duplicates`, in order, for
/// each node to compare its bytes with the version's.
VersionRecord merge_indexes(Store& store, const PendingVersion& transfer,
                            const std::vector<NodeTree>& nodes, Runtime& runtime,
                            std::vector<std::string>* duplicates = nullptr);

/// The index of the files that the node with this number saved.
TreeRef tree_of_node(Store& store, const VersionRecord& version, std::uint32_t number);

}  // namespace railyard
