#pragma once

#include <deque>

#include "checkpoint/container_handle.hpp"
#include "checkpoint/container_history.hpp"
#include "railyard/checkpoint.hpp"

namespace railyard::checkpoint {

/// The attribute in which each dataset records its run's CheckpointOptions::current.
inline constexpr const char* current_attribute = "restarted_from";

/// A checkpoint that a job may restart from.
struct Candidate {
  enum class Kind : std::uint8_t { none, cached, stored, plain };

  Kind kind = Kind::none;
  std::string name;
  std::string origin;
  std::uint64_t sequence = 0;
  Dataset dataset;
  /// Also set for a cached checkpoint that has been flushed.
  VersionRecord version;

  static Candidate of(const VersionRecord& version);
  [[nodiscard]] bool is_in_container() const { return version.is_committed(); }
  static void fields(auto& self, auto& codec) {
    codec(self.kind, self.name, self.origin, self.sequence, self.dataset, self.version);
  }
};

/// The restart policy: the order in which checkpoints are offered, and whether a job that has run
/// out of them may start from nothing. No call is collective. Only the job's leader fills its list.
class RestartCandidates {
 public:
  RestartCandidates(const CheckpointOptions& options, ContainerHandle& handle)
      : options_(options), handle_(handle) {}

  /// `cached` is oldest first. `unusable` says why other checkpoints in the caches are, if any are.
  void fill(const ContainerHistory& history, const std::vector<Dataset>& cached,
            std::string_view unusable);

  /// The best candidate that is left, or one of Kind::none if the job may start from nothing.
  /// Throws if neither is known.
  Candidate next();
  /// Throws unless a job whose restart has failed, for this reason, may start from nothing.
  void permit_start_after(const std::string& reason);
  /// The cached checkpoints with bytes that are newer than any stored one, newest first. After
  /// close(), those that were left then.
  [[nodiscard]] std::vector<Dataset> only_copies() const;
  [[nodiscard]] std::optional<Candidate> find(const std::string& name) const;
  [[nodiscard]] bool has_fatal_error() const { return fatal_error_.has_value(); }

  /// Makes this checkpoint, or these files in the prefix, the next candidate.
  void choose(const std::string& name);
  /// Obeys CheckpointOptions::current, unless an earlier run has.
  void apply_current_option();

  void drop_damaged();
  void drop_rejected(const std::string& origin, const std::string& name);
  void drop_removed(const std::string& name);
  /// Drops the unflushed checkpoints that follow a lost output, so that this run writes the output
  /// again. Drops none if no candidate would be left.
  void drop_after(const Dataset& output);
  /// From now on, next() and choose() throw this.
  void set_fatal_error(const Error& error) { fatal_error_ = error; }
  /// From now on, next() gives nothing. Returns whether the job may have had checkpoints.
  bool close();

 private:
  [[nodiscard]] std::string why_unusable(const ContainerHistory& history) const;
  void permit_fresh_start();

  const CheckpointOptions& options_;
  ContainerHandle& handle_;
  /// Newest first.
  std::deque<Candidate> candidates_;
  std::vector<Dataset> only_copies_at_close_;
  std::vector<VersionRecord> versions_;
  /// Set if no restart may be offered.
  std::optional<Error> fatal_error_;
  /// Set if an outage may hide checkpoints, so that running out of candidates is no first run.
  std::optional<Error> outage_;
  /// Why the job's earlier checkpoints are unusable, for a message. Empty if it never had any.
  std::string unusable_;
  /// Why a start from nothing may not be what the user expects, though it is allowed.
  std::string doubt_;
};

}  // namespace railyard::checkpoint
