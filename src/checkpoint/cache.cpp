#include "checkpoint/cache.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "checkpoint/soundness.hpp"
#include "store/location.hpp"
#include "store/posix/posix_store.hpp"
#include "transfer/extents.hpp"
#include "transfer/muster.hpp"
#include "transfer/plan.hpp"

namespace railyard::checkpoint {
namespace {

constexpr const char* mark_key = "dataset";
constexpr const char* writing_key = "writing";
constexpr const char* manifests = "ranks/";
constexpr const char* parity_folder = "parity";

template <class T>
std::optional<T> read_if_whole(Store& store, const std::string& key, const Context& context) {
  try {
    const auto content = read_elected(store, key);
    return content ? std::optional(decode<T>(*content, store.locate(key))) : std::nullopt;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    context.notify(error.what());
    return std::nullopt;
  }
}

// In a folder that is open to all, anyone may have taken a name first, and can swap what is below
// it.
void refuse_planted(const std::filesystem::path& base) {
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

}  // namespace

Shelf::Shelf(std::string folder, const Context& context)
    : folder_(std::move(folder)), context_(context), store_(posix::open_store(folder_, context)) {}

std::string Shelf::parity_key(Rank rank, std::uint32_t set) {
  return fmt::format("{}/{}-{}", parity_folder, rank, set);
}

// Not through `store_`, which would hold on to the folder, even once that has been removed.
void Shelf::begin_writing() const {
  posix::open_store(folder_, context_)->put_note(writing_key, "");
}

void Shelf::end_writing() const {
  if (::unlink(store_->locate(writing_key).c_str()) == 0) return;
  if (errno != ENOENT) fail_errno(errno, "remove", store_->locate(writing_key));
  fail(ErrorKind::source_changed,
       "{} was removed while it was written; keep cleaners, and other jobs of this container, out "
       "of the cache",
       folder_);
}

void Shelf::put(const Manifest& manifest) const {
  put_durably(*store_,
              {{manifests + std::to_string(manifest.share.rank), to_frame(encode(manifest))}});
}

std::vector<Rank> Shelf::ranks() const {
  std::vector<Rank> found;
  store_->list(manifests, Listing::folder, [&](const ObjectInfo& info) {
    if (const auto rank = parse_unsigned(name_in_parent(info.key)))
      found.push_back(static_cast<Rank>(*rank));
    return true;
  });
  std::ranges::sort(found);
  return found;
}

std::optional<Manifest> Shelf::manifest(const Dataset& dataset, Rank rank) const {
  auto found = read_if_whole<Manifest>(*store_, manifests + std::to_string(rank), context_);
  const bool fits = found && found->attempt == dataset.attempt && found->share.rank == rank &&
                    is_sound(*found, dataset.tag.ranks);
  return fits ? found : std::nullopt;
}

void Shelf::check(const Share& share) const {
  check_extents(share.stream(0, files), {store_.get()}, context_);
  for (const Piece& piece : share.pieces) {
    const std::string key = files + piece.entry.path;
    if (piece.length > 0) continue;
    const auto found = store_->stat(key, false);
    if (!found || found->type != piece.entry.type || found->fingerprint.size != piece.entry.size ||
        found->link_target != piece.entry.link_target) {
      fail_damaged(store_->locate(key), found ? "it has been changed" : "it is missing");
    }
  }
}

void Shelf::check(const Piece& parity) const {
  if (parity.length > 0)
    check_extents({parity.extent(0, parity.entry.path)}, {store_.get()}, context_);
}

void Shelf::mark_complete(const Dataset& dataset) const {
  put_durably(*store_, {{mark_key, to_frame(encode(dataset))}});
}

std::optional<Dataset> Shelf::dataset() const {
  auto found = read_if_whole<Dataset>(*store_, mark_key, context_);
  const bool fits = found && is_sound(*found) && folder_.ends_with(found->attempt);
  return fits ? found : std::nullopt;
}

void Shelf::condemn() const { store_->remove({mark_key, writing_key}); }

void Shelf::remove() const {
  condemn();
  despite_others([&] { remove_tree(*store_, ""); });
}

void Shelf::strip() const {
  condemn();
  for (const char* folder : {manifests, files})
    despite_others([&] { remove_tree(*store_, folder); });
}

void Shelf::take_parity_files(const Shelf& stripped) const {
  // Without them, new ones are made.
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  std::filesystem::rename(stripped.store_->locate(parity_folder), store_->locate(parity_folder),
                          ignored);
}

Cache::Cache(const std::string& base, std::string_view container) {
  const Location location = Location::parse(base).resolved();
  if (location.bucket) fail(ErrorKind::invalid, "the cache {} is not a folder; name one", base);
  // As it was given, since resolving it has followed any link.
  base_ = base.starts_with("file://") ? location.text() : std::filesystem::absolute(base).native();
  home_ = fmt::format("{}/railyard-{}", location.path, ::geteuid());
  folder_ = fmt::format("{}/{}", home_, short_digest(container));
}

// The base may be open to all, as /dev/shm is.
void Cache::require_own() const {
  refuse_planted(parent_of(home_));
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
  refuse_planted(base_);
  std::error_code error;
  std::filesystem::create_directories(parent_of(home_), error);
  if (::mkdir(home_.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    fail_errno(error ? error.value() : errno, "make the cache", home_);
  }
  require_own();
  const auto store = posix::open_store(home_, context);
  const std::string key = "id/id";
  if (!store->get(key)) store->create(key, context.runtime.random_id());
  return store->get(key).value_or("");
}

std::string Cache::folder_of(const Dataset& dataset) const {
  return fmt::format("{}/{}-{}", folder_, dataset.tag.number, dataset.attempt);
}

std::vector<Cache::Found> Cache::survey(const Context& context) const {
  std::vector<Found> found;
  refuse_planted(base_);
  if (struct stat status{}; ::lstat(home_.c_str(), &status) != 0 && errno == ENOENT) return found;
  require_own();
  for (const std::string& key : folders_in(*posix::open_store(folder_, context), "")) {
    const auto pieces = split(without_slash(key), '-');
    const auto number = parse_unsigned(pieces.front());
    if (!number || pieces.size() != 2 || !is_id(pieces.back())) continue;
    const std::string folder = fmt::format("{}/{}", folder_, without_slash(key));
    found.push_back({folder, *number, Shelf(folder, context).dataset()});
  }
  return found;
}

}  // namespace railyard::checkpoint
