#include "checkpoint/cache.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <ranges>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "checkpoint/stream_io.hpp"
#include "checkpoint/validation.hpp"
#include "cluster/rendezvous.hpp"
#include "data/extents.hpp"
#include "store/location.hpp"
#include "store/posix/posix_store.hpp"
#include "transfer/plan.hpp"

namespace railyard::checkpoint {
namespace {

constexpr const char* complete_key = "dataset";
constexpr const char* saved_key = "saved";
constexpr const char* listing_key = "listing";
constexpr const char* routed_key = "routed";
constexpr const char* unprotected_key = "unprotected";
constexpr std::string_view home_stem = "railyard-";
constexpr const char* container_notes = "containers/";
constexpr const char* manifests = "ranks/";
constexpr const char* parity_folder = "parity";

template <class T>
std::optional<T> read_if_intact(Store& store, const std::string& key, const Context& context) {
  try {
    const auto content = read_framed(store, key);
    return content ? std::optional(decode<T>(*content, store.url(key))) : std::nullopt;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    context.notify(error.what());
    return std::nullopt;
  }
}

// In a world-writable folder, another user may have created a component of the path first, and
// could then swap what is below it.
void require_trusted_owners(const std::filesystem::path& base) {
  std::filesystem::path reached;
  for (const std::filesystem::path& name : base) {
    struct stat above{};
    struct stat status{};
    const bool is_open = ::stat(reached.c_str(), &above) == 0 && (above.st_mode & S_IWOTH) != 0;
    reached /= name;
    if (::lstat(reached.c_str(), &status) != 0) return;
    if (is_open && status.st_uid != ::geteuid() && status.st_uid != 0 &&
        status.st_uid != above.st_uid) {
      fail(ErrorKind::denied,
           "{} is another user's, in a folder that is open to all; use another cache",
           reached.native());
    }
  }
}

std::vector<Cache::Found> datasets_in(const std::string& folder, const Context& context) {
  std::vector<Cache::Found> found;
  for (const std::string& key : folders_in(*posix::open_store(folder, context), "")) {
    const auto pieces = split(without_slash(key), '-');
    const auto number = parse_unsigned(pieces.front());
    if (!number || pieces.size() != 2 || !is_id(pieces.back())) continue;
    const CachedDataset cached(fmt::format("{}/{}", folder, without_slash(key)), context);
    // A live job may write or remove the marker between two looks, but not do both.
    const bool was_marked = cached.has_completion_marker();
    const auto dataset = cached.dataset();
    found.push_back({cached.folder(), *number, dataset,
                     was_marked && !dataset && cached.has_completion_marker(),
                     !dataset && cached.has_never_been_protected()});
  }
  return found;
}

}  // namespace

CachedDatasetLock::CachedDatasetLock(const std::string& folder) {
  make_folders(folder);
  const std::string path = folder + '/' + key;
  file_ = Descriptor(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!file_) fail_errno(errno, "create", path);
  while (::flock(file_.get(), LOCK_SH) != 0 && errno == EINTR) {
  }
}

// Closing alone would not release the lock while a forked child, such as a data loader, still has
// the descriptor.
CachedDatasetLock::~CachedDatasetLock() { ::flock(file_.get(), LOCK_UN); }

bool CachedDatasetLock::is_held(const std::string& folder) {
  const Descriptor file(::open((folder + '/' + key).c_str(), O_RDWR | O_CLOEXEC));
  if (!file) return false;
  if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0) return errno == EWOULDBLOCK;
  ::flock(file.get(), LOCK_UN);
  return false;
}

CachedDataset::CachedDataset(std::string folder, const Context& context)
    : folder_(std::move(folder)), context_(context), store_(posix::open_store(folder_, context)) {}

std::string CachedDataset::parity_key(Rank rank, std::uint32_t set) {
  return fmt::format("{}/{}-{}", parity_folder, rank, set);
}

// Uses a temporary store: `store_` would keep the folder open, even after the folder's removal.
void CachedDataset::begin_writing() const {
  posix::open_store(folder_, context_)->put_unsynced(writing_key, "");
}

void CachedDataset::end_writing() const {
  if (::unlink(store_->url(writing_key).c_str()) == 0) return;
  if (errno != ENOENT) fail_errno(errno, "remove", store_->url(writing_key));
  fail(ErrorKind::source_changed,
       "{} was removed while it was written; keep cleaners away from a job's files", folder_);
}

void CachedDataset::put(const Manifest& manifest) const {
  put_durably(*store_,
              {{manifests + std::to_string(manifest.share.rank), to_frame(encode(manifest))}});
}

std::vector<Rank> CachedDataset::ranks() const {
  std::vector<Rank> found;
  store_->list(manifests, Listing::folder, [&](const ObjectInfo& info) {
    if (const auto rank = parse_unsigned(name_in_parent(info.key)))
      found.push_back(static_cast<Rank>(*rank));
    return true;
  });
  std::ranges::sort(found);
  return found;
}

std::optional<Manifest> CachedDataset::manifest(const Dataset& dataset, Rank rank) const {
  auto found = read_if_intact<Manifest>(*store_, manifests + std::to_string(rank), context_);
  const bool fits = found && found->attempt == dataset.attempt && found->share.rank == rank &&
                    is_valid(*found, dataset.tag.ranks);
  return fits ? found : std::nullopt;
}

void CachedDataset::check(const RankFiles& rank_files) const {
  check_extents(rank_files.logical_stream(0, files), {store_.get()}, context_);
  for (const FileRange& range : rank_files.pieces) {
    const std::string key = files + range.entry.path;
    if (range.length > 0) continue;
    const auto found = store_->stat(key, false);
    if (!found || found->type != range.entry.type || found->fingerprint.size != range.entry.size ||
        found->link_target != range.entry.link_target) {
      fail_damaged(store_->url(key), found ? "it has been changed" : "it is missing");
    }
  }
}

void CachedDataset::check(const Membership& membership) const {
  if (membership.parity.length > 0)
    check_extents({membership.parity_extent(0)}, {store_.get()}, context_);
}

void CachedDataset::mark_complete(const Dataset& dataset) const {
  put_durably(*store_, {{complete_key, to_frame(encode(dataset))}});
  ::unlink(store_->url(unprotected_key).c_str());
}

void CachedDataset::mark_unprotected() const { note(unprotected_key); }

bool CachedDataset::has_never_been_protected() const {
  return store_->stat(unprotected_key, false) && !has_completion_marker();
}

std::optional<Dataset> CachedDataset::dataset() const {
  auto found = read_if_intact<Dataset>(*store_, complete_key, context_);
  const bool fits = found && is_valid(*found) && folder_.ends_with(found->attempt);
  return fits ? found : std::nullopt;
}

bool CachedDataset::has_completion_marker() const {
  return store_->stat(complete_key, false).has_value();
}

void CachedDataset::put_listing(const std::vector<std::string>& paths) const {
  if (const std::string listing = encode(paths); listing.size() <= max_frame_bytes / 2)
    store_->put_unsynced(listing_key, to_frame(listing));
}

void CachedDataset::remove_listing() const {
  ignore_races([&] { store_->remove({listing_key}); });
}

void CachedDataset::require_nothing_added() const {
  const auto listed = read_if_intact<std::vector<std::string>>(*store_, listing_key, context_);
  if (!listed || is_marked_saved()) return;
  store_->list(files, Listing::tree, [&](const ObjectInfo& info) {
    const std::string path = info.key.substr(std::string_view(files).size());
    if (info.type == FileType::file && !std::ranges::binary_search(*listed, path))
      fail_damaged(store_->url(info.key), "it was added after its checkpoint was completed");
    return true;
  });
}

// Creates no folder, as the dataset may have been evicted. Errors are ignored: a missing note only
// makes its readers more cautious.
void CachedDataset::note(const char* key) const {
  const Descriptor file(::open(store_->url(key).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
}

void CachedDataset::mark_routed() const { note(routed_key); }
void CachedDataset::mark_saved() const { note(saved_key); }

bool CachedDataset::is_marked_routed() const { return store_->stat(routed_key, false).has_value(); }

bool CachedDataset::is_marked_saved() const { return store_->stat(saved_key, false).has_value(); }

void CachedDataset::invalidate() const { store_->remove({complete_key, writing_key}); }

void CachedDataset::remove() const {
  invalidate();
  ignore_races([&] { remove_tree(*store_, ""); });
}

void CachedDataset::recycle_parity() const {
  invalidate();
  for (const char* folder : {manifests, files}) ignore_races([&] { remove_tree(*store_, folder); });
}

void CachedDataset::take_recycled(const CachedDataset& recycled) const {
  // If a rename fails, new files are created.
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  std::filesystem::rename(recycled.store_->url(parity_folder), store_->url(parity_folder), ignored);
  std::filesystem::rename(recycled.files_folder(), recycled_files_folder(), ignored);
}

void CachedDataset::remove_recycled_files() const {
  std::error_code ignored;
  std::filesystem::remove_all(recycled_files_folder(), ignored);
}

Cache::Cache(const std::string& base, std::string_view container) : container_(container) {
  const Location location = Location::parse(base).resolved();
  if (location.bucket) fail(ErrorKind::invalid, "the cache {} is not a folder; name one", base);
  // Keep the base as the user gave it, because resolved() has followed any symbolic link.
  base_ = base.starts_with("file://") ? location.text() : std::filesystem::absolute(base).native();
  home_ = fmt::format("{}/{}{}", location.path, home_stem, ::geteuid());
  folder_ = fmt::format("{}/{}", home_, short_digest(container));
}

std::vector<Cache> Cache::all_below(const std::string& base, const Context& context) {
  Cache cache(base, "");
  if (!cache.has_own_home()) return {};
  std::vector<Cache> caches;
  const auto home = posix::open_store(cache.home_, context);
  for (const std::string& key : folders_in(*home, "")) {
    const std::string digest(without_slash(key));
    const std::string note = home->get(container_notes + digest).value_or("");
    cache.container_ = short_digest(note) == digest ? note : "";
    cache.folder_ = fmt::format("{}/{}", cache.home_, digest);
    caches.push_back(cache);
  }
  return caches;
}

// Anyone can make a folder with another's number in its name, so the owner has to match.
std::vector<std::uint32_t> Cache::users() const {
  std::vector<std::uint32_t> users;
  std::error_code error;
  for (std::filesystem::directory_iterator home(parent_of(home_), error), end; home != end;
       home.increment(error)) {
    struct stat status{};
    if (::lstat(home->path().c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
        home->path().filename() == fmt::format("{}{}", home_stem, status.st_uid))
      users.push_back(status.st_uid);
  }
  if (error) fail_errno(error.value(), "list", base_);
  std::ranges::sort(users);
  return users;
}

bool Cache::is_in_shared_memory() const {
  return Location::parse("/dev/shm/").resolved().contains(Location::parse(home_));
}

bool Cache::has_own_home() const {
  require_trusted_owners(base_);
  if (struct stat status{}; ::lstat(home_.c_str(), &status) != 0 && errno == ENOENT) return false;
  require_own();
  return true;
}

// The base may be world-writable, as /dev/shm is.
void Cache::require_own() const {
  require_trusted_owners(parent_of(home_));
  struct stat status{};
  if (::lstat(home_.c_str(), &status) != 0) fail_errno(errno, "look at the cache", home_);
  if (!S_ISDIR(status.st_mode) || status.st_uid != ::geteuid()) {
    fail(ErrorKind::denied, "{} is not a folder of this user's; remove it, or use another cache",
         home_);
  }
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    fail(ErrorKind::denied,
         "other users may write to {}; remove it, or check what is in it and run chmod 700 on it",
         home_);
  }
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0 && ::chmod(home_.c_str(), S_IRWXU) != 0) {
    fail_errno(errno, "keep other users out of", home_);
  }
}

std::string Cache::prepare(const Context& context) const {
  require_trusted_owners(base_);
  std::error_code error;
  std::filesystem::create_directories(parent_of(home_), error);
  if (::mkdir(home_.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    fail_errno(error ? error.value() : errno, "make the cache", home_);
  }
  require_own();
  make_folders(folder_);
  const auto store = posix::open_store(home_, context);
  const std::string note = container_notes + short_digest(container_);
  if (store->get(note) != container_) store->put_unsynced(note, container_);
  const std::string key = "id/id";
  if (!store->get(key)) store->create(key, context.runtime.random_id());
  return store->get(key).value_or("");
}

std::string Cache::folder_of(const Dataset& dataset) const {
  return fmt::format("{}/{}-{}", folder_, dataset.tag.number, dataset.attempt);
}

std::vector<Cache::Found> Cache::list_datasets(const Context& context) const {
  return has_own_home() ? datasets_in(folder_, context) : std::vector<Found>();
}

std::optional<Cache::Found> Cache::find_unsaved_for_others(const Context& context) const {
  for (const std::string& key : folders_in(*posix::open_store(home_, context), "")) {
    const std::string folder = fmt::format("{}/{}", home_, without_slash(key));
    if (folder == folder_) continue;
    std::vector<Found> datasets = datasets_in(folder, context);
    std::ranges::sort(datasets, {}, &Found::number);
    bool is_superseded = false;
    for (const Found& cached : datasets | std::views::reverse) {
      if (!cached.dataset) continue;
      const bool is_saved = CachedDataset(cached.folder, context).is_marked_saved();
      if (!is_saved && (cached.dataset->is_output || !is_superseded)) return cached;
      is_superseded = is_superseded || cached.dataset->is_checkpoint();
    }
  }
  return std::nullopt;
}

std::optional<std::string> Cache::find_other_users() const {
  namespace fs = std::filesystem;
  std::error_code error;
  const bool has_own = fs::exists(folder_, error);
  for (fs::directory_iterator other(parent_of(home_), error); other != fs::directory_iterator();
       other.increment(error)) {
    const std::string name = other->path().filename();
    if (!name.starts_with(home_stem) || !parse_unsigned(name.substr(home_stem.size())) ||
        name == name_in_parent(home_)) {
      continue;
    }
    const bool is_empty = fs::is_empty(other->path() / name_in_parent(folder_), error);
    if (!has_own || (!error && !is_empty)) return other->path().native();
  }
  return std::nullopt;
}

}  // namespace railyard::checkpoint
