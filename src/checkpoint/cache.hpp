#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "checkpoint/dataset.hpp"
#include "io/context.hpp"

namespace railyard::checkpoint {

/// Shows other jobs and scavengers that a live job uses a shelf. Any number may hold it at once.
/// On a file system with no locks it shows nothing.
class ShelfLock {
 public:
  static constexpr const char* key = "lock";

  /// Makes the folder if need be.
  explicit ShelfLock(const std::string& folder);
  ShelfLock(const ShelfLock&) = delete;
  ~ShelfLock();

  static bool is_held(const std::string& folder);

 private:
  Descriptor file_;
};

/// The folder of one attempt at a dataset, in one cache.
class Shelf {
 public:
  static constexpr const char* files = "files/";
  static constexpr const char* writing_key = "writing";

  /// The context must outlive it.
  Shelf(std::string folder, const Context& context);

  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] std::string files_folder() const { return folder_ + '/' + files; }
  [[nodiscard]] Store& store() const { return *store_; }
  static std::string parity_key(Rank rank, std::uint32_t set);

  /// Around the application's writing. The second throws if the shelf has been removed meanwhile,
  /// though the application may have made its folders again.
  void begin_writing() const;
  void end_writing() const;

  void put(const Manifest& manifest) const;
  /// The ranks that have left a manifest here, in order.
  [[nodiscard]] std::vector<Rank> ranks() const;
  /// Nothing if it is absent, damaged or another attempt's.
  [[nodiscard]] std::optional<Manifest> manifest(const Dataset& dataset, Rank rank) const;
  /// These throw ErrorKind::damaged, naming the file.
  void check(const Share& share) const;
  void check(const Piece& parity) const;

  /// Once all ranks agree that the dataset is complete.
  void mark_complete(const Dataset& dataset) const;
  /// Nothing unless it has been marked.
  [[nodiscard]] std::optional<Dataset> dataset() const;

  /// Notes that the container has the dataset, for a scavenger that is given another container.
  void note_saved() const;
  [[nodiscard]] bool is_noted_saved() const;

  /// Makes it no dataset any more, at once. remove() frees its space.
  void condemn() const;
  void remove() const;
  /// Like remove(), but leaves the parity files for take_parity_files().
  void strip() const;
  /// Takes a stripped shelf's, to write over: that costs half as much as new pages in tmpfs.
  void take_parity_files(const Shelf& stripped) const;

 private:
  std::string folder_;
  const Context& context_;
  std::shared_ptr<Store> store_;
};

/// What one user keeps below a cache base for one container.
class Cache {
 public:
  struct Found {
    std::string folder;
    std::uint64_t number = 0;
    std::optional<Dataset> dataset;
  };

  Cache(const std::string& base, std::string_view container);

  /// Makes it, private to the user, and returns the id that all who share it read.
  [[nodiscard]] std::string prepare(const Context& context) const;
  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] std::string folder_of(const Dataset& dataset) const;
  /// Every shelf, complete or not.
  [[nodiscard]] std::vector<Found> survey(const Context& context) const;
  /// A dataset that this user has here for another container, which is not known to have it.
  [[nodiscard]] std::optional<Found> find_unsaved_for_others(const Context& context) const;
  /// Another user's cache below the base: one that is seen to have datasets for this container, or
  /// any if this user has none at all.
  [[nodiscard]] std::optional<std::string> find_other_users() const;

 private:
  void require_own() const;

  std::string base_;
  std::string home_;
  std::string folder_;
};

}  // namespace railyard::checkpoint
