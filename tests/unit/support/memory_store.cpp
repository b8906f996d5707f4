#include "support/memory_store.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/checksum.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace railyard {
namespace {

constexpr std::size_t max_s3_key_bytes = 1024;

}  // namespace

class MemoryStore::MemoryReader final : public Reader {
 public:
  MemoryReader(MemoryStore& store, std::string_view key, Fingerprint expected)
      : store_(store), key_(key), expected_(std::move(expected)) {}

  void read(std::uint64_t offset, std::span<char> buffer) override {
    const std::lock_guard lock(store_.mutex_);
    const Object* object = store_.find(key_);
    if (object == nullptr) fail_errno(ENOENT, "read", store_.url(key_));
    const auto& [size, tag] = object->info.fingerprint;
    if (size != expected_.size || (!expected_.tag.empty() && tag != expected_.tag) ||
        offset + buffer.size() > size) {
      fail_changed(store_.url(key_));
    }
    object->content.read(offset, buffer);
  }

 private:
  MemoryStore& store_;
  std::string key_;
  Fingerprint expected_;
};

class MemoryStore::MemoryWriter final : public Writer {
 public:
  MemoryWriter(MemoryStore& store, std::string_view transfer_id)
      : store_(store), transfer_id_(transfer_id) {}

  void put(const FileSpec& file, Payload& payload) override {
    Content content = store_.drain(file, payload);
    const std::lock_guard lock(store_.mutex_);
    if (store_.is_posix()) {
      store_.make_folders(file.type == FileType::folder ? file.key : parent_of(file.key));
      if (file.type != FileType::folder) files_.emplace_back(file, std::move(content));
    } else if (file.type == FileType::file) {
      store_.install(file, std::move(content), transfer_id_);
    }
  }

  void sync_existing(const FileSpec& file) override {
    const std::lock_guard lock(store_.mutex_);
    if (!store_.is_posix()) return;
    if (store_.find(file.key) == nullptr) throw TransferStateLost(store_.url(file.key));
    if (file.attributes) store_.objects_.at(file.key).info.attributes = *file.attributes;
    kept_.push_back(file.key);
  }

  std::string put_part(const FileSpec& file, std::string_view upload, Part part,
                       Payload& payload) override {
    Content content = store_.drain(file, payload);
    const std::lock_guard lock(store_.mutex_);
    const auto found = store_.uploads_.find(upload);
    if (found == store_.uploads_.end()) throw TransferStateLost(store_.url(file.key));
    StoredPart& stored = found->second[part.offset];
    stored = {std::move(content), stored.synced || !store_.is_posix()};
    parts_.emplace_back(upload, part.offset);
    return store_.is_posix() ? "" : fmt::format("{}@{}", upload, part.offset);
  }

  void flush() override {
    const std::lock_guard lock(store_.mutex_);
    for (auto& [file, content] : std::exchange(files_, {})) {
      store_.install(file, std::move(content), transfer_id_);
    }
    for (const std::string& key : std::exchange(kept_, {})) store_.unsynced_.erase(key);
    for (const auto& [upload, offset] : std::exchange(parts_, {})) {
      const auto found = store_.uploads_.find(upload);
      if (found != store_.uploads_.end()) found->second.at(offset).synced = true;
    }
  }

 private:
  MemoryStore& store_;
  std::string transfer_id_;
  std::vector<std::pair<FileSpec, Content>> files_;
  std::vector<std::string> kept_;
  std::vector<std::pair<std::string, std::uint64_t>> parts_;
};

void MemoryStore::set(const std::string& key, Content content) {
  const std::lock_guard lock(mutex_);
  install({.key = key}, std::move(content));
}

Content MemoryStore::content(std::string_view key) const {
  const std::lock_guard lock(mutex_);
  const Object* object = find(key);
  if (object == nullptr) fail_errno(ENOENT, "read", url(key));
  return object->content;
}

std::vector<std::string> MemoryStore::files(std::string_view prefix) const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> keys;
  for (auto at = objects_.lower_bound(prefix);
       at != objects_.end() && at->first.starts_with(prefix); ++at) {
    if (!is_folder_key(at->first)) keys.push_back(at->first);
  }
  return keys;
}

std::size_t MemoryStore::open_uploads() const {
  const std::lock_guard lock(mutex_);
  return uploads_.size();
}

void MemoryStore::crash(Runtime& chance) {
  const std::lock_guard lock(mutex_);
  for (auto& [id, upload] : uploads_) {
    std::erase_if(upload, [](const auto& part) { return !part.second.synced; });
  }
  for (auto& [key, undo] : std::exchange(unsynced_, {})) {
    enum Fate : std::uint8_t { undone, emptied, kept, fates };
    const std::uint64_t fate = undo.surely_lost ? 0 : chance.random() % fates;
    if (fate == emptied && find(key) != nullptr && !is_folder_key(key)) install({.key = key}, {});
    if (fate != undone) continue;
    if (undo.before) {
      make_folders(parent_of(key));
      objects_[key] = std::move(*undo.before);
    } else {
      objects_.erase(key);
      if (undo.surely_lost) objects_.erase(std::string(parent_of(key)));
    }
  }
}

void MemoryStore::unsync(const std::string& key) {
  const std::lock_guard lock(mutex_);
  unsynced_[key] = {.surely_lost = true};
}

std::string MemoryStore::url(std::string_view key) const {
  return fmt::format("{}{}{}{}", is_posix() ? "/" : "s3://", options_.name, key.empty() ? "" : "/",
                     without_slash(key));
}

std::optional<std::string> MemoryStore::validate_key(std::string_view key) const {
  if (!is_posix() && (key.size() > max_s3_key_bytes || !is_printable(key))) {
    return "an S3 key must be short UTF-8 text";
  }
  return validate_relative_path(key);
}

std::optional<ObjectInfo> MemoryStore::stat(std::string_view key, bool /*follow_link*/) {
  const std::lock_guard lock(mutex_);
  const Object* object = find(key);
  if (object == nullptr) object = find(std::string(key) + '/');
  return object == nullptr ? std::nullopt : std::optional(object->info);
}

// One name at a time, so that the visitor may use the store, or sleep.
void MemoryStore::list(std::string_view folder, Listing listing, const Visitor& visit) {
  std::string from = std::string(folder) + '\0';
  while (const auto info = next_in(folder, listing, from)) {
    if (!visit(*info)) return;
  }
}

std::optional<ObjectInfo> MemoryStore::next_in(std::string_view folder, Listing listing,
                                               std::string& from) {
  const std::lock_guard lock(mutex_);
  const auto next = objects_.lower_bound(from);
  if (next == objects_.end() || !next->first.starts_with(folder)) return std::nullopt;
  const std::string& key = next->first;
  const std::size_t slash = key.find('/', folder.size());
  if (listing != Listing::folder || slash == std::string::npos) {
    from = key + '\0';
    return next->second.info;
  }
  from = key.substr(0, slash) + static_cast<char>('/' + 1);
  return is_posix() ? next->second.info : ObjectInfo{key.substr(0, slash + 1), FileType::folder};
}

std::unique_ptr<Reader> MemoryStore::open(std::string_view key, const Fingerprint& expected) {
  return std::make_unique<MemoryReader>(*this, key, expected);
}

std::optional<std::string> MemoryStore::get(std::string_view key) {
  const std::lock_guard lock(mutex_);
  const Object* object = find(key);
  return object == nullptr ? std::nullopt : std::optional(object->content.bytes());
}

bool MemoryStore::create(std::string_view key, std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  if (find(key) != nullptr) return false;
  if (!files(parent_of(key)).empty()) {
    throw std::logic_error(fmt::format("{} is not the only key in its folder", key));
  }
  install({.key = std::string(key)}, Content(std::string(bytes)));
  return true;
}

void MemoryStore::put_unsynced(std::string_view key, std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  Unsynced undo = undo_for(key);
  Object& object = install({.key = std::string(key)}, Content(std::string(bytes)));
  if (clock != nullptr) object.info.attributes.modified_ns = clock->wall_time_ns();
  unsynced_.emplace(key, std::move(undo));
}

std::unique_ptr<Writer> MemoryStore::writer(std::string_view transfer_id) {
  return std::make_unique<MemoryWriter>(*this, transfer_id);
}

std::string MemoryStore::begin_upload(const FileSpec& file, std::string_view /*transfer_id*/) {
  const std::lock_guard lock(mutex_);
  make_folders(parent_of(file.key));
  return uploads_.try_emplace(fmt::format("upload-{}", ++changes_)).first->first;
}

void MemoryStore::finish_upload(const FileSpec& file, std::string_view upload,
                                const std::vector<std::string>& parts,
                                std::string_view transfer_id) {
  const std::lock_guard lock(mutex_);
  const auto found = uploads_.find(upload);
  if (found == uploads_.end()) {
    if (is_written(file, transfer_id) && (!is_posix() || find(file.key)->upload == upload)) return;
    throw TransferStateLost(url(file.key));
  }

  // S3 checks the list of parts. A file system just shows zeros where none was written.
  Content whole;
  std::vector<std::string> receipts;
  const auto pad_to = [&](std::uint64_t size) {
    if (size > whole.size()) whole.append(Content(std::string(size - whole.size(), '\0')));
  };
  for (const auto& [offset, part] : found->second) {
    pad_to(offset);
    whole.append(part.content);
    receipts.push_back(fmt::format("{}@{}", upload, offset));
  }
  pad_to(file.size);
  if (!is_posix() && receipts != parts) throw TransferStateLost(url(file.key));
  install(file, std::move(whole), transfer_id).upload = upload;
  uploads_.erase(found);
}

void MemoryStore::abort_upload(std::string_view /*key*/, std::string_view upload) {
  const std::lock_guard lock(mutex_);
  uploads_.erase(std::string(upload));
}

bool MemoryStore::is_written(const FileSpec& file, std::string_view transfer_id) {
  const std::lock_guard lock(mutex_);
  if (!is_posix() && file.type != FileType::file) return true;
  const Object* object = find(file.key);
  if (object == nullptr || object->info.type != file.type || object->content.size() != file.size) {
    return false;
  }
  if (!is_posix()) return object->transfer_id == transfer_id;
  return object->info.link_target == file.link_target &&
         (file.type != FileType::file || !file.attributes ||
          file.attributes->modified_ns == object->info.attributes.modified_ns);
}

bool MemoryStore::upload_completed(const FileSpec& file, std::string_view upload,
                                   std::string_view transfer_id) {
  const std::lock_guard lock(mutex_);
  const Object* object = find(file.key);
  return is_posix() ? object != nullptr && object->upload == upload : is_written(file, transfer_id);
}

void MemoryStore::set_dir_attributes(const FileSpec& folder) {
  const std::lock_guard lock(mutex_);
  if (folder.attributes && find(folder.key) != nullptr) {
    objects_.at(folder.key).info.attributes = *folder.attributes;
  }
}

void MemoryStore::remove(const std::vector<std::string>& keys) {
  const std::lock_guard lock(mutex_);
  for (const std::string& key : keys) {
    const auto found = objects_.find(key);
    if (found == objects_.end()) continue;
    const auto next = std::next(found);
    if (is_folder_key(key) && next != objects_.end() && next->first.starts_with(key)) {
      fail_errno(ENOTEMPTY, "remove", url(key));
    }
    Unsynced undo = undo_for(key);
    if (is_posix()) unsynced_.emplace(key, std::move(undo));
    objects_.erase(found);
  }
}

Content MemoryStore::drain(const FileSpec& file, Payload& payload) {
  if (!options_.checksums_only || file.key.find(".railyard") != std::string::npos) {
    std::string bytes(payload.size(), '\0');
    for (std::uint64_t done = 0; done < bytes.size(); done += mib) {
      payload.read(done, std::span(bytes).subspan(done, std::min(mib, bytes.size() - done)));
    }
    return Content(std::move(bytes));
  }
  // Thousands of workers share this buffer. They sleep before a read fills it, and not after.
  scratch_.resize(mib);
  std::uint32_t checksum = 0;
  for (std::uint64_t done = 0; done < payload.size(); done += mib) {
    const auto window = std::span(scratch_).first(std::min(mib, payload.size() - done));
    payload.read(done, window);
    checksum = crc32c({window.data(), window.size()}, checksum);
  }
  return Content::checksum_only(payload.size(), checksum);
}

const MemoryStore::Object* MemoryStore::find(std::string_view key) const {
  const auto found = objects_.find(key);
  return found == objects_.end() ? nullptr : &found->second;
}

void MemoryStore::make_folders(std::string_view folder) {
  if (!is_posix() || find(folder) != nullptr) return;
  if (!folder.empty()) {
    if (find(without_slash(folder)) != nullptr) fail_errno(ENOTDIR, "create", url(folder));
    make_folders(parent_of(folder));
  }
  const std::string key(folder);
  objects_[key].info = {.key = key, .type = FileType::folder, .attributes = {.mode = 0755}};
  unsynced_.erase(key);
}

MemoryStore::Object& MemoryStore::install(const FileSpec& file, Content content,
                                          std::string_view transfer_id) {
  if (const auto reason = validate_key(file.key)) {
    fail(ErrorKind::invalid, "cannot write {}: {}", url(file.key), *reason);
  }
  if (find(file.key + '/') != nullptr) fail_errno(EISDIR, "write", url(file.key));
  make_folders(parent_of(file.key));

  ObjectInfo info{.key = file.key,
                  .type = file.type,
                  .fingerprint = {content.size(), std::to_string(++changes_)},
                  .attributes = {.modified_ns = static_cast<std::int64_t>(changes_)},
                  .link_target = file.link_target};
  if (is_posix()) {
    info.attributes.mode = 0644;
    info.attributes = file.attributes.value_or(info.attributes);
  }
  unsynced_.erase(file.key);
  return objects_[file.key] = {std::move(info), std::move(content), std::string(transfer_id)};
}

// Returns the key's last durable state, and removes any undo record that it has.
MemoryStore::Unsynced MemoryStore::undo_for(std::string_view key) {
  if (auto earlier = unsynced_.extract(std::string(key))) return std::move(earlier.mapped());
  const Object* object = find(key);
  return {object == nullptr ? std::nullopt : std::optional(*object)};
}

}  // namespace railyard
