#pragma once

#include <deque>
#include <map>
#include <set>

#include "checkpoint/cache_manager.hpp"
#include "checkpoint/restart_files.hpp"

namespace railyard::checkpoint {

/// What a job starts with.
struct Setting {
  Peers& peers;
  const CheckpointOptions& options;
  const std::vector<Level>& levels;
  Visit& visit;
  CacheSpace& space;
  Holdings& holdings;
};

/// The highest numbers that earlier runs have used.
struct Counts {
  std::uint64_t sequence = 0;
  std::uint64_t dataset = 0;
  std::uint64_t checkpoint = 0;
  bool anchored = false;  ///< The sequence is known to be the log's.

  static void fields(auto& self, auto& codec) {
    codec(self.sequence, self.dataset, self.checkpoint, self.anchored);
  }
};

/// What earlier runs have left in the caches and the container, and the choice among it. Calls are
/// collective. Choosing changes nothing that another run could restart from.
class Restart {
 public:
  struct Offer {
    std::string name;
    std::string origin;
    std::uint64_t checkpoint_number = 0;
    std::unique_ptr<RestartFiles> files;
  };

  /// Also takes up the flushes that are still owed.
  Restart(const Setting& setting, Liaison* liaison);

  [[nodiscard]] const Counts& counts() const { return counts_; }
  /// The newest checkpoint that is whole, ready to be read; null on a first run, and once closed.
  Offer* offer();
  void reject();
  /// The offer could not be read, but not for a fault of its own. No older one is offered.
  void give_up(const Error& outage);
  /// Throws if the job has asked for a restart in vain. An application that ignored that failure
  /// would start from nothing, and its checkpoints would push out the real ones.
  void require_no_failure() const;
  void set_current(const std::string& name);
  void forget(const std::string& name);
  /// Nothing more is offered.
  void close();

 private:
  struct Candidate {
    enum class Kind : std::uint8_t { none, cached, stored, plain };

    Kind kind = Kind::none;
    std::string name;
    std::string origin;
    std::uint64_t sequence = 0;
    Dataset dataset;
    VersionRecord version;  ///< Of a cached one too, if it has been flushed.

    static void fields(auto& self, auto& codec) {
      codec(self.kind, self.name, self.origin, self.sequence, self.dataset, self.version);
    }
  };

  std::vector<Dataset> survey_caches();
  std::vector<Dataset> line_up(const std::vector<std::vector<Dataset>>& surveys, Liaison& liaison);
  void take_up_all(const std::vector<Dataset>& owed);
  Candidate next_candidate();
  void permit_fresh_start();
  void take_up(const Dataset& owed);
  void go_back_before(const Dataset& output);
  std::optional<Dataset> bring_back(const Dataset& dataset);
  VersionRecord flush_first(const Dataset& dataset);
  std::unique_ptr<RestartFiles> prepare(const Candidate& candidate);
  void warn(const std::string& message) const;

  Setting setting_;
  Counts counts_;
  std::deque<Candidate> candidates_;  ///< The leader's, newest first.
  std::vector<VersionRecord> versions_;
  // The leader's too.
  std::optional<Error> obstacle_;  ///< To any restart.
  std::optional<Error> outage_;    ///< Why having no candidate left proves nothing.
  std::string unusable_;           ///< What to say of the checkpoints, if there have been any.

  std::optional<Error> failure_;
  std::map<std::string, Dataset> recovered_;
  std::vector<std::pair<std::string, Dataset>> outputs_;  ///< In own caches, by their shelves.
  std::vector<Dataset> lost_outputs_;
  std::set<std::string> saved_;  ///< Another attempt at a lost output may have been whole.
  std::optional<Offer> offer_;
};

}  // namespace railyard::checkpoint
