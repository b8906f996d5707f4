#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "io/context.hpp"
#include "store/store.hpp"

namespace railyard {

/// A worker that shows no sign of life for this long is taken for dead. Being wrong costs only
/// work.
inline constexpr Duration silence_of_the_dead = 2500ms;

/// One process of a crew.
struct WorkerSetup {
  std::uint32_t rank = 0;
  std::uint32_t size = 1;
  std::string node;
  Duration wait = 30s;             ///< For a node whose part nobody else can do.
  bool meets_on_own_disk = false;  ///< Where no other node is likely to see the launch.
  bool has_other_nodes = false;    ///< By the launcher's word.
};

/// One start of a crew. All that belongs to a launch rather than to the transfer (members, claims,
/// the plan, errors) lies in its own folder, so that nothing of it can reach the next launch.
struct Muster {
  std::string home;  ///< Holds the launches of one command, numbered from 1.
  std::uint64_t number = 0;
  std::string id;
  std::string layout;  ///< What its founder was asked to do.
  std::uint32_t founder = 0;

  [[nodiscard]] std::string folder() const;
  [[nodiscard]] std::string pulse_key() const { return folder() + "pulse"; }
  /// For the two decisions that end a launch. They outlast its folder and its record.
  [[nodiscard]] std::string decision_key(std::string_view name) const;
  [[nodiscard]] std::string result_key(std::string_view task) const;

  static void fields(auto& self, auto& codec) { codec(self.id, self.layout, self.founder); }
};

/// Finds the launch that this worker belongs to, or founds it. No launcher's id is needed: a launch
/// is the worker's own if its rank is free in it, and it was founded or showed life after the
/// worker began to look. With another layout than the launch's, the worker is not enlisted.
Muster join_launch(Store& store, const std::string& home, const std::string& layout,
                   const WorkerSetup& worker, const Context& context);

std::optional<Muster> newest_launch(Store& store, const std::string& home,
                                    const std::function<bool(const Muster&)>& is_wanted = {});

/// Watches its pulse, for up to silence_of_the_dead.
bool shows_life(Store& store, const Muster& launch, const Context& context);

/// False once the launch has been cleared away.
bool still_stands(Store& store, const Muster& launch);

/// Takes one listing.
std::vector<std::uint32_t> enlisted_ranks(Store& store, const Muster& launch);

/// Adds the nodes of ranks that have enlisted since, with a request for each.
void read_members(Store& store, const Muster& launch, std::map<std::uint32_t, std::string>& nodes);

/// Removes this launch and all before it. Safe beside others who do the same, or still write.
void clear_away(Store& store, const Muster& launch);

/// Where the result of a task lies, for those who work together in a folder.
std::string result_key(std::string_view folder, std::string_view task);

/// Creates the object unless it exists, and returns what it then holds, if it is still there.
std::optional<std::string> elect(Store& store, const std::string& key, std::string_view content);

/// The content of an object that elect() made.
std::optional<std::string> read_elected(Store& store, const std::string& key);

/// Runs a removal that another worker may be doing, or undoing, at the same time.
void despite_others(const std::function<void()>& removal);

/// Likewise, for what only frees space, and so must not turn a success into a failure.
void try_to(const Context& context, std::string_view what, const std::function<void()>& removal);

}  // namespace railyard
