#pragma once

#include "store/store.hpp"

namespace railyard {

/// A store that fails every request with the same error.
class UnavailableStore : public Store, public TransferCalls {
 public:
  UnavailableStore(std::string root, const Error& refusal)
      : root_(std::move(root)), kind_(refusal.kind()), message_(refusal.what()) {}

  using Key = std::string_view;

  [[nodiscard]] StoreTraits traits() const override { return {}; }
  [[nodiscard]] std::string url(Key key) const override { return (root_ + '/').append(key); }
  [[nodiscard]] std::optional<std::string> validate_key(Key) const override { return std::nullopt; }
  bool is_enabled() override { return false; }

  std::optional<ObjectInfo> stat(Key, bool) override { refuse(); }
  void list(Key, Listing, const Visitor&) override { refuse(); }
  std::unique_ptr<Reader> open(Key, const Fingerprint&) override { refuse(); }
  std::optional<std::string> get(Key) override { refuse(); }
  bool create(Key, std::string_view) override { refuse(); }
  void put_unsynced(Key, std::string_view) override { refuse(); }
  std::unique_ptr<Writer> writer(std::string_view) override { refuse(); }
  TransferCalls& transfer_calls() override { return *this; }
  std::string begin_upload(const FileSpec&, std::string_view) override { refuse(); }
  void finish_upload(const FileSpec&, std::string_view, const std::vector<std::string>&,
                     std::string_view) override {
    refuse();
  }
  void abort_upload(Key, std::string_view) override { refuse(); }
  bool is_written(const FileSpec&, std::string_view) override { refuse(); }
  void remove(const std::vector<std::string>&) override { refuse(); }

 private:
  [[noreturn]] void refuse() const { throw Error(kind_, message_); }

  std::string root_;
  ErrorKind kind_;
  std::string message_;
};

}  // namespace railyard
