#include "container/pool/pooled_store.hpp"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "base/error.hpp"
#include "base/text.hpp"
#include "container/format/layout.hpp"
#include "container/format/object_class.hpp"
#include "container/pool/pool.hpp"
#include "container/pool/targets.hpp"
#include "data/segment.hpp"
#include "io/parallel.hpp"

namespace railyard {
namespace {

bool is_mirrored(std::string_view key) {
  if (is_folder_key(key)) return false;
  if (key.starts_with(layout::log) || key.starts_with(layout::catalogue)) return true;
  return key.starts_with(layout::data) &&
         (parent_of(parent_of(key)) == layout::data || key.starts_with(layout::edits)) &&
         name_in_parent(key).starts_with("tree-");
}

using Numbers = std::vector<std::uint32_t>;

std::pair<std::uint32_t, FileSpec> split_key(FileSpec file) {
  const auto [number, own] = layout::split_target(file.key);
  file.key = std::string(own);
  return {number, std::move(file)};
}

class PooledStore final : public Store, public TransferCalls {
 public:
  PooledStore(EngineHandle& engine, Location location)
      : engine_(engine),
        location_(std::move(location)),
        first_home_(engine.open(location_)),
        home_(first_home_.get()) {}

  Store& home() const { return *home_; }
  EngineHandle& engine() { return engine_; }

  const Pool* pool() {
    const std::lock_guard lock(mutex_);
    if (!loaded_) load();
    return pool_ ? &*pool_ : nullptr;
  }

  std::vector<Store*> with_targets() override {
    const Stores targets = pool() != nullptr ? targets_->current() : Stores();
    if (!is_log_checked_) refuse_if_behind(targets);
    return with_self(targets);
  }

  [[nodiscard]] StoreTraits traits() const override {
    StoreTraits traits = home().traits();
    traits.concurrency = std::max(traits.concurrency, targets_concurrency_.load());
    return traits;
  }

  [[nodiscard]] std::string url(std::string_view key) const override {
    const auto [store, own] = route(key);
    return store.url(own);
  }

  [[nodiscard]] std::optional<std::string> validate_key(std::string_view key) const override {
    const auto [store, own] = route(key);
    return store.validate_key(own);
  }

  std::unique_ptr<Runtime::Task> prepare_writes() override {
    pool();
    auto task = home().prepare_writes();
    is_mirror();
    return task;
  }

  AtomicityTest* atomicity_test() override { return home().atomicity_test(); }
  FileSystemCalls* file_system_calls() override { return home().file_system_calls(); }

  std::optional<std::size_t> request_window(bool to_write) override {
    return targets_concurrency_ == 0 ? home().request_window(to_write) : std::nullopt;
  }

  std::optional<ObjectInfo> stat(std::string_view key, bool follow_link) override {
    const auto [store, own] = route(key);
    auto info = store.stat(own, follow_link);
    if (info) info->key.insert(0, key.substr(0, key.size() - own.size()));
    return info;
  }

  void list(std::string_view folder, Listing listing, const Visitor& visit) override {
    bool has_log = false;
    home().list(folder, listing, [&](const ObjectInfo& info) {
      has_log = has_log || info.key == layout::log;
      return visit(info);
    });
    if (folder == layout::home && listing == Listing::folder && !has_log) refuse_if_lost();
  }

  void list_unsorted(std::string_view folder, Listing listing, const Visitor& visit) override {
    if (folder == layout::home && listing == Listing::folder) return list(folder, listing, visit);
    home().list_unsorted(folder, listing, visit);
  }

  std::unique_ptr<Reader> open(std::string_view key, const Fingerprint& expected) override {
    const auto [store, own] = route(key);
    return store.open(own, expected);
  }

  std::optional<std::string> get(std::string_view key) override {
    std::optional<std::string> bytes;
    // A reader begins with the hint, and will need the pool, so the two share one wait.
    if (key == layout::hint && location_.bucket && !has_looked_for_pool_.exchange(true)) {
      run_together(home(), {[&] { bytes = home().get(key); }, [&] { try_to_load(); }});
      return bytes;
    }
    bytes = home().get(key);
    if (bytes && !is_log_checked_ && key.starts_with(layout::log)) {
      const auto number = parse_unsigned(name_in_parent(parent_of(key)));
      newest_read_ = std::max(newest_read_.load(), number.value_or(0));
    }
    return bytes;
  }

  std::optional<CrcLayout> crc_layout(std::string_view key, const Fingerprint& expected) override {
    return home().crc_layout(key, expected);
  }

  void confirm_read(std::string_view key, const Fingerprint& expected, std::uint64_t range_bytes,
                    const std::vector<std::uint64_t>& crcs) override {
    home().confirm_read(key, expected, range_bytes, crcs);
  }

  bool create(std::string_view key, std::string_view bytes) override {
    learn_group();
    if (key == layout::record(1)) check_new_container();
    const Numbers mirrors = mirrors_of(key);
    if (key.starts_with(layout::log)) refuse_if_mirror();
    if (!home().create(key, bytes)) return false;
    try {
      mirror(mirrors, key, bytes);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::cancelled) throw;
      fail(ErrorKind::outcome_unknown,
           "{} was written, but not mirrored; the same command settles it ({})", url(key),
           error.what());
    }
    return true;
  }

  void put_unsynced(std::string_view key, std::string_view bytes) override {
    learn_group();
    home().put_unsynced(key, bytes);
  }

  std::unique_ptr<Writer> writer(std::string_view transfer_id) override {
    learn_group();
    return std::make_unique<RoutingWriter>(*this, transfer_id);
  }

  TransferCalls& transfer_calls() override { return *this; }

  std::string begin_upload(const FileSpec& file, std::string_view transfer_id) override {
    learn_group();
    const auto [number, own] = split_key(file);
    return for_writing(number).transfer_calls().begin_upload(own, transfer_id);
  }

  void finish_upload(const FileSpec& file, std::string_view upload,
                     const std::vector<std::string>& parts, std::string_view transfer_id) override {
    const auto [number, own] = split_key(file);
    Store& store = for_writing(number);
    store.transfer_calls().finish_upload(own, upload, parts, transfer_id);
    if (number > 0) targets_->require_still_mounted(number, store);
  }

  void abort_upload(std::string_view key, std::string_view upload) override {
    const auto [store, own] = route(key);
    if (store.is_enabled()) store.transfer_calls().abort_upload(own, upload);
  }

  bool is_written(const FileSpec& file, std::string_view transfer_id) override {
    const auto [store, own] = route(file);
    return store.transfer_calls().is_written(own, transfer_id);
  }

  // A key may lead to any target, and those need not be like the container's own location.
  bool has_md5_tags() override {
    return (pool() == nullptr || pool()->targets.empty()) && home().transfer_calls().has_md5_tags();
  }

  bool upload_completed(const FileSpec& file, std::string_view upload,
                        std::string_view transfer_id) override {
    const auto [store, own] = route(file);
    return store.transfer_calls().upload_completed(own, upload, transfer_id);
  }

  [[nodiscard]] std::optional<std::string> staging_key(std::string_view key,
                                                       std::string_view upload) const override {
    const auto [store, own] = route(key);
    auto staging = store.transfer_calls().staging_key(own, upload);
    if (staging) staging->insert(0, key.substr(0, key.size() - own.size()));
    return staging;
  }

  void set_dir_attributes(const FileSpec& folder) override {
    home().transfer_calls().set_dir_attributes(folder);
  }

  void remove_temp_files(std::string_view folder, std::string_view transfer_id) override {
    const auto [store, own] = route(folder);
    store.transfer_calls().remove_temp_files(own, transfer_id);
  }

  void remove(const std::vector<std::string>& keys) override {
    std::vector<std::string> mirrored;
    std::ranges::copy_if(keys, std::back_inserter(mirrored), is_mirrored);
    for (const std::uint32_t number : mirrored.empty() ? Numbers() : mirrors_of(mirrored.front()))
      ignore_if_disabled(number, [&] { for_writing(number).remove(mirrored); });
    home().remove(keys);
  }

 private:
  class RoutingWriter final : public Writer {
   public:
    RoutingWriter(PooledStore& store, std::string_view transfer_id)
        : store_(store), transfer_id_(transfer_id) {}

    void put(const FileSpec& file, Payload& payload) override {
      for (const std::uint32_t number : store_.mirrors_of(file.key))
        store_.ignore_if_disabled(number, [&] { writer_for(number, false).put(file, payload); });
      const auto [number, own] = split_key(file);
      writer_for(number, true).put(own, payload);
    }

    void sync_existing(const FileSpec& file) override {
      // The file's writer may have died before mirroring it, too.
      if (const Numbers mirrors = store_.mirrors_of(file.key); !mirrors.empty()) {
        if (const auto bytes = store_.get(file.key)) store_.mirror(mirrors, file.key, *bytes);
      }
      const auto [number, own] = split_key(file);
      writer_for(number, true).sync_existing(own);
    }

    std::string put_part(const FileSpec& file, std::string_view upload, Part part,
                         Payload& payload) override {
      const auto [number, own] = split_key(file);
      return writer_for(number, true).put_part(own, upload, part, payload);
    }

    void flush() override {
      for (const auto& each : target_writers_) {
        const std::uint32_t number = each.first;
        const TargetWriter& target_writer = each.second;
        const auto flush = [&] {
          target_writer.writer->flush();
          if (number > 0) store_.targets_->require_still_mounted(number, *target_writer.store);
        };
        target_writer.has_data ? flush() : store_.ignore_if_disabled(number, flush);
      }
    }

   private:
    struct TargetWriter {
      Store* store = nullptr;
      std::unique_ptr<Writer> writer;
      bool has_data = false;  ///< False if only mirrors were written.
    };

    Writer& writer_for(std::uint32_t number, bool is_data) {
      const std::lock_guard lock(mutex_);
      if (!target_writers_.contains(number)) {
        Store& store = store_.for_writing(number);
        target_writers_.emplace(number, TargetWriter{&store, store.writer(transfer_id_)});
      }
      TargetWriter& target_writer = target_writers_.at(number);
      target_writer.has_data = target_writer.has_data || is_data;
      return *target_writer.writer;
    }

    PooledStore& store_;
    std::string transfer_id_;
    std::mutex mutex_;
    std::map<std::uint32_t, TargetWriter> target_writers_;
  };

  // Loads the pool before the first write, since the pool's Unix group applies to every file.
  void learn_group() {
    if (!location_.bucket) pool();
  }

  void check_new_container() {
    if (const Pool* parent = pool()) check_label(*parent, location_.name());
    if (has_pool_record(home())) {
      fail(ErrorKind::invalid, "{0} is a pool; name a container in it, as {0}/LABEL",
           location_.text());
    }
  }

  void try_to_load() {
    try {
      pool();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the call that needs it tries again.
    }
  }

  void load() {
    if (!location_.is_root()) pool_ = find_pool(engine_, location_.parent());
    if (pool_) {
      const Pool& pool = *pool_;
      targets_ = std::make_unique<Targets>(engine_, pool, location_.name());
      if (!pool.targets.empty()) targets_concurrency_ = concurrency_for(targets_->known());
      if (const auto endpoints =
              location_.bucket ? discovered_endpoints(engine_.config(), pool) : "";
          !endpoints.empty() || pool.group_id()) {
        discovered_home_ = engine_.open(location_, endpoints, pool.group_id());
        home_ = discovered_home_.get();
      }
    }
    loaded_ = true;
  }

  Stores with_self(Stores targets) {
    targets.insert(targets.begin(), this);
    return targets;
  }

  Store& target(std::uint32_t number) {
    return target_of(with_self(pool() != nullptr ? targets_->known() : Stores()), number);
  }

  Store& for_writing(std::uint32_t number) {
    if (number == 0) return home();
    target(number);
    return targets_->for_writing(number);
  }

  [[nodiscard]] std::pair<Store&, std::string_view> route(std::string_view key) const {
    const auto [number, own] = layout::split_target(key);
    // NOLINTNEXTLINE(*-const-cast): finding the pool changes nothing that a caller can see.
    return {number == 0 ? home() : const_cast<PooledStore*>(this)->target(number), own};
  }

  [[nodiscard]] std::pair<Store&, FileSpec> route(FileSpec file) const {
    const auto [store, own] = route(std::string_view(file.key));
    file.key = std::string(own);
    return {store, std::move(file)};
  }

  Numbers mirrors_of(std::string_view key) {
    if (!is_mirrored(key)) return {};
    const Stores stores = with_targets();
    Numbers mirrors;
    for (std::uint32_t number = 1; number < stores.size(); ++number) {
      if (stores[number]->is_enabled()) mirrors.push_back(number);
    }
    return mirrors;
  }

  // Ignores a failure to write a mirror if the target has become disabled since it was probed.
  void ignore_if_disabled(std::uint32_t number, const std::function<void()>& write) {
    try {
      write();
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::cancelled || !targets_->is_disabled(number)) throw;
    }
  }

  void mirror(const Numbers& mirrors, std::string_view key, std::string_view bytes) {
    parallel_for(mirrors.size(), mirrors.size(), [&](std::size_t index) {
      ignore_if_disabled(mirrors[index], [&] {
        Store& store = for_writing(mirrors[index]);
        put_durably(store, {{std::string(key), std::string(bytes)}});
        targets_->require_still_mounted(mirrors[index], store);
      });
    });
  }

  bool is_mirror() {
    if (is_no_mirror_ || location_.is_root() || pool() != nullptr) return false;
    try {
      is_no_mirror_ = !engine_.open(location_.parent())->stat(Pool::marker, false);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::denied) throw;
      is_no_mirror_ = true;
    }
    return !is_no_mirror_;
  }

  // Refuses to append to a target's mirror of the log. The mirror looks just like the container,
  // and a repair would believe the new records.
  void refuse_if_mirror() {
    if (!is_mirror()) return;
    fail(ErrorKind::invalid,
         "{} is a target of a pool; change the container at the pool's own location",
         location_.parent().text());
  }

  // Throws if the log is gone but a target has mirrors of it. Otherwise a reader would find no
  // version, and a writer would begin a new log over the mirrors.
  void refuse_if_lost() {
    for (Store* target : with_targets()) {
      if (target == this || !target->is_enabled()) continue;
      // Another process may be making the container at this very moment.
      if (is_empty_folder(*target, layout::log) || !is_empty_folder(home(), layout::log)) continue;
      fail(ErrorKind::damaged,
           "{} has lost its log, which the pool's targets still have; railyard verify --repair "
           "brings it back",
           url(""));
    }
  }

  // Throws if a target has a later record than the container's own location, as after that location
  // was restored from a backup. Garbage collection would take the later versions for orphans. A
  // mirror is never ahead otherwise, since a record is mirrored only after it is written.
  void refuse_if_behind(const Stores& targets) {
    const std::uint64_t newest = newest_read_;
    if (newest == 0) return;
    const auto container_of = [](Store& store, std::uint64_t number) {
      return read_record(store, number).value_or(Record{}).container;
    };
    std::vector<std::string> continued(targets.size());
    parallel_for(targets.size(), targets.size(), [&](std::size_t index) {
      try {
        Store& target = *targets[index];
        continued[index] = container_of(target, newest + 1);
        if (!continued[index].empty()) return;
        // The next record may have been trimmed, unless this one is there and could have been.
        const auto same = read_record(target, newest);
        if (same && (same->number > same->permanent_through || same->next_anchor.number == 0))
          return;
        if (const auto highest = highest_record_number(target); highest > newest)
          continued[index] = container_of(target, highest.value());
      } catch (const Error& error) {
        if (error.kind() == ErrorKind::cancelled) throw;
      }
    });
    std::erase(continued, "");
    // A target that was disabled may have the log of a container that has been destroyed since.
    if (!continued.empty() && !home().get(layout::record(newest + 1)) &&
        highest_record_number(home()) <= newest &&
        std::ranges::count(continued, container_of(home(), newest)) > 0) {
      fail(ErrorKind::damaged,
           "{} has lost the end of its log, which the pool's targets still have; railyard verify "
           "--repair brings it back",
           url(""));
    }
    is_log_checked_ = true;
  }

  EngineHandle& engine_;
  Location location_;
  std::unique_ptr<Store> first_home_;
  std::unique_ptr<Store> discovered_home_;
  std::atomic<Store*> home_;
  std::mutex mutex_;
  bool loaded_ = false;
  std::atomic<bool> has_looked_for_pool_ = false;
  std::atomic<bool> is_no_mirror_ = false;
  std::atomic<bool> is_log_checked_ = false;
  std::atomic<std::uint64_t> newest_read_ = 0;
  std::optional<Pool> pool_;
  std::unique_ptr<Targets> targets_;
  std::atomic<std::size_t> targets_concurrency_ = 0;
};

}  // namespace

std::unique_ptr<Store> open_container_store(EngineHandle& engine, const Location& location) {
  return std::make_unique<PooledStore>(engine, location);
}

const Pool* pool_of(Store& store) {
  auto* pooled = dynamic_cast<PooledStore*>(&store);
  return pooled != nullptr ? pooled->pool() : nullptr;
}

Store& home_of(Store& store) {
  const auto* pooled = dynamic_cast<PooledStore*>(&store);
  return pooled != nullptr ? pooled->home() : store;
}

std::optional<Quota> quota_of(Store& store, const Record* next) {
  const Pool* pool = pool_of(store);
  if (pool == nullptr) return std::nullopt;
  EngineHandle& engine = dynamic_cast<PooledStore&>(store).engine();
  const std::uint64_t bytes = current_quota(engine, *pool);
  if (bytes == 0) return std::nullopt;
  return Quota{bytes, stored_bytes(engine, *pool, next)};
}

void refuse_past_quota(Store& store, const PendingVersion& transfer, const Record& next) {
  const auto quota = quota_of(store, &next);
  if (!quota) return;
  const std::uint64_t wanted =
      ObjectClass::parse(transfer.placement.object_class).stored_bytes(transfer.bytes);
  if (quota->used_bytes + wanted <= quota->bytes) return;
  fail(ErrorKind::no_space,
       "'{}' needs {}, but the pool {} holds {} of its quota of {}; railyard prune frees space",
       transfer.name, format_size(wanted), pool_of(store)->location.text(),
       format_size(quota->used_bytes), format_size(quota->bytes));
}

}  // namespace railyard
