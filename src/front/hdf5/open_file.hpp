#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace railyard::hdf5 {

/// The bytes of one file. Failures are thrown. HDF5 makes one call at a time.
class OpenFile {
 public:
  virtual ~OpenFile() = default;

  [[nodiscard]] virtual std::uint64_t size() const = 0;
  /// Fills the buffer unless the file ends first, and returns the count.
  virtual std::size_t read(std::uint64_t offset, std::span<char> buffer) = 0;
  virtual void write(std::uint64_t offset, std::string_view bytes) = 0;
  virtual void resize(std::uint64_t bytes) = 0;
  /// Nothing else does: what has not been committed when the file goes is dropped.
  virtual void commit() = 0;
};

/// `container` may be empty, and `flags` are open(2)'s. A file that is open already is given again,
/// whatever the flags: that is how HDF5 finds out, and then refuses what it must.
std::shared_ptr<OpenFile> open_file(const std::string& container, const char* name, int flags);

void delete_file(const std::string& container, const char* name);

}  // namespace railyard::hdf5
