#include "container/gc/plain_files.hpp"

#include <algorithm>
#include <set>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "cluster/rendezvous.hpp"
#include "container/container.hpp"
#include "container/format/index.hpp"
#include "container/format/layout.hpp"
#include "io/parallel.hpp"

namespace railyard {
namespace {

constexpr std::size_t files_removed_at_once = 1000;
constexpr std::size_t entries_per_intent_list_part = 16384;

/// A file, folder or link, as it is when its transfer has written it.
struct IntentEntry {
  std::string key;
  FileType type = FileType::file;
  std::uint64_t size = 0;
  std::int64_t modified_ns = Attributes::unknown_time;
  std::string link_target;

  static void fields(auto& self, auto& codec) {
    codec(self.key, self.type, self.size, self.modified_ns, self.link_target);
  }
};

std::string intent_list_folder(const PendingVersion& transfer) {
  return layout::data_of(transfer.id) + "inventory/";
}

bool has_visible_folder(const PendingVersion& transfer) {
  return has_plain_files(transfer.placement) && !transfer.folder.starts_with(layout::data);
}

bool needs_intent_list(Store& store, const PendingVersion& transfer) {
  if (!has_visible_folder(transfer)) return false;
  return holder_of_files(store, transfer).traits().file_system;
}

// The entry for a segment's plain file. Nothing if the segment is not the file's first, is stored
// in Railyard's own objects, or has a path that the store cannot name.
std::optional<IntentEntry> intent_entry_of(const Segment& segment, const VersionSink& sink) {
  if (segment.part > 0 || sink.write_mode_of(segment) != Sink::WriteMode::plain)
    return std::nullopt;
  const FileSpec file = sink.file_spec_for(segment);
  const std::string_view key = layout::split_target(file.key).second;
  if (key.starts_with(layout::home)) return std::nullopt;
  return IntentEntry{std::string(key), file.type, file.size,
                     file.attributes.value_or(Attributes{}).modified_ns, file.link_target};
}

/// Removes the entries that it is given from one transfer's folder. Works best in byte order.
class Remover {
 public:
  enum class Proof : std::uint8_t { name, written };

  Remover(Store& store, const PendingVersion& transfer, Proof proof)
      : holder_(holder_of_files(store, transfer)), transfer_(transfer), proof_(proof) {}

  [[nodiscard]] bool has_nothing_to_do() const {
    return !holder_.stat(transfer_.folder, false) && is_empty_folder(holder_, transfer_.folder);
  }

  void add(IntentEntry file) {
    if (!file.key.starts_with(transfer_.folder)) return;
    leave_folders(file.key);
    const bool has_folders = holder_.traits().file_system;
    if (has_folders) enter_folders(file.key);
    // S3 holds no links. Some servers keep a folder until it is deleted like an object.
    if (file.type != (has_folders ? FileType::folder : FileType::link))
      files_.push_back(std::move(file));
    if (files_.size() == files_removed_at_once) remove_files();
  }

  void add(const std::vector<Segment>& batch, const VersionSink& sink) {
    for (const Segment& segment : batch) {
      if (auto file = intent_entry_of(segment, sink)) add(std::move(*file));
    }
  }

  void finish() {
    leave_folders("");
    remove_files();
  }

 private:
  // A version that was saved from S3 has no entries for its folders.
  void enter_folders(const std::string& key) {
    for (std::size_t slash = folders_.empty() ? transfer_.folder.size() - 1
                                              : key.find('/', folders_.back().size());
         slash != key.npos; slash = key.find('/', slash + 1)) {
      folders_.push_back(key.substr(0, slash + 1));
    }
  }

  void leave_folders(std::string_view next) {
    for (; !folders_.empty() && !next.starts_with(folders_.back()); folders_.pop_back()) {
      remove_files();
      ignore_races([&] {
        holder_.transfer_calls().remove_temp_files(folders_.back(), transfer_.id);
        remove_if_empty(holder_, folders_.back());
      });
    }
  }

  [[nodiscard]] bool is_written(const IntentEntry& file) const {
    try {
      return holder_.transfer_calls().is_written(
          {.key = file.key,
           .type = file.type,
           .size = file.size,
           .attributes = Attributes{.modified_ns = file.modified_ns},
           .link_target = file.link_target},
          transfer_.id);
    } catch (const Error& error) {
      // A socket, a FIFO or a device has the name.
      if (error.kind() != ErrorKind::invalid) throw;
      return false;
    }
  }

  void remove_files() {
    std::vector<IntentEntry> files = std::exchange(files_, {});
    if (proof_ == Proof::written) {
      parallel_for(files.size(), holder_.traits().concurrency, [&](std::size_t index) {
        if (!is_written(files[index])) files[index].key.clear();
      });
    }
    std::vector<std::string> keys;
    for (IntentEntry& file : files) {
      if (!file.key.empty()) keys.push_back(std::move(file.key));
    }
    if (keys.empty()) return;
    try {
      holder_.remove(keys);
    } catch (const Error& error) {
      // A folder that stands where a file was is not Railyard's, and must not hold up the others.
      if (error.kind() != ErrorKind::conflict) throw;
      for (const std::string& key : keys) ignore_races([&] { holder_.remove({key}); });
    }
  }

  Store& holder_;
  const PendingVersion& transfer_;
  Proof proof_;
  std::vector<IntentEntry> files_;
  std::vector<std::string> folders_;
};

std::vector<IntentEntry> read_intent_list_part(Store& holder, const std::string& key) {
  try {
    const auto content = read_framed(holder, key);
    return content ? decode<std::vector<IntentEntry>>(*content, key) : std::vector<IntentEntry>();
  } catch (const Error& error) {
    // A part of the list that is still being written, under a temporary name, has no files yet.
    if (error.kind() != ErrorKind::damaged) throw;
    return {};
  }
}

}  // namespace

void write_intent_list(Store& store, const PendingVersion& transfer, const Plan& plan,
                       std::optional<std::uint32_t> node, Runtime& runtime) {
  if (!needs_intent_list(store, transfer)) return;
  const VersionSink sink(store, {transfer, 0, node}, runtime);
  std::vector<IntentEntry> files;
  for (std::size_t batch = 0; batch < plan.batch_count(); ++batch) {
    for (const Segment& segment : plan.batch(batch)) {
      if (auto file = intent_entry_of(segment, sink)) files.push_back(std::move(*file));
    }
    const bool last = batch + 1 == plan.batch_count();
    if (files.size() < (last ? 1 : entries_per_intent_list_part)) continue;
    const std::string key =
        fmt::format("{}{}-{}", intent_list_folder(transfer), node.value_or(0), batch);
    put_durably(store, {{layout::on_target(transfer.placement.targets.front(), key),
                         to_frame(encode(std::exchange(files, {})))}});
  }
}

void remove_intent_list(Store& store, const PendingVersion& transfer) {
  if (needs_intent_list(store, transfer))
    remove_tree(holder_of_files(store, transfer), intent_list_folder(transfer));
}

void remove_plain_files(Store& store, const VersionRecord& version, const IsLive& is_live,
                        Runtime& runtime) {
  const PendingVersion& transfer = version.transfer;
  if (!has_visible_folder(transfer)) return;
  Remover remover(store, transfer, Remover::Proof::name);
  if (remover.has_nothing_to_do()) return;
  const VersionSink sink(store, {transfer}, runtime);
  scan_index(store, version.tree, [&](const IndexEntry& file) {
    auto listed = intent_entry_of({.entry = file.entry}, sink);
    if (listed && !is_live(listed->key)) remover.add(std::move(*listed));
  });
  remover.finish();
}

void remove_unfinished_files(Store& store, const PendingVersion& transfer) {
  if (!has_visible_folder(transfer)) return;
  Remover remover(store, transfer, Remover::Proof::written);
  Store& holder = holder_of_files(store, transfer);
  if (!holder.traits().file_system) {
    holder.list(transfer.folder, Listing::tree, [&](const ObjectInfo& info) {
      if (info.type == FileType::file) remover.add({info.key, info.type, info.fingerprint.size});
      return true;
    });
  } else if (!remover.has_nothing_to_do()) {
    holder.list(intent_list_folder(transfer), Listing::folder, [&](const ObjectInfo& info) {
      if (info.type != FileType::file) return true;
      for (IntentEntry& file : read_intent_list_part(holder, info.key))
        remover.add(std::move(file));
      return true;
    });
  }
  remover.finish();
}

std::unique_ptr<Plan> WrittenFiles::track(std::unique_ptr<Plan> plan, Store& store,
                                          const PendingVersion& transfer,
                                          std::optional<std::uint32_t> node,
                                          ProgressCounters& counters) {
  if (!needs_intent_list(store, transfer)) return plan;
  const std::shared_ptr<const Plan> shared = std::move(plan);
  const auto read = [this, shared, node,
                     kept = std::make_shared<std::set<std::size_t>>()](std::size_t batch) {
    std::string frame = shared->frame_of(batch);
    const std::lock_guard lock(mutex_);
    if (kept->insert(batch).second) {
      frames_.append(frame);
      nodes_.push_back(node);
    }
    return frame;
  };
  return std::make_unique<Plan>(shared->head(), read, counters);
}

void WrittenFiles::remove_files(Store& store, const PendingVersion& transfer, Runtime& runtime) {
  if (!needs_intent_list(store, transfer)) return;
  Remover remover(store, transfer, Remover::Proof::written);
  if (remover.has_nothing_to_do()) return;
  if (whole_ != nullptr) {
    const VersionSink sink(store, {transfer}, runtime);
    for (std::size_t batch = 0; batch < whole_->batch_count(); ++batch)
      remover.add(whole_->batch(batch), sink);
  }
  const std::lock_guard lock(mutex_);
  for (std::size_t index = 0; index < frames_.size(); ++index) {
    const std::string plan = from_frame(frames_.at(index), "the plan");
    remover.add(decode<std::vector<Segment>>(plan, "the plan"),
                VersionSink(store, {transfer, 0, nodes_[index]}, runtime));
  }
  remover.finish();
}

}  // namespace railyard
