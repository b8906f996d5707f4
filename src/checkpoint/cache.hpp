#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/context.hpp"
#include "checkpoint/dataset.hpp"

namespace railyard::checkpoint {

/// The folder of one attempt at a dataset, in one cache.
class Shelf {
 public:
  static constexpr const char* files = "files/";

  /// The context must outlive it.
  Shelf(std::string folder, const Context& context);

  [[nodiscard]] const std::string& folder() const { return folder_; }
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

 private:
  void require_own() const;

  std::string base_;
  std::string home_;
  std::string folder_;
};

}  // namespace railyard::checkpoint
