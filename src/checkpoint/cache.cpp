#include "checkpoint/cache.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "store/location.hpp"
#include "store/posix/posix_store.hpp"
#include "transfer/extents.hpp"
#include "transfer/muster.hpp"
#include "transfer/plan.hpp"

namespace railyard::checkpoint {
namespace {

constexpr const char* mark_key = "dataset";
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

bool is_id(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_sound(const Piece& piece) {
  return !path_objection(piece.entry.path) && piece.offset % checksum_block_bytes == 0 &&
         piece.offset <= piece.entry.size && piece.length <= piece.entry.size - piece.offset &&
         piece.checksums.size() == divide_up(piece.length, checksum_block_bytes);
}

bool is_sound(const Share& share, Rank ranks) {
  std::uint64_t bytes = 0;
  for (const Piece& piece : share.pieces) bytes += piece.length;
  const auto exists = [&](Rank rank) { return rank < ranks; };
  return exists(share.rank) && bytes == share.bytes &&
         std::ranges::all_of(share.companions, exists) &&
         std::ranges::all_of(share.pieces, [](const Piece& piece) { return is_sound(piece); });
}

bool is_sound(const Manifest& manifest, Rank ranks) {
  return is_sound(manifest.share, ranks) &&
         std::ranges::all_of(manifest.memberships, [&](const Membership& membership) {
           const ParitySet& set = membership.set;
           return is_sound(membership.parity) && set.code.data_cells > 0 &&
                  std::max(set.code.data_cells, set.code.parity_cells) < ErasureCode::most_cells &&
                  set.code.cells() <= set.members.size() &&
                  std::ranges::all_of(
                      set.members, [&](const Share& share) { return is_sound(share, ranks); });
         });
}

}  // namespace

Shelf::Shelf(std::string folder, const Context& context)
    : folder_(std::move(folder)), context_(context), store_(posix::open_store(folder_, context)) {}

std::string Shelf::parity_key(Rank rank, std::uint32_t set) {
  return fmt::format("{}/{}-{}", parity_folder, rank, set);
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
    if (!found || found->type != piece.entry.type || found->fingerprint.size != piece.entry.size) {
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
  const bool fits = found && is_id(found->attempt) && is_id(found->id) && is_id(found->run) &&
                    folder_.ends_with(found->attempt) && found->tag.ranks > 0 &&
                    found->part_of_rank.size() == found->tag.ranks &&
                    found->parts <= found->tag.ranks &&
                    std::ranges::max(found->part_of_rank) < found->parts;
  return fits ? found : std::nullopt;
}

void Shelf::condemn() const { store_->remove({mark_key}); }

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
  base_ = location.text();
  home_ = fmt::format("{}/railyard-{}", location.path, ::geteuid());
  folder_ = fmt::format("{}/{}", home_, short_digest(container));
}

// The base may be open to all, as /dev/shm is.
void Cache::require_own() const {
  struct stat status{};
  if (::lstat(home_.c_str(), &status) != 0) return;
  if (!S_ISDIR(status.st_mode) || status.st_uid != ::geteuid()) {
    fail(ErrorKind::denied, "{} is not a folder of this user's; remove it, or use another cache",
         home_);
  }
}

std::string Cache::prepare(const Context& context) const {
  std::error_code error;
  std::filesystem::create_directories(base_, error);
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
  require_own();
  std::vector<Found> found;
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
