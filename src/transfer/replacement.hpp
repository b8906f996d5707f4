// A restore must not leave a mix of two versions that passes for one:
//
//   1. Inspect the folder, and refuse what could not succeed. Nothing has changed so far.
//   2. Send all files to a StagedTree.
//   3. Write the marker, durably.
//   4. Remove the stale files, and rename the new ones, durably.
//   5. Remove the marker.
//
// In place, the marker and the removal come first, and each file gets its name when it arrives.
// That is the way if the user asks for it, in S3, and where a marker shows a mix already.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "transfer/staged_tree.hpp"

namespace railyard {

/// Starts the name of a marker.
inline constexpr std::string_view incomplete_marker = "RAILYARD-RESTORE-INCOMPLETE";

/// Starts the name of a StagedTree.
inline constexpr std::string_view staged_prefix = ".railyard-staged-";

/// What a restore notes on a file or a folder. It has the path, so that what a user has renamed or
/// copied is theirs.
std::string provenance_of(std::string_view container_id, std::string_view path);

/// A file or folder of the destination, as it was when it was inspected.
struct Inspected {
  std::string key;
  std::uint64_t size = 0;
  Attributes attributes;

  static void fields(auto& self, auto& codec) { codec(self.key, self.size, self.attributes); }
};

struct ReplacementRequest {
  std::string container;  ///< Its location.
  std::string version;
  std::string container_id;
  /// Empty for a whole version, whose restore also settles the markers that parts have left.
  std::string selection;
  bool in_place = false;
  StaleFiles stale_files = StaleFiles::refuse;
  /// What is to be removed, each folder after all that is in it. Throws to refuse the restore.
  std::function<std::vector<Inspected>()> find_stale;
};

/// What step 1 has found. One worker of a team looks, for all.
struct Inspection {
  bool staged = false;
  bool replaces_files = false;
  std::vector<std::string> existing_folders;  ///< Of the plan's, in byte order.
  std::vector<Inspected> read_only_folders;   ///< Of those.
  std::vector<Inspected> stale;
  std::vector<std::string> markers;  ///< To remove in step 5.

  static void fields(auto& self, auto& codec) {
    codec(self.staged, self.replaces_files, self.existing_folders, self.read_only_folders,
          self.stale, self.markers);
  }
};

/// One worker's part in these steps. key_of() is thread-safe.
class Replacement {
 public:
  /// All that it is given must outlive it. `name` stands for the copy's origin, and is hexadecimal.
  Replacement(const Plan& plan, const ReplacementRequest& request, Inspection& inspection,
              Store& destination, std::string name);

  void inspect();
  /// Removes what other states of this copy have staged, and readies the folder for the writes.
  void begin(bool resumed);
  /// Where an entry of the plan is to be written.
  [[nodiscard]] std::string key_of(const std::string& path) const;
  /// Steps 3 and 4.
  void rename_all();
  void remove_markers();

  /// Whether steps are left to do, by any worker.
  [[nodiscard]] bool is_unfinished() const;
  /// Removes all that is staged, or only what this worker may have.
  void discard(bool all);
  /// After a failure.
  void close_read_only_folders();
  /// Runs writes. A quota shows only when it is met, and the error then says if --in-place helps.
  void while_staging(const std::function<void()>& writes) const;

 private:
  void list_leftovers();
  void for_each_present(const std::function<void(const Entry&, const ObjectInfo&)>& visit);
  void refuse_obstacle(const Entry& entry, const ObjectInfo& present) const;
  [[nodiscard]] std::optional<std::string> lack_of_room() const;
  void advise_in_place(std::string_view cause) const;
  void open_folders(const std::vector<std::string>& folders);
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
