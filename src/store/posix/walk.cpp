#include "store/posix/walk.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "io/spill_vector.hpp"
#include "store/posix/acl.hpp"

namespace railyard::posix {
namespace {

// Times beyond the years 1678 to 2262 are clamped.
std::int64_t to_nanoseconds(const timespec& time) {
  constexpr std::int64_t billion = 1'000'000'000;
  constexpr std::int64_t limit = INT64_MAX / billion - 1;
  return std::clamp<std::int64_t>(time.tv_sec, -limit, limit) * billion + time.tv_nsec;
}

// A folder's names in one allocation: a million strings would take three times the memory.
class SortedNames {
 public:
  void add(std::string_view name, bool folder) {
    hash_ += hash128(name);
    starts_.push_back(text_.size());
    text_ += name;
    if (folder) text_ += '/';
    text_ += '\0';
  }

  void sort() {
    std::ranges::sort(starts_, [&](std::size_t left, std::size_t right) {
      return std::strcmp(&text_[left], &text_[right]) < 0;
    });
  }

  [[nodiscard]] Hash128 hash() const { return hash_; }
  [[nodiscard]] std::size_t size() const { return starts_.size(); }
  std::string_view operator[](std::size_t index) const { return &text_[starts_[index]]; }

 private:
  std::string text_;
  std::vector<std::size_t> starts_;
  Hash128 hash_;
};

class Walker {
 public:
  Walker(const FolderTree& tree, const Context& context, Listing listing,
         const Store::Visitor& visit, const WalkRules& rules)
      : tree_(tree), context_(context), listing_(listing), visit_(visit), rules_(rules) {}

  bool walk(const std::string& folder) {
    Descriptor handle;
    struct stat status{};
    SortedNames names;
    const auto read = [&] {
      Descriptor own = open(folder);
      if (!own) return;
      if (::fstat(own.get(), &status) != 0) fail_on_handle(errno, "list", tree_.path_of(folder));
      names = read_names(folder, own);
      handle = std::move(own);
    };
    above_.empty() ? tree_.with_fresh_handles(read) : attempt(folder, read);
    if (!handle) return true;
    names.sort();
    const AncestorGuard entered(*this, status);
    if (is_source()) passed_.append(encode(Passed{folder, names.hash()}));

    for (std::size_t index = 0; index < names.size(); ++index) {
      throw_if_stopped(context_.stop);
      const std::string key = folder + std::string(names[index]);
      std::optional<ObjectInfo> info;
      bool has_gone = false;
      attempt(key, [&] {
        Descriptor own = handle ? std::move(handle) : open(folder);
        has_gone = !own;
        if (own) info = inspect(own, key);
        handle = std::move(own);
      });
      if (has_gone) break;
      if (!info) continue;
      if (!visit_(*info)) return false;
      if (info->type == FileType::folder && listing_ != Listing::folder) {
        handle = {};
        if (!walk(info->key)) return false;
      }
    }
    return true;
  }

  /// Reads each folder again, and throws if its names have changed. A file that is moved into a
  /// folder which the walk has passed would be seen under neither name. A folder's time cannot show
  /// that: it is coarse, and network file systems cache it.
  void require_same_names() const {
    for (std::size_t index = 0; index < passed_.size(); ++index) {
      throw_if_stopped(context_.stop);
      const auto passed = decode<Passed>(passed_.at(index), "the walk");
      attempt(passed.folder, [&] {
        if (hash_of_names(passed.folder) != passed.names)
          fail_changed(tree_.path_of(passed.folder));
      });
    }
  }

 private:
  using Identity = std::pair<dev_t, ino_t>;

  struct Passed {
    std::string folder;
    Hash128 names;

    static void fields(auto& self, auto& codec) { codec(self.folder, self.names); }
  };

  // Notes the folders being walked, so that a link back to one of them is seen.
  struct AncestorGuard {
    AncestorGuard(Walker& by, const struct stat& status) : walker(by) {
      walker.above_.emplace_back(status.st_dev, status.st_ino);
    }
    AncestorGuard(const AncestorGuard&) = delete;
    ~AncestorGuard() { walker.above_.pop_back(); }
    Walker& walker;
  };

  void attempt(const std::string& key, const std::function<void()>& step) const {
    try {
      tree_.with_fresh_handles(step);
    } catch (const Error& error) {
      if (!rules_.on_failure || error.kind() == ErrorKind::cancelled) throw;
      rules_.on_failure(key, error);
    }
  }

  [[nodiscard]] Hash128 hash_of_names(const std::string& folder) const {
    Descriptor handle = open(folder);
    if (!handle) fail_changed(tree_.path_of(folder));
    // Only the rules need each name's type, which may cost a stat.
    if (rules_.skips) return read_names(folder, handle).hash();
    Hash128 hash;
    read_folder(std::move(handle), tree_.path_of(folder),
                [&](std::string_view name, unsigned char) { hash += hash128(name); });
    return hash;
  }

  [[nodiscard]] Descriptor open(const std::string& folder) const {
    Descriptor handle = tree_.open_to_read(folder, O_RDONLY | O_DIRECTORY);
    if (!handle && errno != ENOENT) fail_errno(errno, "list", tree_.path_of(folder));
    if (!handle && !above_.empty()) handle_vanished(folder);
    return handle;
  }

  [[nodiscard]] SortedNames read_names(const std::string& folder, const Descriptor& handle) const {
    SortedNames names;
    read_folder(
        Descriptor(::fcntl(handle.get(), F_DUPFD_CLOEXEC, 0)), tree_.path_of(folder),
        [&](std::string_view name, unsigned char type) {
          struct stat status{};
          const bool unsure = type == DT_UNKNOWN || (type == DT_LNK && follows_links());
          const bool found = unsure && stat(handle, std::string(name), status);
          const bool is_folder = found ? S_ISDIR(status.st_mode) : type == DT_DIR;
          if (!rules_.skips || !rules_.skips(folder + std::string(name) + (is_folder ? "/" : "")))
            names.add(name, is_folder);
        });
    return names;
  }

  // A link that leads nowhere, or in a circle, stays a link.
  bool stat(const Descriptor& folder, const std::string& name, struct stat& status) const {
    if (follows_links()) {
      if (::fstatat(folder.get(), name.c_str(), &status, 0) == 0) {
        if (std::ranges::count(above_, Identity(status.st_dev, status.st_ino)) == 0) return true;
      } else if (errno != ENOENT && errno != ELOOP && errno != ENOTDIR) {
        return false;
      }
    }
    return ::fstatat(folder.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
  }

  [[nodiscard]] std::optional<ObjectInfo> inspect(const Descriptor& folder,
                                                  const std::string& key) const {
    const std::string name = leaf_of(key);
    struct stat status{};
    if (is_source() && !tree_.kind().is_local())
      refresh_status(folder.get(), name.c_str(), follows_links() ? 0 : AT_SYMLINK_NOFOLLOW);
    if (!stat(folder, name, status)) {
      if (errno != ENOENT) fail_errno(errno, "look at", tree_.path_of(key));
      handle_vanished(key);
      return std::nullopt;
    }
    if (S_ISDIR(status.st_mode) != is_folder_key(key)) fail_changed(tree_.path_of(key));
    auto info = describe(tree_, key, status, folder.get(), name.c_str());
    if (info && info->type != FileType::link && is_source()) {
      if (rules_.on_failure) require_readable(folder, name, status, key);
      require_sound_size(status, tree_.path_of(key));
      info->attributes.mode =
          mode_without_acl(info->attributes.mode, tree_.path_of(key), folder.get(), name.c_str());
    }
    if (!info && listing_ == Listing::all_names) return ObjectInfo{.key = key};
    if (!info && listing_ != Listing::folder) {
      context_.notify(
          fmt::format("left out {}: it is a socket, a FIFO or a device, and holds no data",
                      tree_.path_of(key)));
    }
    return info;
  }

  // Keeps what may not be read out of the plan. An empty file or a folder would otherwise be copied
  // with a mode that shuts out the next copy. Where the mode allows reading, the read will tell.
  void require_readable(const Descriptor& folder, const std::string& name,
                        const struct stat& status, const std::string& key) const {
    if ((status.st_mode & (status.st_uid == user_ ? S_IRUSR : S_IROTH)) != 0) return;
    const Descriptor probe(::openat(folder.get(), name.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    if (!probe && errno == EACCES)
      fail_errno(EACCES, is_folder_key(key) ? "list" : "read", tree_.path_of(key));
  }

  [[nodiscard]] bool follows_links() const { return listing_ == Listing::source_by_links; }

  [[nodiscard]] bool is_source() const { return listing_ == Listing::source || follows_links(); }

  // An entry that has vanished may have been renamed, and would then be left out under both names.
  void handle_vanished(const std::string& key) const {
    if (is_source()) fail_changed(tree_.path_of(key));
  }

  const FolderTree& tree_;
  const Context& context_;
  Listing listing_;
  const Store::Visitor& visit_;
  const WalkRules& rules_;
  uid_t user_ = ::geteuid();
  std::vector<Identity> above_;
  SpillVector passed_;
};

}  // namespace

Fingerprint fingerprint_of(const struct stat& status) {
  return {static_cast<std::uint64_t>(status.st_size),
          to_big_endian(to_nanoseconds(status.st_mtim)) +
              to_big_endian(to_nanoseconds(status.st_ctim))};
}

std::optional<ObjectInfo> describe(const FolderTree& tree, std::string_view key,
                                   const struct stat& status, int folder, const char* name) {
  ObjectInfo info{.key = std::string(key),
                  .attributes = {.mode = status.st_mode & 07777,
                                 .owner = status.st_uid,
                                 .group = status.st_gid,
                                 .modified_ns = to_nanoseconds(status.st_mtim)},
                  .changed_ns = to_nanoseconds(status.st_ctim)};
  if (S_ISREG(status.st_mode)) {
    info.fingerprint = fingerprint_of(status);
    if (status.st_nlink > 1)
      info.shared_inode = to_big_endian(status.st_dev) + to_big_endian(status.st_ino);
    // A small file may have no blocks because it lies in its inode.
    info.attributes.sparse = status.st_blocks * 512 + 4096 <= status.st_size;
  } else if (S_ISDIR(status.st_mode)) {
    info.type = FileType::folder;
    if (!is_folder_key(key)) info.key += '/';
  } else if (S_ISLNK(status.st_mode)) {
    info.type = FileType::link;
    std::array<char, PATH_MAX> target{};
    const ssize_t length = ::readlinkat(folder, name, target.data(), target.size());
    if (length < 0) fail_errno(errno, "read the link", tree.path_of(key));
    info.link_target.assign(target.data(), length);
  } else {
    return std::nullopt;
  }
  return info;
}

void require_sound_size(const struct stat& status, const std::string& path) {
  // A file with blocks is a real one, which spares most files the statfs.
  if (!S_ISREG(status.st_mode) || status.st_blocks > 0 || FileSystemKind(path).has_sound_sizes())
    return;
  fail(ErrorKind::invalid,
       "{} has no true size, as the kernel makes it up when it is read; give it to `cp -` as "
       "standard input",
       path);
}

void read_folder(Descriptor folder, std::string_view path,
                 const std::function<void(std::string_view, unsigned char)>& visit) {
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(folder ? ::fdopendir(folder.get()) : nullptr,
                                                   ::closedir);
  if (!stream) fail_on_handle(errno, "list", path);
  folder.release();
  for (;;) {
    errno = 0;
    const dirent* entry = ::readdir(stream.get());  // NOLINT(concurrency-mt-unsafe)
    if (entry == nullptr && errno != 0) fail_on_handle(errno, "list", path);
    if (entry == nullptr) return;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") visit(name, entry->d_type);
  }
}

void walk(const FolderTree& tree, const Context& context, std::string_view folder, Listing listing,
          const Store::Visitor& visit, const WalkRules& rules) {
  Walker walker(tree, context, listing, visit, rules);
  if (walker.walk(std::string(folder))) walker.require_same_names();
}

}  // namespace railyard::posix
