#include "transfer/uploads.hpp"

#include "base/codec.hpp"
#include "base/error.hpp"
#include "cluster/rendezvous.hpp"

namespace railyard {
namespace {

constexpr std::string_view offer_name = "upload";

struct Offer {
  std::string key;
  std::string upload;

  static void fields(auto& self, auto& codec) { codec(self.key, self.upload); }
};

std::optional<Offer> read_offer(Store& store, const std::string& key) {
  try {
    const auto content = read_elected(store, key);
    return content ? std::optional(decode<Offer>(*content, store.locate(key))) : std::nullopt;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
    throw StartOver(store.locate(key));
  }
}

}  // namespace

Uploads::~Uploads() {
  if (folder_) return;
  try {
    for (const auto& [ordinal, choice] : choices_) {
      if (choice->upload) store_.abort_upload(choice->key, *choice->upload);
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
  const std::string offer_key = fmt::format("{}{}/{}", folder_.value_or(""), ordinal, offer_name);
  if (const auto offer = folder_ && resumed_ ? read_offer(store_, offer_key) : std::nullopt) {
    choice->upload = offer->upload;
  } else if (!is_needless()) {
    choice->upload = folder_ ? elect(offer_key, file) : store_.begin_upload(file, mark_);
  }
  choice->made = true;
  return choice->upload;
}

std::string Uploads::elect(const std::string& offer_key, const FileSpec& file) {
  std::string own = store_.begin_upload(file, mark_);
  try {
    if (store_.create(offer_key, to_frame(encode(Offer{file.key, own})))) return own;
  } catch (const Error& error) {
    // After any other error the record may have been created, so the upload must stay.
    if (error.kind() == ErrorKind::unsupported) store_.abort_upload(file.key, own);
    throw;
  }
  const auto winner = read_offer(store_, offer_key);
  if (!winner || winner->upload != own) store_.abort_upload(file.key, own);
  if (!winner) throw StartOver(store_.locate(file.key));
  return winner->upload;
}

void Uploads::forget(std::uint64_t ordinal) {
  const std::lock_guard lock(mutex_);
  choices_.erase(ordinal);
}

void Uploads::abort_all(Store& store, const std::string& folder) {
  store.list(folder, Listing::tree, [&](const ObjectInfo& info) {
    if (info.type != FileType::file || name_in_parent(info.key) != offer_name) return true;
    try {
      const auto offer = read_offer(store, info.key);
      if (offer) store.abort_upload(offer->key, offer->upload);
    } catch (const StartOver&) {  // NOLINT(bugprone-empty-catch): a damaged offer names nothing.
    }
    return true;
  });
}

}  // namespace railyard
