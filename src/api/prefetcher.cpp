// Prefetcher: turns a location and names into an Origin, and starts again in a forked child.

#include <algorithm>
#include <numeric>
#include <variant>

#include "api/call.hpp"
#include "base/error.hpp"
#include "base/per_process.hpp"
#include "base/text.hpp"
#include "container/format/index.hpp"
#include "data/extents.hpp"
#include "data/prefetch.hpp"

namespace railyard {
namespace {

// The index is read in the order of its keys, for many names at once, since shuffled names would
// each load a shard. The first window is small, so that the first object comes soon.
constexpr std::size_t first_window_names = 1024;
constexpr std::size_t largest_window_names = 32768;

// A large budget is for holding batches. With hundreds of small requests at once, each waits so
// long that the first batches come late, and the threads spend their time waking each other.
constexpr std::size_t max_requests_ahead = 64;

/// The state that a forked child inherits. Nothing in it is guarded by a lock.
struct PrefetchRequest {
  Config config;
  Client::NoticeHandler on_notice;
  Location location;
  std::vector<std::string> names;
  PrefetchOptions options;
  std::atomic<std::size_t> finished = 0;
  std::atomic<bool> cancelled = false;
  TreeRef tree;
  std::atomic<bool> has_tree = false;
};

// The part of a file that is wanted at this index of the names.
Origin::Located wanted_of(std::uint64_t size, const std::vector<Extent>& extents,
                          const PrefetchOptions& options, std::size_t index) {
  const auto range = options.ranges.empty() ? PrefetchOptions::Range() : options.ranges[index];
  const std::uint64_t from = std::min(range.offset, size);
  const std::uint64_t bytes = std::min(range.bytes, size - from);
  if (bytes == size) return {size, extents};
  Origin::Located part{bytes, slice_extents(extents, from, from + bytes), false, true};
  for (Extent& extent : part.extents) extent.file_offset -= from;
  return part;
}

class PlainOrigin final : public Origin {
 public:
  PlainOrigin(Store& store, const PrefetchRequest& request)
      : store_(store), sources_{&store}, request_(request) {}

  Located locate(std::size_t index, std::uint64_t likely_bytes,
                 const SmallReads::Placer& place) override {
    const std::string& name = request_.names[index];
    if (!request_.options.ranges.empty()) {
      const Fingerprint whole = shared_fingerprint_of(name);
      return wanted_of(whole.size, {Extent::of_plain(0, name, whole)}, request_.options, index);
    }
    std::optional<Fingerprint> found;
    bool was_read = false;
    if (auto* reads = place ? dynamic_cast<SmallReads*>(&store_) : nullptr) {
      found = reads->read_if_placed(name, likely_bytes, [&](std::uint64_t size) {
        const auto room = place(size);
        was_read = room.has_value();
        return room;
      });
    }
    if (!found) found = fingerprint_of(name);
    return {found->size, {Extent::of_plain(0, name, *found)}, was_read};
  }

  const Sources& sources() override { return sources_; }

 private:
  Fingerprint fingerprint_of(const std::string& name) {
    const auto info = store_.stat(name, true);
    if (!info) fail(ErrorKind::not_found, "{} does not exist; check the name", store_.url(name));
    if (info->type != FileType::file) {
      fail(ErrorKind::invalid, "{} is not a file; name one", store_.url(name));
    }
    return info->fingerprint;
  }

  // All ranges of an object are of one revision, and one request asks for it.
  Fingerprint shared_fingerprint_of(const std::string& name) {
    std::unique_lock lock(mutex_);
    auto& [asking, fingerprint] = fingerprints_[name];
    lock.unlock();
    const std::lock_guard own(asking);
    if (!fingerprint) fingerprint = fingerprint_of(name);
    return *fingerprint;
  }

  Store& store_;
  Sources sources_;
  const PrefetchRequest& request_;
  std::mutex mutex_;
  std::map<std::string_view, std::pair<std::mutex, std::optional<Fingerprint>>> fingerprints_;
};

class VersionOrigin final : public Origin {
 public:
  VersionOrigin(Call& call, PrefetchRequest& request)
      : call_(call), request_(request), end_(request.finished.load()) {}

  Located locate(std::size_t index, std::uint64_t /*likely_bytes*/,
                 const SmallReads::Placer& /*place*/) override {
    // One thread reads the next window while the others use up this one.
    if (index >= end_) {
      const std::lock_guard lock(reading_);
      while (index >= end_) read_window();
    } else if (end_ < request_.names.size() && end_ - index < window_names_ / 4) {
      const std::unique_lock lock(reading_, std::try_to_lock);
      if (lock && end_ - index < window_names_ / 4) read_window();
    }

    const std::lock_guard lock(mutex_);
    auto found = std::move(found_.extract(index).mapped());
    if (const auto* failure = std::get_if<std::exception_ptr>(&found)) {
      std::rethrow_exception(*failure);
    }
    return std::get<Located>(std::move(found));
  }

  const Sources& sources() override { return sources_; }

 private:
  using Answer = std::variant<Located, std::exception_ptr>;

  void open() {
    opened_.emplace(call_, request_.location);
    opened_->require();
    if (!request_.has_tree) {
      request_.tree = opened_->require(request_.options.version).tree;
      request_.has_tree = true;
    }
    sources_ = opened_->store->with_targets();
    index_.emplace(*opened_->store, request_.tree);
  }

  void read_window() {
    const std::vector<std::string>& names = request_.names;
    std::vector<std::size_t> window(std::min<std::size_t>(window_names_, names.size() - end_));
    std::iota(window.begin(), window.end(), end_.load());
    std::ranges::sort(window, {},
                      [&](std::size_t index) { return std::string_view(names[index]); });

    // If the index cannot be read, fail the rest of the window at once, without trying it again.
    std::exception_ptr failure;
    std::map<std::size_t, Answer> answers;
    for (const std::size_t index : window) {
      try {
        if (!failure) answers[index] = look_up(index);
      } catch (const Error&) {
        failure = std::current_exception();
      }
      if (failure) answers[index] = failure;
    }
    const std::lock_guard lock(mutex_);
    found_.merge(answers);
    end_ += window.size();
    window_names_ = std::min(2 * window_names_, largest_window_names);
  }

  Answer look_up(std::size_t index) {
    const std::string& name = request_.names[index];
    if (!index_) open();
    if (!last_file_ || last_file_->entry.path != name) last_file_ = index_->find(name);
    if (last_file_ && last_file_->entry.type == FileType::file)
      return wanted_of(last_file_->entry.size, last_file_->extents, request_.options, index);
    return std::make_exception_ptr(Error(
        ErrorKind::not_found, printable(fmt::format("{} has no regular file {}; check the name",
                                                    request_.location.text(), name))));
  }

  Call& call_;
  PrefetchRequest& request_;
  std::mutex reading_;
  std::optional<OpenedContainer> opened_;
  std::optional<IndexReader> index_;
  std::optional<IndexEntry> last_file_;
  Sources sources_;
  std::atomic<std::size_t> window_names_ = first_window_names;
  std::atomic<std::size_t> end_;
  std::mutex mutex_;
  std::map<std::size_t, Answer> found_;
};

/// The state that each process has for itself. A forked child makes a new one.
struct Reading {
  explicit Reading(PrefetchRequest& request)
      : call(request.config, request.on_notice, monitor), store(call.open(request.location)) {
    if (request.options.container || !request.options.version.empty()) {
      origin = std::make_unique<VersionOrigin>(call, request);
    } else {
      origin = std::make_unique<PlainOrigin>(*store, request);
    }
    if (request.cancelled) monitor.stop.request_stop();
    prefetch.emplace(
        *origin,
        Prefetch::Setup{request.finished, request.names.size(), request.config.memory_bytes,
                        std::min(store->traits().concurrency, max_requests_ahead),
                        request.options.in_pieces},
        call.context());
  }
  Reading(const Reading&) = delete;
  ~Reading() { monitor.stop.request_stop(); }

  Monitor::State monitor;
  Call call;
  std::unique_ptr<Store> store;
  std::unique_ptr<Origin> origin;
  std::optional<Prefetch> prefetch;
};

}  // namespace

struct Prefetcher::State {
  Reading& reading() { return readings->get(); }

  PrefetchRequest request;
  std::optional<PerProcess<Reading>> readings;
};

Prefetcher::Prefetcher(std::string_view location, std::vector<std::string> names,
                       const PrefetchOptions& options, Settings settings,
                       Client::NoticeHandler on_notice)
    : state_(std::make_unique<State>()) {
  PrefetchRequest& request = state_->request;
  request.config = parse_config(std::move(settings));
  request.on_notice = std::move(on_notice);
  request.location = Location::parse(location).resolved();
  request.options = options;
  if (!options.ranges.empty() && options.ranges.size() != names.size())
    fail(ErrorKind::invalid, "there are {} ranges for {} names; give one for each",
         options.ranges.size(), names.size());
  for (const std::string& name : names) {
    const auto problem = is_folder_key(name) ? "it names a folder" : validate_relative_path(name);
    if (!problem) continue;
    fail(ErrorKind::invalid, "cannot read '{}': {}; give a file's path below {}", name, *problem,
         request.location.text());
  }
  request.names = std::move(names);
  state_->readings.emplace([&request] { return std::make_unique<Reading>(request); });
}

Prefetcher::Prefetcher(Prefetcher&&) noexcept = default;
Prefetcher& Prefetcher::operator=(Prefetcher&&) noexcept = default;
Prefetcher::~Prefetcher() = default;

std::optional<Fetched> Prefetcher::next() {
  return state_->reading().prefetch->next(state_->request.finished);
}

bool Prefetcher::wait_for(std::chrono::nanoseconds longest) {
  return state_->reading().prefetch->wait_for(longest);
}

void Prefetcher::cancel() {
  state_->request.cancelled = true;
  state_->reading().monitor.stop.request_stop();
}

Progress Prefetcher::progress() const { return state_->reading().monitor.counters.progress(); }

}  // namespace railyard
