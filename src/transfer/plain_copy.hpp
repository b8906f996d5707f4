#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "transfer/replacement.hpp"
#include "transfer/transfer.hpp"

namespace railyard {

/// What the destination was like before a copy.
struct Survey {
  bool has_files = false;
  bool has_leftovers = false;
  bool resumed = false;
  Attributes root;        ///< Those that the root is to get, if any.
  Inspection inspection;  ///< For a replacement.

  static void fields(auto& self, auto& codec) {
    codec(self.has_files, self.has_leftovers, self.resumed, self.root, self.inspection);
  }
};

/// Names in a destination's root, of a copy's bookkeeping, a lock and a crew's meeting place.
std::string home_of_copy(std::string_view origin);
std::string lock_of_copy(std::string_view origin);
std::string crew_home_for(std::string_view what);

/// Whether a path is, or lies in, one of those, a staged tree or a writer's temporary file.
bool is_bookkeeping(std::string_view path);

/// One worker's part in carrying out a plan as plain files. The steps are for one worker of a
/// team, but for send() and discard().
class PlainCopy final : public Ledger {
 public:
  /// With a request, the copy is a Replacement.
  PlainCopy(const Plan& plan, Sources sources, std::string_view origin, Store& destination,
            Context& context, std::optional<ReplacementRequest> request = std::nullopt);

  Survey survey;
  Entry last_file;

  [[nodiscard]] FileSpec place(const Segment& segment) const override;
  Transfer transfer(const Team* team = nullptr);

  /// All the steps but settle_root(), starting over if need be.
  void run_alone();

  /// Fills the survey, and readies the destination. `afresh` gives up all earlier work.
  void look_around(bool afresh);
  void send(const Team* team);
  /// `sweep` removes the temporary files that killed writers have left.
  void finish(bool sweep);
  /// Last of all, as the bookkeeping lies in the root.
  void settle_root();

  /// For when the crew's records have gone. Throws unless the copy has evidently succeeded.
  void require_signs_of_success(bool delivered);
  void remove_bookkeeping();
  /// Gives up unfinished work: everyone's, or after success what this worker wrote too late.
  void discard(bool everyones);
  void give_up(const Error& error);

 private:
  void name_after(std::string_view origin);
  [[nodiscard]] std::string work_folder() const;
  [[nodiscard]] FileSpec spec_for(Entry entry) const;
  bool is_in_place(const FileSpec& file);
  void list_root();
  void put_folders(bool read_only_ones);
  bool clear_out_forerunners();
  void clear_away_dead_crews();
  void start_over(bool apart);

  const Plan& plan_;
  Sources sources_;
  Store& destination_;
  Context& context_;
  std::optional<ReplacementRequest> request_;
  std::optional<Replacement> replacement_;
  std::string mark_;
  std::string home_;
  std::vector<std::string> crew_homes_;
  mutable std::mutex mutex_;
  mutable Entry file_in_hand_;
};

}  // namespace railyard
