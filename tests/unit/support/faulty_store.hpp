#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "base/runtime.hpp"
#include "store/store.hpp"

namespace railyard {

/// A call that would reach a real store. Opening a reader or a writer does not count.
struct StoreRequest {
  enum class Verb : std::uint8_t {
    stat,
    list,
    read,
    get,
    confirm_read,
    is_written,
    create,
    put_unsynced,
    put,
    sync_existing,
    put_part,
    flush,
    begin_upload,
    finish_upload,
    abort_upload,
    set_dir_attributes,
    remove_temp_files,
    remove
  };

  Verb verb = Verb::stat;
  std::string key;
  std::uint64_t bytes = 0;  ///< Sent or received; of a listing, its keys.
  std::size_t step = 0;     ///< How many requests the worker made before, to any store.

  [[nodiscard]] bool writes() const { return verb >= Verb::create; }
};

struct Fault {
  enum class When : std::uint8_t { before, after };

  When when = When::before;  ///< With `after`, the request is applied but its reply is lost.
  /// The error to throw. With none, the worker is killed: this request and all later ones die().
  std::optional<ErrorKind> error;
};

/// The delays and faults of one worker's requests, to any store. Set it up before the requests
/// begin, or from the `before` hook.
class Script {
 public:
  /// Each request first sleeps for between half of `latency` and all of it, plus `time_per_mib` for
  /// each MiB.
  Duration latency{};
  Duration time_per_mib{};
  Duration time_per_entry{};  ///< Of a listing.
  /// Runs just before a request is applied. It may sleep, throw, or set a fault for this step.
  std::function<void(const StoreRequest&)> before;

  explicit Script(Runtime& runtime) : runtime_(runtime) {}

  void at(std::size_t step, Fault fault);
  [[nodiscard]] std::size_t steps() const;
  [[nodiscard]] bool has_killed() const;

  void delay_list_entry() const;
  /// Numbers the request, and applies it if the script lets it.
  void run_request(StoreRequest& request, const std::function<void()>& apply);

 private:
  void inject_fault(const StoreRequest& request, Fault::When when);

  Runtime& runtime_;
  mutable std::mutex mutex_;
  std::map<std::size_t, Fault> faults_;
  std::size_t steps_ = 0;
  bool killed_ = false;
};

/// One worker's view of a store. It applies the worker's Script, and counts requests.
class FaultyStore final : public Store, public TransferCalls {
 public:
  using Verb = StoreRequest::Verb;
  using Filter = std::function<bool(const StoreRequest&)>;
  struct Traffic {
    std::uint64_t requests = 0;
    std::uint64_t bytes = 0;
  };

  FaultyStore(Store& inner, Script& script) : inner_(inner), script_(script) {}

  /// Counts the matching requests that were applied.
  [[nodiscard]] Traffic traffic(const Filter& filter = {}) const;
  [[nodiscard]] Traffic traffic(Verb verb, std::string_view key_prefix = "") const;

  [[nodiscard]] StoreTraits traits() const override { return inner_.traits(); }
  [[nodiscard]] std::string url(std::string_view key) const override { return inner_.url(key); }
  [[nodiscard]] std::optional<std::string> validate_key(std::string_view key) const override {
    return inner_.validate_key(key);
  }
  std::optional<ObjectInfo> stat(std::string_view key, bool follow_link) override;
  void list(std::string_view folder, Listing listing, const Visitor& visit) override;
  std::unique_ptr<Reader> open(std::string_view key, const Fingerprint& expected) override;
  std::optional<std::string> get(std::string_view key) override;
  void confirm_read(std::string_view key, const Fingerprint& expected, std::uint64_t part_bytes,
                    const std::vector<std::uint64_t>& checksums) override;
  bool create(std::string_view key, std::string_view bytes) override;
  void put_unsynced(std::string_view key, std::string_view bytes) override;
  std::unique_ptr<Writer> writer(std::string_view transfer_id) override;
  TransferCalls& transfer_calls() override { return *this; }
  std::string begin_upload(const FileSpec& file, std::string_view transfer_id) override;
  void finish_upload(const FileSpec& file, std::string_view upload,
                     const std::vector<std::string>& parts, std::string_view transfer_id) override;
  void abort_upload(std::string_view key, std::string_view upload) override;
  bool is_written(const FileSpec& file, std::string_view transfer_id) override;
  bool upload_completed(const FileSpec& file, std::string_view upload,
                        std::string_view transfer_id) override;
  [[nodiscard]] std::optional<std::string> staging_key(std::string_view key,
                                                       std::string_view upload) const override {
    return inner_.transfer_calls().staging_key(key, upload);
  }
  void set_dir_attributes(const FileSpec& folder) override;
  void remove_temp_files(std::string_view folder, std::string_view transfer_id) override;
  void remove(const std::vector<std::string>& keys) override;

 private:
  class FaultyReader;
  class FaultyWriter;

  /// `apply` may add to `bytes`, for requests whose size is known only from the reply.
  void send(Verb verb, std::string_view key, const std::uint64_t& bytes,
            const std::function<void()>& apply);

  Store& inner_;
  Script& script_;
  mutable std::mutex mutex_;
  std::vector<StoreRequest> applied_;
};

}  // namespace railyard
