#include "container/format/catalogue.hpp"

#include <algorithm>
#include <utility>

#include "base/codec.hpp"
#include "container/format/format1/json_record.hpp"
#include "container/format/layout.hpp"

namespace railyard {
namespace {

std::string folder_key(std::string_view stem) { return std::string("f").append(stem); }
std::string name_key(std::string_view name) { return std::string("n").append(name); }
std::string dataset_key(std::string_view origin) { return std::string("o").append(origin); }
std::string deleted_key(const PendingVersion& transfer) {
  return std::string("r").append(to_big_endian(transfer.sequence)).append(transfer.id);
}
std::string freed_key(const PendingVersion& transfer) {
  return std::string("b").append(to_big_endian(transfer.sequence)).append(transfer.id);
}
std::string version_key(std::uint64_t sequence) {
  return std::string("v").append(to_big_endian(sequence));
}

}  // namespace

VersionRecord Catalogue::parse(std::string_view value) const {
  const std::string location = tree_.location();
  auto version = decode<VersionRecord>(value, location);
  if (value.starts_with(format1::marker)) format1::note_edits(version);
  if (!is_valid_transfer(version.transfer)) fail_damaged(location, "a version in it is malformed");
  return version;
}

std::optional<VersionRecord> Catalogue::version_at(const std::string& key) {
  const auto value = tree_.find(key);
  return value ? std::optional(parse(*value)) : std::nullopt;
}

std::optional<VersionRecord> Catalogue::by_name(std::string_view name) {
  const auto value = tree_.find(name_key(name));
  if (!value) return std::nullopt;
  const std::string location = tree_.location();
  auto version = by_sequence(decode<std::uint64_t>(*value, location));
  if (!version) fail_damaged(location, "a name in it has no version");
  return version;
}

std::optional<VersionRecord> Catalogue::by_sequence(std::uint64_t sequence) {
  return version_at(version_key(sequence));
}

std::optional<VersionRecord> Catalogue::newest_version() {
  return newest_ && is_edited_head(*newest_) ? by_sequence(newest_->transfer.sequence) : newest_;
}

std::optional<VersionRecord> Catalogue::outcome_of(const PendingVersion& transfer) {
  auto version = by_sequence(transfer.sequence);
  if (!version || version->transfer.id != transfer.id) version = version_at(deleted_key(transfer));
  if (!version) version = version_at(freed_key(transfer));
  return version && version->is_committed() ? version : std::nullopt;
}

std::vector<PendingVersion> Catalogue::removed() {
  std::vector<PendingVersion> all;
  for (const auto& versions : {marked_deleted(), versions_under("b")}) {
    for (const VersionRecord& version : versions) {
      if (version.is_committed()) all.push_back(version.transfer);
    }
  }
  return all;
}

bool Catalogue::has_dataset(std::string_view origin) {
  return tree_.find(dataset_key(origin)).has_value();
}

std::vector<VersionRecord> Catalogue::versions() { return versions_under("v"); }

std::vector<VersionRecord> Catalogue::in_use() {
  std::vector<VersionRecord> all = versions();
  if (newest_ && is_edited_head(*newest_)) all.push_back(*newest_);
  return all;
}

std::vector<VersionRecord> Catalogue::marked_deleted() { return versions_under("r"); }

std::vector<VersionRecord> Catalogue::versions_under(std::string_view prefix) {
  std::vector<VersionRecord> found;
  tree_.scan(prefix, [&](const Row& row) {
    if (!row.key.starts_with(prefix)) return false;
    found.push_back(parse(row.value));
    return true;
  });
  return found;
}

std::uint64_t Catalogue::folders_used(std::string_view stem) {
  const auto value = tree_.find(folder_key(stem));
  return value ? decode<std::uint64_t>(*value, tree_.location()) : 0;
}

void Catalogue::add(const VersionRecord& version) {
  changes_[name_key(version.transfer.name)] = encode(version.transfer.sequence);
  changes_[version_key(version.transfer.sequence)] = encode(version);
  if (version.transfer.dataset.ranks > 0) changes_[dataset_key(version.transfer.origin)] = "";
}

void Catalogue::rename(VersionRecord& version, std::string name) {
  changes_[name_key(std::exchange(version.transfer.name, std::move(name)))].reset();
  add(version);
}

void Catalogue::mark_freed(const VersionRecord& version) {
  changes_[deleted_key(version.transfer)].reset();
  if (!version.is_committed()) return;
  VersionRecord freed = version;
  freed.tree.pending.clear();
  freed.shares = freed.mostly_dead = {};
  changes_[freed_key(version.transfer)] = encode(freed);
}

bool Catalogue::mark_partly_freed(const PendingVersion& transfer, std::uint64_t held_bytes) {
  auto version = version_at(deleted_key(transfer));
  if (!version || version->held_bytes.value_or(~0ULL) <= held_bytes) return false;
  version->held_bytes = held_bytes;
  changes_[deleted_key(transfer)] = encode(*version);
  return true;
}

void Catalogue::mark_deleted(const VersionRecord& version) {
  changes_[deleted_key(version.transfer)] = encode(version);
  if (!version.is_committed()) return;
  changes_[version_key(version.transfer.sequence)].reset();
  changes_.try_emplace(name_key(version.transfer.name));
}

void Catalogue::set_folders_used(std::string_view stem, std::uint64_t count) {
  changes_[folder_key(stem)] = encode(count);
}

void Catalogue::write(Record& next, Runtime& runtime) {
  if (changes_.empty()) return;
  TreeWriter writer(store_, layout::catalogue_stem(next.number), runtime);
  next.catalogue = writer.update(tree_, std::exchange(changes_, {}));
  writer.flush();
}

}  // namespace railyard
