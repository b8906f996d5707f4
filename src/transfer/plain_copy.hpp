#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "transfer/archive_writer.hpp"
#include "transfer/replacement.hpp"
#include "transfer/transfer.hpp"

namespace railyard {

/// What the destination was like before a copy.
struct DestinationState {
  bool has_files = false;
  bool has_leftovers = false;
  bool resumed = false;
  Attributes root;        ///< The attributes that the root is to get, if any.
  Inspection inspection;  ///< For a replacement.
  std::vector<ExtendedAttribute> root_extended_attributes;
  std::vector<std::string> blocked_folders;  ///< Whose names are taken, in byte order.

  static void fields(auto& self, auto& codec) {
    codec(self.has_files, self.has_leftovers, self.resumed, self.root, self.inspection,
          self.root_extended_attributes, self.blocked_folders);
  }
};

/// Names in a destination's root: of a copy's bookkeeping, of its lock, and of a crew's launches.
std::string home_of_copy(std::string_view origin);
std::string lock_of_copy(std::string_view origin);
std::string crew_home_for(std::string_view what);

/// Whether a path is, or is inside, a copy's bookkeeping or lock, a crew's launches, a staged tree
/// or a writer's temporary file.
bool is_bookkeeping(std::string_view path);

/// Takes the files that a copy has given up, once all others are in place and before the folders
/// get their modes and times. Returns whether the copy has had no failure of any kind. It is called
/// again if the copy starts over.
using OnSent = std::function<bool(const Failures&)>;

/// One worker's part in carrying out a plan as plain files. In a team, every worker calls send()
/// and discard(), and only one needs to call the other steps.
class PlainCopy final : public Sink {
 public:
  /// With a request, the copy is a Replacement.
  PlainCopy(const Plan& plan, Sources sources, std::string_view origin, Store& destination,
            Context& context, std::optional<ReplacementRequest> request = std::nullopt);

  DestinationState destination_state;
  Entry last_file;
  OnSent on_sent;  ///< If empty, a file that cannot be read or written fails the copy.

  [[nodiscard]] FileSpec file_spec_for(const Segment& segment) const override;
  [[nodiscard]] std::string key_of_match(const Segment& segment) const override {
    return segment.entry.path;
  }
  [[nodiscard]] std::optional<FileFailure> obstacle_for(const Segment& segment) const override;
  Transfer transfer(const Team* team = nullptr);

  /// Runs all steps except set_root_attributes(), and starts over if transfer state is lost.
  void run_alone();

  /// Fills `destination_state`, and prepares the destination. `afresh` discards all earlier work.
  void prepare_destination(bool afresh);
  void send(const Team* team);
  /// Makes hard links, renames staged files into place, and sets the folders' attributes. With
  /// `remove_temp_files`, also removes the temporary files that killed writers have left.
  void finish(bool remove_temp_files);
  /// Must come last, since removing the bookkeeping changes the root.
  void set_root_attributes();

  /// Call if the crew's records have been removed. Throws ErrorKind::outcome_unknown unless the
  /// destination shows that the copy succeeded. `delivered` means that send() has returned.
  void require_signs_of_success(bool delivered);
  /// Call only after a whole success, since workers of earlier launches take it for one.
  void remove_bookkeeping();
  /// Discards unfinished work: every worker's or, after success, what this worker wrote too late.
  void discard(bool everyones);
  void give_up(const Error& error);

 private:
  void set_origin(std::string_view origin);
  [[nodiscard]] std::string work_folder() const;
  [[nodiscard]] FileSpec spec_for(Entry entry) const;
  bool is_in_place(const FileSpec& file);
  void list_root();
  bool drops_bookkeeping_after(const Error& error);
  void unless_denied(const std::function<void()>& step);
  void choose_root_attributes(const Entry& root, const std::optional<ObjectInfo>& present);
  void find_blocked_folders();
  void begin_replacement(bool resumed);
  void put_folders(bool read_only_ones);
  bool discard_stale_attempts();
  void remove_dead_launches();
  void start_over(bool apart);

  const Plan& plan_;
  Sources sources_;
  Store& destination_;
  Context& context_;
  std::optional<ReplacementRequest> request_;
  std::optional<Replacement> replacement_;
  std::string transfer_id_;
  std::string home_;
  std::vector<std::string> crew_homes_;
  bool had_home_ = false;
  bool has_failed_ = false;  ///< As `on_sent` has said.
  bool is_alone_ = false;
  bool keeps_bookkeeping_ = true;
  bool is_shared_ = false;
  Failures failures_;
  ArchiveWriter archive_{sources_, destination_, failures_, context_};
  std::optional<std::string> shared_id_;  ///< What `transfer_id_` was, if start_over() changed it.
  mutable std::mutex mutex_;
  mutable Entry current_file_;
};

}  // namespace railyard
