#pragma once

#include <string>
#include <vector>

#include "cluster/crew.hpp"

// Membership of a crew whose nodes each have files of their own, so that no node can do another's
// work.
namespace railyard {

struct Node {
  std::string name;
  std::vector<std::uint32_t> ranks;

  static void fields(auto& self, auto& codec) { codec(self.name, self.ranks); }
};

/// The prefix of the task names of a node's workers.
std::string team_name(const Crew& crew, const std::string& node);

/// Waits for every rank to join, and returns their nodes in the order of their lowest ranks. Only
/// one worker calls it. Throws, naming the missing ranks, if none of them joins for
/// WorkerSetup::wait.
std::vector<Node> gather_membership(Crew& crew);

/// Waits for each node's result of the task `what`. Throws, naming the ranks, if the nodes that are
/// left have been dead or hung for WorkerSetup::wait.
std::vector<std::string> gather(Crew& crew, const std::vector<Node>& nodes, std::string_view what);

/// Stores each node's number and ranks for own_assignment(). Each node gets an object of its own,
/// so that no worker reads the whole list.
void publish_assignments(Crew& crew, const std::vector<Node>& nodes);

struct NodeAssignment {
  std::uint32_t node_number = 0;
  Team team;
};

NodeAssignment own_assignment(Crew& crew);

/// Formats ranks as ranges: "0-3,7". A very long list is cut, and ends in ",...".
std::string format_ranks(const std::vector<std::uint32_t>& sorted_ranks);

}  // namespace railyard
