#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>

#include "front/hdf5/open_file.hpp"
#include "front/places/place.hpp"

namespace railyard::hdf5 {

/// A file in a container. Each has a connection of its own, so that a commit publishes no other
/// file, and so that a reader stays with the commit that it opened.
class StoredFile final : public OpenFile {
 public:
  StoredFile(places::Place place, int flags);

  [[nodiscard]] std::uint64_t size() const override { return size_; }
  std::size_t read(std::uint64_t offset, std::span<char> buffer) override;
  void write(std::uint64_t offset, std::string_view bytes) override;
  void resize(std::uint64_t bytes) override;
  void commit() override;

 private:
  /// The file's id and internal::revision(). A modification time would not do: it can be set back.
  using Identity = std::pair<std::uint64_t, std::uint64_t>;

  static Identity identity_of(const File& file);
  File open(int flags);
  void require_unchanged(const Identity& now) const;
  void require_own_process() const;
  /// Runs `step`. If it throws, all later commits are refused, because HDF5 carries on after a
  /// failure with structures that may be half-changed.
  void poison_on_failure(const std::function<void()>& step);
  [[noreturn]] void refuse(int code, std::string_view cause, std::string_view advice) const;

  places::Place place_;
  pid_t process_;
  FileSystem files_;
  /// The committed file's identity. Empty if this file is to replace it, or if a commit has failed.
  std::optional<Identity> known_;
  bool is_dirty_ = false;
  File file_;
  std::uint64_t size_;
  bool is_poisoned_ = false;
};

}  // namespace railyard::hdf5
