#include "checkpoint/mapped_files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "base/error.hpp"
#include "checkpoint/stream_io.hpp"
#include "store/posix/file_system_kind.hpp"

namespace railyard::checkpoint {

Descriptor create_file(const std::string& path) {
  make_folders(std::string(parent_of(path)));
  Descriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE));
  if (!file && errno == EEXIST)
    fail(ErrorKind::conflict, "{} is given twice; give each buffer of each rank a path of its own",
         path);
  if (!file) fail_errno(errno, "create", path);
  return file;
}

Mapping::Mapping(const std::string& path, std::uint64_t size) {
  const Descriptor file = create_file(path);
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) fail_errno(errno, "look at", path);
  device_ = status.st_dev;
  inode_ = status.st_ino;
  is_in_memory = posix::FileSystemKind(file).is_in_memory();
  if (size == 0) return;
  int code = EINTR;
  while (code == EINTR) code = ::posix_fallocate(file.get(), 0, static_cast<off_t>(size));
  if (code != 0) fail_errno(code, "make room for", path);
  void* address = ::mmap(nullptr, size, PROT_READ | PROT_WRITE,
                         MAP_SHARED | (is_in_memory ? MAP_POPULATE : 0), file.get(), 0);
  if (address == MAP_FAILED) fail_errno(errno, "map", path);
  // A data loader's forked workers would keep the memory after its eviction.
  ::madvise(address, size, MADV_DONTFORK);
  bytes = {static_cast<char*>(address), size};
}

Mapping::~Mapping() {
  if (!bytes.empty()) ::munmap(bytes.data(), bytes.size());
}

void Mapping::retire() {
  is_retired = true;
  if (bytes.empty()) return;
  std::ignore = ::mmap(bytes.data(), bytes.size(), PROT_READ | PROT_WRITE,
                       MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

bool Mapping::is_at(const std::string& path) const {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 && status.st_dev == device_ &&
         status.st_ino == inode_ && std::cmp_equal(status.st_size, bytes.size()) &&
         status.st_nlink == 1;
}

std::vector<std::shared_ptr<internal::MappedFile>> MappedFiles::map(
    const CachedDataset& dataset, const std::vector<internal::FileSize>& files) {
  const std::string folder = dataset.files_folder();
  const std::string recycled = dataset.recycled_files_folder();
  std::map<std::string_view, std::size_t> places;
  for (std::size_t index = 0; index < files.size(); ++index)
    places.emplace(files[index].path, index);

  // What cannot be used again is freed before anything new is made.
  std::vector<std::shared_ptr<internal::MappedFile>> mapped(files.size());
  for (Kept& kept : kept_) {
    const std::string old = recycled + kept.path;
    if (!kept.mapping->is_at(old)) continue;
    const auto place = places.find(kept.path);
    if (place == places.end() || files[place->second].bytes != kept.mapping->bytes.size()) {
      ::unlink(old.c_str());
      continue;
    }
    const std::string path = folder + kept.path;
    create_file(path);
    if (::rename(old.c_str(), path.c_str()) != 0) fail_errno(errno, "reuse", old);
    set_mode_and_time(path, {.modified_ns = dataset.context().runtime.wall_time_ns()});
    kept.files_folder = folder;
    mapped[place->second] = kept.mapping;
  }
  retire_removed();

  for (std::size_t index = 0; index < files.size(); ++index) {
    if (mapped[index]) continue;
    const auto& [path, bytes] = files[index];
    mapped[index] =
        kept_.emplace_back(Kept{folder, path, std::make_shared<Mapping>(folder + path, bytes)})
            .mapping;
  }
  return mapped;
}

void MappedFiles::retire_removed() {
  std::erase_if(kept_, [](const Kept& kept) {
    if (!kept.mapping->is_at(kept.files_folder + kept.path)) kept.mapping->retire();
    return kept.mapping->is_retired.load();
  });
}

void MappedFiles::retire_all() {
  for (const Kept& kept : std::exchange(kept_, {})) kept.mapping->is_retired = true;
}

}  // namespace railyard::checkpoint
