// Resolves a name to a file in a container or, for reading only, to an ordinary file.

#include "front/hdf5/open_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <map>

#include "front/hdf5/stored_file.hpp"
#include "railyard/text.hpp"

namespace railyard::hdf5 {
namespace {

[[noreturn]] void refuse_ordinary(const std::string& name, int code) {
  const std::string cause = code == EROFS || code == EEXIST
                                ? "it is an ordinary file, which this driver only reads; copy it "
                                  "into the container, or use HDF5's default driver"
                                : std::generic_category().message(code);
  throw FileError(ErrorKind::failed, printable(name) + ": " + cause, code);
}

/// A read-only file outside any container. A plug-in gets all of a program's files, inputs too.
class OrdinaryFile final : public OpenFile {
 public:
  explicit OrdinaryFile(std::string name)
      : name_(std::move(name)),
        size_(std::filesystem::file_size(name_)),
        descriptor_(::open(name_.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) refuse_ordinary(name_, errno);
  }
  OrdinaryFile(const OrdinaryFile&) = delete;
  ~OrdinaryFile() override { ::close(descriptor_); }

  [[nodiscard]] std::uint64_t size() const override { return size_; }

  std::size_t read(std::uint64_t offset, std::span<char> buffer) override {
    std::size_t done = 0;
    while (done < buffer.size()) {
      const ssize_t count = ::pread(descriptor_, buffer.data() + done, buffer.size() - done,
                                    static_cast<off_t>(offset + done));
      if (count == 0) break;
      if (count < 0 && errno != EINTR) refuse_ordinary(name_, errno);
      done += std::max<ssize_t>(count, 0);
    }
    return done;
  }

  void write(std::uint64_t, std::string_view) override { refuse_ordinary(name_, EROFS); }
  void resize(std::uint64_t) override { refuse_ordinary(name_, EROFS); }
  void commit() override { refuse_ordinary(name_, EROFS); }

 private:
  std::string name_;
  std::uint64_t size_;
  int descriptor_;
};

bool is_remote(std::string_view name) { return name.starts_with("s3://"); }

// A local file never stands in for one that a container lacks.
bool is_ordinary(const char* name) {
  std::error_code ignored;
  if (places::location_in(name) || is_remote(name) ||
      !std::filesystem::is_regular_file(name, ignored))
    return false;
  const auto folder = std::filesystem::absolute(name).lexically_normal().parent_path();
  return folder == folder.root_path() || !places::find_place(name).has_container;
}

places::Place place_of(const std::string& container, const char* name) {
  const auto location = places::location_in(name);
  if (location || container.empty() || is_remote(name)) {
    return places::find_place(location.value_or(name));
  }
  std::string root(places::location_in(container.c_str()).value_or(container));
  if (root.find("://") == root.npos) root = std::filesystem::absolute(root).lexically_normal();
  while (root.size() > 1 && root.ends_with('/')) root.pop_back();
  return {root, std::filesystem::path(name).lexically_normal().relative_path()};
}

template <class Kind>
std::shared_ptr<OpenFile> open_once(const std::string& key, const auto&... arguments) {
  // Never destroyed, since HDF5 closes files while the program exits.
  static auto& files = *new std::map<std::string, std::weak_ptr<OpenFile>>;
  std::erase_if(files, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<OpenFile> file = files[key].lock();
  if (!file) files[key] = file = std::make_shared<Kind>(arguments...);
  return file;
}

}  // namespace

std::shared_ptr<OpenFile> open_file(const std::string& container, const char* name, int flags) {
  if (!container.empty() || !is_ordinary(name)) {
    const places::Place place = place_of(container, name);
    return open_once<StoredFile>(place.container + '/' + place.path, place, flags);
  }
  if ((flags & O_EXCL) != 0) refuse_ordinary(name, EEXIST);
  if ((flags & O_ACCMODE) != O_RDONLY) refuse_ordinary(name, EROFS);
  return open_once<OrdinaryFile>(std::filesystem::canonical(name), name);
}

void delete_file(const std::string& container, const char* name) {
  places::delete_file(place_of(container, name));
}

}  // namespace railyard::hdf5
