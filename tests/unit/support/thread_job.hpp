#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "railyard/checkpoint.hpp"
#include "support/home_folder.hpp"

namespace railyard {

/// A rank's files, by their paths below the prefix.
using Files = std::map<std::string, std::string>;

/// Jobs whose ranks are threads, on nodes that are folders.
class Cluster {
 public:
  struct Rank {
    std::uint32_t number;
    Checkpointer& job;
    const Cluster& cluster;

    bool write(const std::string& name, const Files& files,
               Purpose purpose = Purpose::checkpoint) const;
    /// Restarts from the offered checkpoint. Returns its files at the paths of `wanted`, and its
    /// name under "".
    [[nodiscard]] Files read(const Files& wanted) const;
  };
  using Program = std::function<void(const Rank&)>;

  explicit Cluster(Redundancy redundancy = Redundancy::xor_parity);

  /// Runs a job with one rank for each letter of `nodes`, which names the rank's node. A job that
  /// does not call finish() ends as if it were killed.
  void run(const std::string& nodes, const Program& program);
  /// Runs one scavenger on each node.
  std::vector<Scavenging> scavenge(const std::string& nodes, const ScavengeOptions& how = {});

  [[nodiscard]] std::string cache_of(char node) const;
  [[nodiscard]] std::string prefix() const { return home_.path("prefix"); }
  void wipe(const std::string& nodes) const;
  /// The paths of the files with this name, in a node's cache or in the container.
  [[nodiscard]] static std::vector<std::string> find(const std::string& folder,
                                                     const std::string& name);
  [[nodiscard]] std::vector<std::string> versions() const;
  [[nodiscard]] Files restored(const std::string& name = "") const;
  [[nodiscard]] std::string notices() const;

  CheckpointOptions options;
  bool start_afresh = false;
  bool allows_threads = false;
  std::map<char, char> shares_cache_of;
  std::string wait = "20";  ///< For scavengers. Tests that lose a node shorten it.

 private:
  [[nodiscard]] Client::NoticeHandler listener();

  HomeFolder home_;
  mutable std::mutex mutex_;
  std::string notices_;
};

/// Runs a body on so many threads, as the ranks of one group.
void on_ranks(std::uint32_t count, const std::function<void(std::shared_ptr<Group>)>& body,
              bool allows_threads = false);

std::string read_file(const std::string& path);
void flip_a_byte(const std::string& path);

/// A rank's test files: of uneven sizes, with an empty file, and none at all for rank 4.
Files files_of(std::uint32_t rank, std::uint64_t seed = 0);
Files all_files(std::uint32_t ranks, std::uint64_t seed = 0);

}  // namespace railyard
