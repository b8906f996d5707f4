#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/codec.hpp"
#include "cluster/heartbeat.hpp"

namespace railyard {

/// A subfolder, or none, for the key of the worker, batch or part with this number. Thousands of
/// workers that all wrote into one folder would queue for its lock in a parallel file system.
std::string subfolder_for(std::uint64_t number);

/// One process of a crew.
struct WorkerSetup {
  std::uint32_t rank = 0;
  std::uint32_t size = 1;
  std::string node;
  /// How long to wait for a node whose files no other node has.
  Duration wait = 30s;
  /// The launch's records are on this node's own disk, which other nodes probably cannot see.
  bool rendezvous_on_local_disk = false;
  /// The site's launcher says that the job has other nodes.
  bool has_other_nodes = false;
};

/// Identifies a launch, which is one start of a crew. All that belongs to the launch rather than to
/// the transfer (members, claims, the plan, errors) is in its own folder, so that none of it can
/// affect the next launch.
struct Rendezvous {
  std::string home;  ///< The folder of one command's launches, numbered from 1.
  std::uint64_t number = 0;
  std::string id;
  std::string command_signature;  ///< Describes the creator's command.
  std::uint32_t creator = 0;
  std::string atomicity_proof;  ///< The creator's, if the store has an AtomicityTest.

  [[nodiscard]] std::string folder() const;
  [[nodiscard]] std::string heartbeat_key() const { return folder() + "pulse"; }
  /// The key of one of the two decisions that end a launch (see JobState). They are removed after
  /// the launch's folder and record.
  [[nodiscard]] std::string decision_key(std::string_view name) const;
  [[nodiscard]] std::string result_key(std::string_view task) const;

  static void fields(auto& self, auto& codec) {
    codec(self.id, self.command_signature, self.creator, format1::end, self.atomicity_proof);
  }
};

/// Joins the launch that this worker belongs to, or creates it. No job id is needed: a launch is
/// the worker's own if its rank is free there, and the launch was created or sent a heartbeat after
/// this call began. If the launch has another `command_signature`, it is returned but not joined.
/// A worker that finds a launch takes its creator's proof for the store's AtomicityTest.
Rendezvous join_launch(Store& store, const std::string& home, const std::string& command_signature,
                       const WorkerSetup& worker, const Context& context);

std::optional<Rendezvous> newest_launch(
    Store& store, const std::string& home,
    const std::function<bool(const Rendezvous&)>& is_wanted = {});

/// Whether the launch's heartbeat changes. Blocks for up to heartbeat_timeout.
bool has_heartbeat(Store& store, const Rendezvous& launch, const Context& context);

/// False once the launch's record has been removed.
bool launch_exists(Store& store, const Rendezvous& launch);

/// The ranks that have joined the launch. Costs a listing for each subfolder.
std::vector<std::uint32_t> joined_ranks(Store& store, const Rendezvous& launch);

/// Adds to `nodes` the node name of each joined rank that it lacks. Costs a request for each.
void read_members(Store& store, const Rendezvous& launch,
                  std::map<std::uint32_t, std::string>& nodes);

/// Removes this launch and all earlier ones. Safe while other workers do the same, or still write.
/// `clean_up` runs beside the first steps, and has ended before the launch's record is removed.
void remove_launch(
    Store& store, const Rendezvous& launch, const std::function<void()>& clean_up = [] {});

/// The key of a task's result, for workers that coordinate through `folder`.
std::string result_key(std::string_view folder, std::string_view task);

/// Stores `content` in a frame unless the key exists. Returns the content that won, or nothing if
/// the object has been removed meanwhile.
std::optional<std::string> put_if_absent(Store& store, const std::string& key,
                                         std::string_view content);

/// The content of an object that holds one frame, or nothing if the object is absent. Throws
/// ErrorKind::damaged if the frame is corrupt.
std::optional<std::string> read_framed(Store& store, const std::string& key);

/// Runs a removal, and ignores the errors (conflict, not_found) that come from another worker
/// removing or writing the same keys at the same time.
void ignore_races(const std::function<void()>& removal);

/// Like ignore_races(), for a removal that only frees space and so must not turn a success into a
/// failure. Any other Error becomes a notice, or is dropped if it is a cancellation.
void best_effort(const Context& context, std::string_view what,
                 const std::function<void()>& removal);

}  // namespace railyard
