#include "transfer/uploads.hpp"

#include "base/codec.hpp"
#include "base/error.hpp"
#include "cluster/rendezvous.hpp"

namespace railyard {
namespace {

constexpr std::string_view upload_record_name = "upload";

struct UploadRecord {
  std::string key;
  std::string upload;

  static void fields(auto& self, auto& codec) { codec(self.key, self.upload); }
};

std::optional<UploadRecord> read_upload_record(Store& store, const std::string& key) {
  try {
    const auto content = read_framed(store, key);
    return content ? std::optional(decode<UploadRecord>(*content, store.url(key))) : std::nullopt;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    throw TransferStateLost(store.url(key));
  }
}

}  // namespace

Uploads::~Uploads() {
  if (folder_) return;
  try {
    for (const auto& [ordinal, choice] : choices_) {
      if (choice->upload) store_.transfer_calls().abort_upload(choice->key, *choice->upload);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a worse error is on its way.
  }
}

std::optional<std::string> Uploads::join(std::uint64_t ordinal, const FileSpec& file,
                                         const std::function<bool()>& is_needless) {
  std::unique_lock lock(mutex_);
  const auto choice = choices_.try_emplace(ordinal, std::make_shared<Choice>()).first->second;
  lock.unlock();

  const std::lock_guard choosing(choice->mutex);
  if (choice->made) return choice->upload;
  choice->key = file.key;
  const std::string upload_record_key = fmt::format(
      "{}{}{}/{}", folder_.value_or(""), subfolder_for(ordinal), ordinal, upload_record_name);
  if (const auto record =
          folder_ && resumed_ ? read_upload_record(store_, upload_record_key) : std::nullopt) {
    choice->upload = record->upload;
  } else if (!is_needless()) {
    choice->upload = folder_ ? begin_or_adopt(upload_record_key, file)
                             : store_.transfer_calls().begin_upload(file, transfer_id_);
  }
  choice->made = true;
  return choice->upload;
}

std::string Uploads::begin_or_adopt(const std::string& upload_record_key, const FileSpec& file) {
  std::string own = store_.transfer_calls().begin_upload(file, transfer_id_);
  const std::string record = to_frame(encode(UploadRecord{file.key, own}));
  try {
    if (store_.create(upload_record_key, record)) return own;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    // No crew works in such a store. If two lone copies overwrite each other's record, their
    // receipts name different uploads, and they start over.
    store_.put_unsynced(upload_record_key, record);
    return own;
  }
  const auto winner = read_upload_record(store_, upload_record_key);
  if (!winner || winner->upload != own) store_.transfer_calls().abort_upload(file.key, own);
  if (!winner) throw TransferStateLost(store_.url(file.key));
  return winner->upload;
}

void Uploads::forget(std::uint64_t ordinal) {
  const std::lock_guard lock(mutex_);
  choices_.erase(ordinal);
}

bool Uploads::abort_all(Store& store, const std::string& folder) {
  bool has_keys = false;
  store.list(folder, Listing::tree, [&](const ObjectInfo& info) {
    has_keys = true;
    if (info.type != FileType::file || name_in_parent(info.key) != upload_record_name) return true;
    try {
      const auto record = read_upload_record(store, info.key);
      if (record) store.transfer_calls().abort_upload(record->key, record->upload);
    } catch (const TransferStateLost&) {  // NOLINT(bugprone-empty-catch): a damaged record names
                                          // nothing.
    }
    return true;
  });
  return has_keys;
}

}  // namespace railyard
