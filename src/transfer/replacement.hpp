// A restore must not leave a mix of two versions that passes for one:
//
//   1. Inspect the folder, and refuse what could not succeed. Nothing has changed so far.
//   2. Send all files to a StagedTree.
//   3. Write the marker, durably.
//   4. Remove the stale files, and rename the new ones, durably.
//   5. Remove the marker.
//
// An in-place restore writes the marker and removes the stale files first, and gives each file its
// name as it arrives. It is used if the user asks, in S3, and where a marker shows a mix already.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "transfer/staged_tree.hpp"

namespace railyard {

/// The prefix of a marker's name.
inline constexpr std::string_view incomplete_marker = "RAILYARD-RESTORE-INCOMPLETE";

/// Throws ErrorKind::conflict if this file of a source is such a marker.
void refuse_incomplete_marker(const Store& source, std::string_view key);

/// The prefix of a StagedTree's name.
inline constexpr std::string_view staged_prefix = ".railyard-staged-";

/// The tag that a restore puts on each file and folder. It depends on the path, so that a file
/// which the user has renamed or copied counts as the user's.
std::string provenance_of(std::string_view container_id, std::string_view path);

/// A file or folder of the destination, as it was when it was inspected.
struct Inspected {
  std::string key;
  std::uint64_t size = 0;
  Attributes attributes;

  static void fields(auto& self, auto& codec) { codec(self.key, self.size, self.attributes); }
};

struct ReplacementRequest {
  std::string container;  ///< The container's location.
  std::string version;
  std::string container_id;
  /// Identifies the selected files. Empty for a whole version, whose restore also removes the
  /// markers that partial restores have left.
  std::string selection;
  bool in_place = false;
  StaleFiles stale_files = StaleFiles::refuse;
  /// Returns what is to be removed, each folder after its contents. Throws to refuse the restore.
  std::function<std::vector<Inspected>()> find_stale;
  /// Throws unless these can be read. Called before old files are removed to make room.
  std::function<void(const std::vector<Extent>&)> require_readable;
};

/// What step 1 has found. In a team, one worker inspects and shares the result.
struct Inspection {
  bool staged = false;
  bool replaces_files = false;
  std::vector<std::string> existing_folders;  ///< The plan's folders that exist, in byte order.
  std::vector<Inspected> read_only_folders;   ///< The existing folders that are read-only.
  std::vector<Inspected> stale;
  std::vector<std::string> markers;  ///< To remove in step 5.

  static void fields(auto& self, auto& codec) {
    codec(self.staged, self.replaces_files, self.existing_folders, self.read_only_folders,
          self.stale, self.markers);
  }
};

/// One worker's part in the steps at the top of this file. key_of() is thread-safe.
class Replacement {
 public:
  /// The referenced arguments must outlive this object. `name` is a hexadecimal digest of the
  /// copy's origin.
  Replacement(const Plan& plan, const ReplacementRequest& request, Inspection& inspection,
              Store& destination, std::string name);

  void inspect();
  /// Removes what earlier plans from the same origin have staged, and prepares the folder for
  /// writes. If room is short, it asks `is_there` for each file whether that need not be written.
  void begin(bool resumed, const std::function<bool(std::size_t batch, const Segment&)>& is_there);
  /// Where an entry of the plan is to be written.
  [[nodiscard]] std::string key_of(const std::string& path) const;
  /// Steps 3 and 4. `spec_for` gives the attributes for a file that was staged as a link.
  void rename_all(const std::function<FileSpec(const Entry&)>& spec_for);
  void remove_markers();

  /// Whether steps are left to do, by any worker.
  [[nodiscard]] bool is_unfinished() const;
  /// Removes all staged files or, without `all`, only the hidden folders that this worker wrote in.
  void discard(bool all);
  /// Call after a failure. Gives the folders that begin() made writable their old modes back.
  void restore_read_only_folders();
  /// Runs `writes`, and adds advice on --in-place to an ErrorKind::no_space where that would help.
  /// A quota cannot be checked beforehand: it shows only when a write exceeds it.
  void while_staging(const std::function<void()>& writes) const;

 private:
  void list_leftovers();
  void for_each_present(const std::function<void(const Entry&, const ObjectInfo&)>& visit);
  void refuse_obstacle(const Entry& entry, const ObjectInfo& present) const;
  [[nodiscard]] std::optional<std::string> lack_of_room(const std::set<std::string>& kept) const;
  void finish_linked_files(const std::function<FileSpec(const Entry&)>& spec_for);
  void require_room_in_place(const std::set<std::string>& kept);
  void advise_in_place(std::string_view cause) const;
  void make_folders_writable(const std::vector<std::string>& folders);
  void write_marker();
  void remove_stale();

  const Plan& plan_;
  const ReplacementRequest& request_;
  Inspection& found_;
  Store& destination_;
  std::string name_;
  std::string tree_prefix_;
  std::string tree_name_;
  std::string marker_prefix_;
  std::string marker_;
  StagedTree tree_;
  std::set<std::string> old_trees_;
  std::set<std::string> stale_keys_;
  mutable std::mutex mutex_;
  mutable std::set<std::string> written_in_;
};

}  // namespace railyard
