#pragma once

#include "container/format/index.hpp"
#include "container/gc/plain_files.hpp"
#include "container/ops/compare.hpp"
#include "container/ops/save.hpp"
#include "transfer/plan.hpp"

namespace railyard {

/// Turns a save's source into a plan, a reservation and a transfer, for one worker or for a crew.
class SavePlanner {
 public:
  SavePlanner(const SaveSource& source, Store& store, const SaveRequest& request, Context& context);

  Container& container() { return container_; }
  [[nodiscard]] const SaveRequest& request() const { return request_; }
  [[nodiscard]] bool is_resumable() const { return source_.is_resumable; }
  [[nodiscard]] bool is_remote() const {
    return any_remote(sources_) || store_.is_remote() || any_remote(store_.with_targets());
  }
  /// For a replica, the id of its original.
  [[nodiscard]] std::string source_location() const {
    return source_.model.original ? source_.model.original->id : sources_.front()->url("");
  }

  void walk(Plan& plan);

  /// Begins or resumes the transfer. Creates the container if need be, and frees the unfinished
  /// transfers of earlier states of the source. `wanted` gives the origin, the plan's digest, the
  /// node and the totals. If a version has the same source and plan, its bytes are compared with
  /// the source's, and if they are equal it is returned as `committed`. `force_new` skips that
  /// check.
  Container::BeginResult reserve(const PendingVersion& wanted, const Plan& plan, bool force_new);

  /// reserve() in three steps, for when no one worker sees all the files:
  /// reserve_unless_committed(), and if that returns `committed`, compare() and reserve_after().
  /// The first step's `committed` only shows that names, sizes and times are as in that version.
  Container::BeginResult reserve_unless_committed(const PendingVersion& wanted) {
    return reserve_as(wanted, false, "");
  }
  [[nodiscard]] Comparison compare(
      const Plan& plan, const VersionRecord& version,
      const std::function<bool(const std::string&)>& is_wanted = {}) const;
  Container::BeginResult reserve_after(Comparison comparison, const PendingVersion& wanted,
                                       const VersionRecord& version);

  /// The sink for the files of one node of a node-local save or, without `node`, for all files.
  [[nodiscard]] VersionSink make_sink(const PendingVersion& transfer,
                                      std::optional<std::uint32_t> node = std::nullopt) const;
  [[nodiscard]] Transfer transfer(const Plan& plan, VersionSink& sink,
                                  const Container::BeginResult& begun,
                                  const Team* team = nullptr) const;

  /// The version to commit, given the summary of the whole plan.
  VersionRecord finish(const PendingVersion& transfer, VersionSink& sink,
                       const std::string& summary) const;

  /// Durably lists the plan's files. Call it before the first of them is written.
  void write_intent_list(const Plan& plan, const PendingVersion& transfer,
                         std::optional<std::uint32_t> node = std::nullopt);

  /// Removes killed writers' temporary files. Call it only when no writer is needed any more.
  void remove_temp_files(const Plan& plan, const PendingVersion& transfer);

 private:
  Container::BeginResult reserve_as(PendingVersion wanted, bool force_new,
                                    const std::string& repair_of);

  SaveSource source_;
  Sources sources_;
  Store& store_;
  const SaveRequest& request_;
  Context& context_;
  Container container_;
  std::unique_ptr<Runtime::Task> preparation_;
};

/// Removes the temporary files that killed writers left in a version's folders.
void remove_temp_files_of(Store& store, const VersionRecord& version);

}  // namespace railyard
