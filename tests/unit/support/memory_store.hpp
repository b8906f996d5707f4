#pragma once

#include <map>
#include <mutex>
#include <ostream>

#include "base/runtime.hpp"
#include "store/store.hpp"
#include "support/content.hpp"

namespace railyard {

enum class StoreFlavor : std::uint8_t { posix, s3 };

inline std::ostream& operator<<(std::ostream& out, StoreFlavor flavor) {
  return out << (flavor == StoreFlavor::posix ? "posix" : "s3");
}

/// A store in memory that promises no more than store.hpp does. Workers share one, each through a
/// FaultyStore of its own. It follows no links.
class MemoryStore final : public Store, public TransferCalls {
 public:
  struct Options {
    StoreFlavor flavor = StoreFlavor::posix;
    std::string name = "store";
    std::size_t concurrency = 1;  ///< With 1, the library starts no threads.
    /// Keeps only the checksums of what Writers put, except bookkeeping. Needs a `concurrency` of
    /// 1.
    bool checksums_only = false;
  };

  explicit MemoryStore(Options options) : options_(std::move(options)) {}

  /// If set, gives the time of what put_unsynced() writes. Otherwise all objects are from 1970.
  const Runtime* clock = nullptr;

  /// Stores a file durably, as another program would.
  void set(const std::string& key, Content content);
  /// Throws if there is no such file.
  [[nodiscard]] Content content(std::string_view key) const;
  /// The keys of all files and links that start with the prefix.
  [[nodiscard]] std::vector<std::string> files(std::string_view prefix = "") const;
  [[nodiscard]] std::size_t open_uploads() const;

  /// Simulates a power cut; all writers must have died. Parts that were not flushed are lost. At
  /// random, each put_unsynced() object is lost, emptied or kept, and on POSIX each removal is
  /// undone or kept.
  void crash(Runtime& chance);
  /// Treats the object as if its creator had died before the sync: crash() loses it, unless a
  /// Writer calls sync_existing() for it.
  void unsync(const std::string& key);

  [[nodiscard]] StoreTraits traits() const override { return {is_posix(), options_.concurrency}; }
  [[nodiscard]] std::string url(std::string_view key) const override;
  [[nodiscard]] std::optional<std::string> validate_key(std::string_view key) const override;
  std::optional<ObjectInfo> stat(std::string_view key, bool follow_link) override;
  void list(std::string_view folder, Listing listing, const Visitor& visit) override;
  std::unique_ptr<Reader> open(std::string_view key, const Fingerprint& expected) override;
  std::optional<std::string> get(std::string_view key) override;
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
  void set_dir_attributes(const FileSpec& folder) override;
  void remove(const std::vector<std::string>& keys) override;

 private:
  class MemoryReader;
  class MemoryWriter;

  struct Object {
    ObjectInfo info;
    Content content;
    std::string transfer_id;
    std::string upload;  ///< The upload that it was made from, if any.
  };
  struct StoredPart {
    Content content;
    bool synced = false;
  };
  /// Parts by their offsets.
  using Upload = std::map<std::uint64_t, StoredPart>;
  struct Unsynced {
    std::optional<Object> before;
    bool surely_lost = false;
  };

  [[nodiscard]] bool is_posix() const { return options_.flavor == StoreFlavor::posix; }
  Content drain(const FileSpec& file, Payload& payload);
  std::optional<ObjectInfo> next_in(std::string_view folder, Listing listing, std::string& from);

  // These need the lock.
  [[nodiscard]] const Object* find(std::string_view key) const;
  void make_folders(std::string_view folder);
  Object& install(const FileSpec& file, Content content, std::string_view transfer_id = {});
  Unsynced undo_for(std::string_view key);

  Options options_;
  mutable std::recursive_mutex mutex_;
  std::map<std::string, Object, std::less<>> objects_;
  std::map<std::string, Upload, std::less<>> uploads_;
  std::map<std::string, Unsynced, std::less<>> unsynced_;
  std::uint64_t changes_ = 0;
  std::string scratch_;
};

}  // namespace railyard
