#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace railyard::hdf5 {

/// The bytes of one file. Methods throw on failure. Not thread-safe: HDF5 makes one call at a time.
class OpenFile {
 public:
  virtual ~OpenFile() = default;

  [[nodiscard]] virtual std::uint64_t size() const = 0;
  /// Fills the buffer unless the file ends first, and returns the count.
  virtual std::size_t read(std::uint64_t offset, std::span<char> buffer) = 0;
  virtual void write(std::uint64_t offset, std::string_view bytes) = 0;
  virtual void resize(std::uint64_t bytes) = 0;
  /// The only call that commits. Changes that are uncommitted at destruction are dropped.
  virtual void commit() = 0;
};

/// `container` may be empty, and `flags` are those of open(2). If the file is already open, returns
/// the same object whatever the flags. HDF5 detects a second open by that, and rejects conflicts.
std::shared_ptr<OpenFile> open_file(const std::string& container, const char* name, int flags);

void delete_file(const std::string& container, const char* name);

}  // namespace railyard::hdf5
