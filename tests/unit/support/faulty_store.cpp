#include "support/faulty_store.hpp"

#include "base/error.hpp"
#include "support/simulation.hpp"

namespace railyard {

void Script::at(std::size_t step, Fault fault) {
  const std::lock_guard lock(mutex_);
  faults_[step] = fault;
}

std::size_t Script::steps() const {
  const std::lock_guard lock(mutex_);
  return steps_;
}

bool Script::has_killed() const {
  const std::lock_guard lock(mutex_);
  return killed_;
}

void Script::delay_list_entry() const {
  if (time_per_entry > 0s) runtime_.sleep(time_per_entry, {});
}

void Script::run_request(StoreRequest& request, const std::function<void()>& apply) {
  {
    const std::lock_guard lock(mutex_);
    if (killed_) die();
    request.step = steps_++;
  }
  if (latency > 0s || time_per_mib > 0s) {
    const double mibs = static_cast<double>(request.bytes) / mib;
    runtime_.sleep(runtime_.jitter(latency) + from_seconds(to_seconds(time_per_mib) * mibs), {});
  }
  if (before) before(request);
  inject_fault(request, Fault::When::before);
  apply();
  inject_fault(request, Fault::When::after);
}

void Script::inject_fault(const StoreRequest& request, Fault::When when) {
  const std::lock_guard lock(mutex_);
  const auto fault = faults_.find(request.step);
  if (fault != faults_.end() && fault->second.when == when) {
    if (const auto kind = fault->second.error) {
      fail(*kind, "a planted fault at step {}, on '{}'", request.step, request.key);
    }
    killed_ = true;
  }
  if (killed_) die();
}

class FaultyStore::FaultyReader final : public Reader {
 public:
  FaultyReader(FaultyStore& store, std::string_view key, const Fingerprint& expected)
      : store_(store), key_(key), inner_(store.inner_.open(key, expected)) {}

  void read(std::uint64_t offset, std::span<char> buffer) override {
    store_.send(Verb::read, key_, buffer.size(), [&] { inner_->read(offset, buffer); });
  }

  bool is_hole(std::uint64_t offset, std::uint64_t length) override {
    return inner_->is_hole(offset, length);
  }

 private:
  FaultyStore& store_;
  std::string key_;
  std::unique_ptr<Reader> inner_;
};

class FaultyStore::FaultyWriter final : public Writer {
 public:
  FaultyWriter(FaultyStore& store, std::string_view transfer_id)
      : store_(store), inner_(store.inner_.writer(transfer_id)) {}

  void put(const FileSpec& file, Payload& payload) override {
    store_.send(Verb::put, file.key, payload.size(), [&] { inner_->put(file, payload); });
  }

  void sync_existing(const FileSpec& file) override {
    store_.send(Verb::sync_existing, file.key, 0, [&] { inner_->sync_existing(file); });
  }

  std::string put_part(const FileSpec& file, std::string_view upload, Part part,
                       Payload& payload) override {
    std::string receipt;
    store_.send(Verb::put_part, file.key, payload.size(),
                [&] { receipt = inner_->put_part(file, upload, part, payload); });
    return receipt;
  }

  void flush() override {
    store_.send(Verb::flush, "", 0, [&] { inner_->flush(); });
  }

 private:
  FaultyStore& store_;
  std::unique_ptr<Writer> inner_;
};

void FaultyStore::send(Verb verb, std::string_view key, const std::uint64_t& bytes,
                       const std::function<void()>& apply) {
  StoreRequest request{verb, std::string(key), bytes};
  script_.run_request(request, [&] {
    apply();
    request.bytes = bytes;
    const std::lock_guard lock(mutex_);
    applied_.push_back(request);
  });
}

FaultyStore::Traffic FaultyStore::traffic(const Filter& filter) const {
  const std::lock_guard lock(mutex_);
  Traffic sum;
  for (const StoreRequest& request : applied_) {
    if (filter && !filter(request)) continue;
    ++sum.requests;
    sum.bytes += request.bytes;
  }
  return sum;
}

FaultyStore::Traffic FaultyStore::traffic(Verb verb, std::string_view key_prefix) const {
  return traffic([&](const StoreRequest& request) {
    return request.verb == verb && request.key.starts_with(key_prefix);
  });
}

std::optional<ObjectInfo> FaultyStore::stat(std::string_view key, bool follow_link) {
  std::optional<ObjectInfo> info;
  send(Verb::stat, key, 0, [&] { info = inner_.stat(key, follow_link); });
  return info;
}

void FaultyStore::list(std::string_view folder, Listing listing, const Visitor& visit) {
  std::uint64_t bytes = 0;
  send(Verb::list, folder, bytes, [&] {
    inner_.list(folder, listing, [&](const ObjectInfo& info) {
      bytes += info.key.size();
      script_.delay_list_entry();
      return visit(info);
    });
  });
}

std::unique_ptr<Reader> FaultyStore::open(std::string_view key, const Fingerprint& expected) {
  return std::make_unique<FaultyReader>(*this, key, expected);
}

std::optional<std::string> FaultyStore::get(std::string_view key) {
  std::optional<std::string> object;
  std::uint64_t bytes = 0;
  send(Verb::get, key, bytes, [&] {
    object = inner_.get(key);
    if (object) bytes = object->size();
  });
  return object;
}

void FaultyStore::confirm_read(std::string_view key, const Fingerprint& expected,
                               std::uint64_t part_bytes,
                               const std::vector<std::uint64_t>& checksums) {
  send(Verb::confirm_read, key, 0,
       [&] { inner_.confirm_read(key, expected, part_bytes, checksums); });
}

bool FaultyStore::create(std::string_view key, std::string_view bytes) {
  bool created = false;
  send(Verb::create, key, bytes.size(), [&] { created = inner_.create(key, bytes); });
  return created;
}

void FaultyStore::put_unsynced(std::string_view key, std::string_view bytes) {
  send(Verb::put_unsynced, key, bytes.size(), [&] { inner_.put_unsynced(key, bytes); });
}

std::unique_ptr<Writer> FaultyStore::writer(std::string_view transfer_id) {
  return std::make_unique<FaultyWriter>(*this, transfer_id);
}

std::string FaultyStore::begin_upload(const FileSpec& file, std::string_view transfer_id) {
  std::string upload;
  send(Verb::begin_upload, file.key, 0,
       [&] { upload = inner_.transfer_calls().begin_upload(file, transfer_id); });
  return upload;
}

void FaultyStore::finish_upload(const FileSpec& file, std::string_view upload,
                                const std::vector<std::string>& parts,
                                std::string_view transfer_id) {
  send(Verb::finish_upload, file.key, 0,
       [&] { inner_.transfer_calls().finish_upload(file, upload, parts, transfer_id); });
}

void FaultyStore::abort_upload(std::string_view key, std::string_view upload) {
  send(Verb::abort_upload, key, 0, [&] { inner_.transfer_calls().abort_upload(key, upload); });
}

bool FaultyStore::is_written(const FileSpec& file, std::string_view transfer_id) {
  bool written = false;
  send(Verb::is_written, file.key, 0,
       [&] { written = inner_.transfer_calls().is_written(file, transfer_id); });
  return written;
}

bool FaultyStore::upload_completed(const FileSpec& file, std::string_view upload,
                                   std::string_view transfer_id) {
  bool became = false;
  send(Verb::is_written, file.key, 0,
       [&] { became = inner_.transfer_calls().upload_completed(file, upload, transfer_id); });
  return became;
}

void FaultyStore::set_dir_attributes(const FileSpec& folder) {
  send(Verb::set_dir_attributes, folder.key, 0,
       [&] { inner_.transfer_calls().set_dir_attributes(folder); });
}

void FaultyStore::remove_temp_files(std::string_view folder, std::string_view transfer_id) {
  send(Verb::remove_temp_files, folder, 0,
       [&] { inner_.transfer_calls().remove_temp_files(folder, transfer_id); });
}

void FaultyStore::remove(const std::vector<std::string>& keys) {
  send(Verb::remove, keys.empty() ? "" : keys.front(), 0, [&] { inner_.remove(keys); });
}

}  // namespace railyard
