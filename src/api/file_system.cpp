#include "railyard/file_system.hpp"

#include <fcntl.h>

#include <bit>
#include <cerrno>

#include "api/connection.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace railyard {
namespace {

constexpr std::size_t max_link_bytes = 4095;
constexpr std::size_t max_attribute_value_bytes = 64 * kib;
constexpr std::size_t max_total_attribute_bytes = mib;
constexpr auto min_lock_timeout = 100ms;
constexpr auto max_lock_timeout = 3600s;

std::string clean(std::string_view path) {
  if (path.size() > max_path_bytes) fs::refuse(ENAMETOOLONG, "use", path);
  std::vector<std::string> names;
  for (const std::string_view name : split(path, '/')) {
    if (name.size() > max_name_bytes) fs::refuse(ENAMETOOLONG, "use", path);
    if (name.find('\0') != std::string_view::npos || (name == ".." && names.empty()))
      fs::refuse(EINVAL, "use", path);
    if (name == "..") names.pop_back();
    if (!name.empty() && name != "." && name != "..") names.emplace_back(name);
  }
  return join(names, "/");
}

internal::OwnedLock lock_of(File::State& file, const LockOptions& options) {
  const File::State::Opening& own = file.open();
  return {options, {std::bit_cast<std::uintptr_t>(&own), &own, ::getpid()}};
}

bool take_lock(File::State& file, const LockOptions& options, internal::Locking how) {
  const int refused_mode = options.exclusive ? O_RDONLY : O_WRONLY;
  File::State::Opening& own = file.open(options.flock ? -1 : refused_mode);
  return !own.session.lock(own.node, lock_of(file, options), how, {});
}

}  // namespace

int errno_of(const Error& error) {
  if (const auto* known = dynamic_cast<const FileError*>(&error)) return known->code();
  switch (error.kind()) {
    case ErrorKind::invalid:
      return EINVAL;
    case ErrorKind::not_found:
      return ENOENT;
    case ErrorKind::conflict:
      return EEXIST;
    case ErrorKind::denied:
      return EACCES;
    case ErrorKind::no_space:
      return ENOSPC;
    case ErrorKind::unsupported:
      return ENOTSUP;
    case ErrorKind::cancelled:
      return ECANCELED;
    default:
      return EIO;
  }
}

std::size_t File::read(std::uint64_t offset, std::span<char> buffer) const {
  State::Opening& own = state_->open(O_WRONLY);
  std::unique_lock lock(own.mutex);
  const auto ahead = own.pattern.record_read(offset, buffer.size(), own.session.max_ahead_bytes());
  lock.unlock();
  return own.session.read(own.node, offset, buffer, ahead);
}

std::size_t File::read(std::uint64_t offset, std::span<const std::span<char>> buffers) const {
  std::size_t done = 0;
  for (const std::span<char> buffer : buffers) {
    const std::size_t count = read(offset + done, buffer);
    done += count;
    if (count < buffer.size()) break;
  }
  return done;
}

void File::write(std::uint64_t offset, std::string_view bytes) const {
  State::Opening& own = state_->open(O_RDONLY);
  own.session.write(own.node, offset, bytes);
}

void File::write(std::uint64_t offset, std::span<const std::string_view> pieces) const {
  for (const std::string_view piece : pieces)
    write(std::exchange(offset, offset + piece.size()), piece);
}

std::uint64_t File::append(std::string_view bytes) const {
  State::Opening& own = state_->open(O_RDONLY);
  return own.session.append(own.node, bytes);
}

void File::truncate(std::uint64_t bytes) const {
  State::Opening& own = state_->open(O_RDONLY);
  own.session.truncate(own.node, bytes);
}

Status File::status() const { return state_->open().session.status(state_->open().node); }

void File::change_status(const StatusChange& change) const {
  state_->open().session.setattr(state_->open().node, fs::mutation_for(change));
}

void File::lock(const LockOptions& options) const {
  take_lock(*state_, options, internal::Locking::wait);
}

bool File::try_lock(const LockOptions& options) const {
  return take_lock(*state_, options, internal::Locking::attempt);
}

void File::unlock(const LockOptions& options) const {
  state_->open().session.unlock(state_->open().node, lock_of(*state_, options));
}

void File::sync() const { state_->open().session.sync(state_->open().node); }

void File::flush() const { state_->open().session.flush(state_->open().node); }

void File::close() const {
  State::Opening& own = state_->open();
  const std::shared_ptr<void> closing(nullptr, [&](void*) { own.release(); });
  if ((state_->flags & (O_ACCMODE | O_CREAT)) != O_RDONLY) own.session.flush(own.node);
  if (own.session.drop_locks(own.node, &own)) own.session.finish_unlocking(own.node);
}

FileSystem::FileSystem(std::string_view container, const FileSystemOptions& options,
                       Settings settings, Client::NoticeHandler on_notice) {
  FileSystemOptions settled = options;
  settled.read_only = options.read_only || !options.version.empty();
  if (settled.staging.empty())
    settled.staging = lookup(settings.environment(), "TMPDIR").value_or("/tmp");
  settled.staging_bytes = std::max(settled.staging_bytes, fs::Staging::slot_bytes);
  if (settled.lock_timeout < min_lock_timeout || settled.lock_timeout > max_lock_timeout)
    fail(ErrorKind::invalid, "the lock timeout must be between 0.1 s and an hour");
  if (!settled.read_only && ::access(settled.staging.c_str(), W_OK | X_OK) != 0)
    fail_errno(errno, "stage writes in", settled.staging);
  state_ = std::make_shared<State>(
      ConnectionParams(container, std::move(settings), std::move(on_notice)), settled);
}

File FileSystem::open(std::string_view path, int flags, const StatusChange& if_new) const {
  return File(std::make_shared<File::State>(state_, clean(path), flags, if_new));
}

std::optional<Status> FileSystem::status(std::string_view path) const {
  Status status;
  return state_->session().look_up(clean(path), &status) ? std::optional(status) : std::nullopt;
}

std::vector<FolderEntry> FileSystem::list(std::string_view folder, const FolderEntry* after,
                                          std::size_t most) const {
  return state_->session().list(clean(folder), after, most);
}

void FileSystem::make_folder(std::string_view path, const StatusChange& status) const {
  state_->session().make({.path = clean(path), .type = FileType::folder}, status);
}

void FileSystem::make_link(std::string_view path, std::string_view target,
                           const StatusChange& status) const {
  if (target.empty() || target.find('\0') != std::string_view::npos)
    fs::refuse(ENOENT, "make the link", path);
  if (target.size() > max_link_bytes) fs::refuse(ENAMETOOLONG, "make the link", path);
  state_->session().make(
      {.path = clean(path), .type = FileType::link, .link_target = std::string(target)}, status);
}

void FileSystem::make_hard_link(std::string_view from, std::string_view to) const {
  state_->session().link(clean(from), clean(to));
}

void FileSystem::make_special(std::string_view path, std::uint32_t type, std::uint64_t device,
                              const StatusChange& status) const {
  if (!is_special_type(type)) fs::refuse(EINVAL, "make such a special file as", path);
  state_->session().make({.path = clean(path), .special = type, .device = device}, status);
}

void FileSystem::rename(std::string_view from, std::string_view to, bool replace) const {
  state_->session().rename(clean(from), clean(to), replace);
}

void FileSystem::remove_file(std::string_view path) const {
  state_->session().remove(clean(path), false);
}

void FileSystem::remove_folder(std::string_view path) const {
  state_->session().remove(clean(path), true);
}

void FileSystem::change_status(std::string_view path, const StatusChange& change) const {
  state_->session().setattr(clean(path), fs::mutation_for(change));
}

std::map<std::string, std::string> FileSystem::attributes(std::string_view path) const {
  const auto file = state_->session().look_up(clean(path));
  if (!file) fs::refuse(ENOENT, "look at", clean(path));
  std::map<std::string, std::string> all;
  for (const auto& [name, value] : file->entry.extended_attributes) all[name] = value;
  return all;
}

void FileSystem::set_attribute(std::string_view path, std::string_view name,
                               std::optional<std::string_view> value) const {
  if (name.empty() || name.size() > max_name_bytes)
    fs::refuse(ERANGE, "name an attribute so, of", path);
  std::size_t bytes = value.value_or("").size();
  if (bytes > max_attribute_value_bytes) fs::refuse(E2BIG, "set so large an attribute of", path);
  for (const auto& [other, text] : attributes(path))
    bytes += other == name ? 0 : other.size() + text.size();
  if (value && bytes > max_total_attribute_bytes)
    fs::refuse(ENOSPC, "set more attributes of", path);
  state_->session().setattr(
      clean(path), {.kind = value ? fs::Mutation::Kind::setxattr : fs::Mutation::Kind::removexattr,
                    .text = std::string(name),
                    .value = std::string(value.value_or(""))});
}

std::optional<QuotaSpace> FileSystem::space() const { return state_->session().space(); }

void FileSystem::commit() const { state_->session().commit_all(); }

void FileSystem::commit(std::shared_ptr<Group> group) const {
  checkpoint::Collectives collectives(std::move(group));
  state_->session().commit_all(collectives);
}

}  // namespace railyard
