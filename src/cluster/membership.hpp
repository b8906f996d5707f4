#pragma once

#include <string>
#include <vector>

#include "cluster/crew.hpp"

// For a crew whose nodes each have files of their own, so that none can stand in for another.
namespace railyard {

struct Node {
  std::string name;
  std::vector<std::uint32_t> ranks;

  static void fields(auto& self, auto& codec) { codec(self.name, self.ranks); }
};

/// Starts the names of the tasks of the workers on a node.
std::string team_name(const std::string& node);

/// Waits for every rank, and returns their nodes in the order of their lowest ranks. For one worker
/// to call. Throws, naming the ranks, if some have not come within the worker's `wait`.
std::vector<Node> call_the_roll(Crew& crew);

/// Waits for each node's result of a task. Throws, naming its ranks, if a node has been dead or
/// hung for the worker's `wait`.
std::vector<std::string> gather(Crew& crew, const std::vector<Node>& nodes, std::string_view what);

/// Tells each node its number and its ranks, in a note of its own so that none reads them all.
void post_places(Crew& crew, const std::vector<Node>& nodes);

struct Place {
  std::uint32_t node_number = 0;
  Team team;
};

Place own_place(Crew& crew);

/// "0-3,7".
std::string format_ranks(const std::vector<std::uint32_t>& sorted_ranks);

}  // namespace railyard
