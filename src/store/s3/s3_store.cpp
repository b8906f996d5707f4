#include "store/s3/s3_store.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "base/error.hpp"
#include "base/text.hpp"
#include "store/atomicity_test.hpp"
#include "store/listing_sorter.hpp"
#include "store/memory_payload.hpp"
#include "store/s3/capability_probe.hpp"
#include "store/s3/foreign_reply.hpp"
#include "store/s3/http_attempt.hpp"
#include "store/s3/listing.hpp"
#include "store/s3/multipart.hpp"
#include "store/s3/object_metadata.hpp"
#include "store/s3/object_reader.hpp"
#include "store/s3/refusal.hpp"
#include "store/s3/server_checksum.hpp"
#include "store/s3/write_tests.hpp"
#include "store/s3/xml.hpp"

namespace railyard::s3 {
namespace {

constexpr std::size_t max_key_bytes = 1024;
constexpr std::size_t keys_in_a_deletion = 1000;
constexpr std::uint64_t max_object_bytes = 10'000 * (5 * gib);
// Below this, MD5 costs less than finding out whether the server checks CRC32C.
constexpr std::uint64_t max_md5_bytes = 64 * kib;
constexpr const char* transfer_id_header = "x-amz-meta-railyard-transfer";

// A key may hold any control character but NUL. U+0080 to U+009F are common in garbled names.
std::string without_controls(std::string_view key) {
  std::string text(key);
  for (std::size_t at = 0; at < key.size(); ++at) {
    const auto byte = static_cast<unsigned char>(key[at]);
    if ((byte > 0 && byte < 0x20) || byte == 0x7f) text[at] = '_';
    if (at > 0 && key[at - 1] == '\xc2' && byte >= 0x80 && byte < 0xa0) text[at] = '\xa0';
  }
  return text;
}

Fields headers_for(const FileSpec& file, std::string_view transfer_id) {
  Fields headers = file.metadata ? file.metadata() : Fields();
  add_own_metadata(headers, transfer_id_header, transfer_id);
  return headers;
}

// A request holds about one block of memory. A fifth of the calls are left for bookkeeping.
std::size_t max_requests(std::uint64_t memory_bytes) {
  constexpr std::uint64_t bytes_each = mib + mib / 4;
  return std::clamp<std::size_t>(memory_bytes / bytes_each, 32, Transport::max_calls() * 4 / 5);
}

class S3Store final : public Store, public TransferCalls, public SmallReads, public AtomicityTest {
 public:
  S3Store(S3Client& client, std::string bucket, std::string prefix, const Context& context)
      : session_(client, std::move(bucket), context),
        prefix_(std::move(prefix)),
        concurrency_(max_requests(client.config().memory_bytes)) {}

  [[nodiscard]] StoreTraits traits() const override {
    return {.concurrency = concurrency_, .max_file_bytes = max_object_bytes};
  }

  [[nodiscard]] std::string url(std::string_view key) const override {
    return session_.url(key.empty() ? without_slash(prefix_) : full_key(key));
  }

  // The strictest of what the common servers take, so that a copy can move on to any of them.
  [[nodiscard]] std::optional<std::string> validate_key(std::string_view key) const override {
    if (prefix_.size() + key.size() > max_key_bytes) {
      return fmt::format("an S3 key has at most {} bytes", max_key_bytes);
    }
    if (!is_printable(without_controls(key))) return "an S3 key must be UTF-8 text";
    // MinIO looks for these between backslashes too, and ignores spaces around them.
    std::string text(key);
    std::ranges::replace(text, '\\', '/');
    for (const std::string_view name : split(text, '/')) {
      if (trim(name) == "." || trim(name) == "..") return "S3 servers refuse '.' and '..' as names";
    }
    return std::nullopt;
  }

  std::optional<std::size_t> request_window(bool to_write) override {
    return session_.bucket()->transport->request_window(to_write ? Direction::up : Direction::down);
  }

  std::optional<ObjectInfo> stat(std::string_view key, bool /*follow_link*/) override {
    if (key.empty()) return std::nullopt;
    const auto reply = head(key);
    if (!reply) return std::nullopt;
    if (is_folder_key(key)) return ObjectInfo{.key = std::string(key), .type = FileType::folder};
    const auto size = parse_unsigned(reply->header("content-length"));
    if (!size) fail(ErrorKind::failed, "the server gives no size for {}", url(key));
    return ObjectInfo{
        .key = std::string(key),
        .fingerprint = {*size, std::string(unquoted(reply->header("etag")))},
        .attributes = {.modified_ns = parse_http_date(reply->header("last-modified")).value_or(0)}};
  }

  // Only AWS promises byte order. Others list folder by folder, or in no order at all, and that may
  // show only on the last page.
  void list(std::string_view folder, Listing listing, const Visitor& visit) override {
    if (session_.bucket()->is_aws) return list_unsorted(folder, listing, visit);
    ListingSorter sorter;
    list_unsorted(folder, listing, [&](const ObjectInfo& info) {
      sorter.add(info);
      return true;
    });
    sorter.visit_sorted(visit);
  }

  void list_unsorted(std::string_view folder, Listing listing, const Visitor& visit) override {
    const std::string prefix = full_key(folder);
    list_pages(session_, list_request(prefix, listing), [&](ObjectInfo info) {
      if (!info.key.starts_with(prefix) || info.key == prefix) return true;
      info.key.erase(0, prefix_.size());
      return visit(info);
    });
  }

  std::unique_ptr<Reader> open(std::string_view key, const Fingerprint& expected) override {
    return std::make_unique<ObjectReader>(session_, heads_, full_key(key), expected);
  }

  std::optional<Fingerprint> read_if_placed(std::string_view key, std::uint64_t likely_bytes,
                                            const Placer& place) override {
    return ObjectReader(session_, heads_, full_key(key), {}).read_if_placed(likely_bytes, place);
  }

  std::optional<std::string> get(std::string_view key) override {
    const Request request{.method = "GET", .verb = "read", .key = full_key(key)};
    Reply reply = send_read(session_, request);
    if (reply.code == "NoSuchKey" || is_denied_as_absent(key, reply)) return std::nullopt;
    if (!reply.is_ok()) session_.fail_with(request, reply);
    return std::move(reply.body);
  }

  std::optional<CrcLayout> crc_layout(std::string_view key, const Fingerprint& expected) override {
    return ObjectReader(session_, heads_, full_key(key), expected).crc_layout();
  }

  void confirm_read(std::string_view key, const Fingerprint& expected, std::uint64_t range_bytes,
                    const std::vector<std::uint64_t>& crcs) override {
    ObjectReader(session_, heads_, full_key(key), expected).confirm(range_bytes, crcs);
  }

  std::unique_ptr<Runtime::Task> prepare_writes() override { return prepare(/*with_test=*/true); }

  AtomicityTest* atomicity_test() override { return this; }

  std::unique_ptr<Runtime::Task> prepare(bool with_test) override {
    return session_.context().runtime.start([this, with_test](const std::stop_token&) {
      if (with_test) has_create_if_absent(session_, prefix_);
      capabilities_of(session_, prefix_);
    });
  }

  std::string prove() override {
    require_create_if_absent();
    return race_proof(*session_.bucket());
  }

  void accept(std::string_view proof) override { accept_race_proof(*session_.bucket(), proof); }

  bool create(std::string_view key, std::string_view bytes) override {
    require_create_if_absent();
    Request request = put_request(key);
    request.headers["if-none-match"] = "*";
    MemoryPayload payload(bytes);
    return put(request, *body_of(payload), 412);
  }

  void put_unsynced(std::string_view key, std::string_view bytes) override {
    MemoryPayload payload(bytes);
    put(put_request(key), *body_of(payload));
  }

  std::unique_ptr<Writer> writer(std::string_view transfer_id) override {
    return std::make_unique<S3Writer>(*this, transfer_id);
  }

  TransferCalls& transfer_calls() override { return *this; }

  std::string begin_upload(const FileSpec& file, std::string_view transfer_id) override {
    // The upload is about to be recorded by create(), so let one probe serve both.
    capabilities(/*with_race=*/true);
    Request request = put_request(file.key);
    request.headers = headers_for(file, transfer_id);
    return begin_multipart(session_, request, integrity_for(file.size));
  }

  void finish_upload(const FileSpec& file, std::string_view upload,
                     const std::vector<std::string>& parts,
                     std::string_view /*transfer_id*/) override {
    if (!finish_multipart(session_, put_request(file.key), upload, parts))
      throw TransferStateLost(url(file.key));
  }

  void abort_upload(std::string_view key, std::string_view upload) override {
    try {
      abort_multipart(session_, delete_request(key), upload);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::denied) throw;
      session_.context().notify(fmt::format("left an unfinished upload: {}", error.what()));
    }
  }

  // Elsewhere an object may have come by another protocol, whatever ETag an upload gets.
  bool has_md5_tags() override { return session_.bucket()->is_aws; }

  bool is_written(const FileSpec& file, std::string_view transfer_id) override {
    if (file.type != FileType::file) return true;
    const auto reply = head(file.key);
    return reply && reply->header(transfer_id_header) == transfer_id &&
           parse_unsigned(reply->header("content-length")) == file.size;
  }

  void remove(const std::vector<std::string>& keys) override {
    std::vector<std::string> together;
    for (const std::string& key : keys) {
      if (full_key(key).empty()) continue;
      // XML cannot carry every key.
      if (keys.size() == 1 || !is_printable(full_key(key))) {
        remove_one(key);
        continue;
      }
      together.push_back(key);
      if (together.size() == keys_in_a_deletion) remove_together(std::exchange(together, {}));
    }
    if (!together.empty()) remove_together(together);
  }

 private:
  // Every PUT is durable by itself, and folders and links have no place here.
  class S3Writer final : public Writer {
   public:
    S3Writer(S3Store& store, std::string_view transfer_id)
        : store_(store), transfer_id_(transfer_id) {}

    void put(const FileSpec& file, Payload& payload) override {
      if (file.type != FileType::file) return;
      Request request = store_.put_request(file.key);
      // Making the body reads a remote source, whose reply brings the metadata.
      const auto body = store_.body_of(payload);
      request.headers = headers_for(file, transfer_id_);
      Fields own;
      body->add_headers(own);
      if (own.contains("content-md5"))
        add_own_metadata(request.headers, md5_header_name, body->checksum());
      store_.put(request, *body);
    }

    std::string put_part(const FileSpec& file, std::string_view upload, Part part,
                         Payload& payload) override {
      return put_multipart(store_.session_, store_.put_request(file.key), upload, part, payload,
                           store_.takes_trailer(payload));
    }

    void sync_existing(const FileSpec& /*file*/) override {}
    void flush() override {}

   private:
    S3Store& store_;
    std::string transfer_id_;
  };

  [[nodiscard]] std::string full_key(std::string_view key) const {
    return std::string(prefix_).append(key);
  }

  void require_create_if_absent() {
    if (has_create_if_absent(session_, prefix_)) return;
    const std::lock_guard lock(flaw_mutex_);
    if (!fails_only_races_.has_value())
      fails_only_races_ = spares_existing_object(session_, prefix_);
    if (*fails_only_races_) {
      fail(ErrorKind::unsupported,
           "{} ignores If-None-Match when writers race, so two of them could destroy each other's "
           "work; upgrade the server, or use a bucket without versioning or another store",
           url(""));
    }
    fail(ErrorKind::unsupported,
         "{} ignores If-None-Match on PUT, or refuses it, so writers that race could destroy each "
         "other's work; keep containers and crews in another store, and use cp by one process for "
         "this one, unless a newer release or a proxy's setting gives it conditional writes",
         url(""));
  }

  // A policy may allow only certain keys, and so no scratch object. Then the result is nothing.
  template <class T>
  std::optional<T> unless_probe_is_denied(const std::function<T()>& probe) {
    try {
      if (!is_probe_denied_) return probe();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::denied) throw;
      is_probe_denied_ = true;
    }
    return std::nullopt;
  }

  std::vector<bool> write_endpoints() {
    const auto probed = unless_probe_is_denied<std::vector<bool>>(
        [&] { return endpoints_for_writing(session_, prefix_); });
    if (probed) return *probed;
    const std::lock_guard lock(pinned_mutex_);
    if (pinned_.empty()) pinned_ = endpoints_without_probe(session_);
    return pinned_;
  }

  Request put_request(std::string_view key) {
    return {.method = "PUT",
            .verb = "write",
            .key = full_key(key),
            .options = {.endpoints = write_endpoints()}};
  }

  Request delete_request(std::string_view key) {
    return {.method = "DELETE",
            .verb = "remove",
            .key = full_key(key),
            .options = {.endpoints = endpoints_for_removal(session_, prefix_)}};
  }

  // Every server takes an MD5, so that needs no probe.
  Capabilities capabilities(bool with_race = false) {
    const auto probed = unless_probe_is_denied<Capabilities>([&] {
      if (with_race) has_create_if_absent(session_, prefix_);
      return capabilities_of(session_, prefix_);
    });
    return probed.value_or(Capabilities{});
  }

  Integrity integrity_for(std::uint64_t bytes) {
    return bytes > max_md5_bytes ? best_integrity(capabilities()) : Integrity::md5;
  }

  bool takes_trailer(const Payload& payload) {
    return payload.size() > max_md5_bytes && capabilities().checks_trailers;
  }

  std::unique_ptr<Body> body_of(Payload& payload) {
    return body_for(payload, integrity_for(payload.size()), takes_trailer(payload),
                    session_.context());
  }

  // False if the server gives the tolerated status.
  bool put(Request request, Body& body, int tolerated_status = 0) {
    request.body = &body;
    const Reply reply = session_.send(request);
    if (!reply.is_ok() && reply.status != tolerated_status) session_.fail_with(request, reply);
    return reply.is_ok();
  }

  std::optional<Reply> head(std::string_view key) {
    return head(key, session_.config().policy.retry_count);
  }

  std::optional<Reply> head(std::string_view key, std::uint64_t retries) {
    Request request{.method = "HEAD", .verb = "read", .key = full_key(key)};
    Reply reply = send_read(session_, request);
    if (reply.is_ok()) return reply;
    const bool is_missing = reply.status == 404 && reply.code != "NoSuchBucket";
    if (is_missing && (has_s3_headers(reply) || !reply.code.empty())) return std::nullopt;
    // A reply to HEAD has no error document, so send a GET to learn the reason.
    request.method = "GET";
    request.headers["range"] = "bytes=0-0";
    const Reply reason = session_.send(request);
    if ((is_missing && reason.code == "NoSuchKey") || is_denied_as_absent(key, reason))
      return std::nullopt;
    // 416 means that the object exists, but is empty.
    const bool exists = reason.is_ok() || reason.status == 416;
    if (is_missing && exists && retries > 0) return head(key, retries - 1);
    if (is_missing && exists) {
      fail(ErrorKind::unavailable,
           "cannot read {}: HEAD finds nothing, but GET does; check what is in front of the store",
           url(key));
    }
    session_.fail_with(request, reason.is_ok() ? reply : reason);
  }

  // Where a policy allows listings only below a prefix, a server may hide absence behind a 403.
  // Only a whole listing that lacks the key proves it.
  bool is_denied_as_absent(std::string_view key, const Reply& refusal) {
    if (refusal.code != "AccessDenied") return false;
    const std::string wanted = full_key(key);
    bool is_listed = false;
    try {
      list_pages(session_, list_request(wanted, Listing::folder), [&](const ObjectInfo& info) {
        is_listed = info.key == wanted;
        return !is_listed;
      });
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::denied) throw;
      return false;
    }
    return !is_listed;
  }

  void remove_one(std::string_view key) {
    const Request request = delete_request(key);
    const Reply reply = session_.send(request);
    if (!reply.is_ok() && reply.code != "NoSuchKey") session_.fail_with(request, reply);
  }

  void remove_together(const std::vector<std::string>& keys) {
    Request request{.method = "POST",
                    .verb = "remove from",
                    .query = {{"delete", ""}},
                    .options = delete_request("").options,
                    .result = "DeleteResult"};
    request.options.long_running = true;
    const Reply reply = session_.send(request, deletion_document(prefix_, keys));
    if (!reply.is_ok()) session_.fail_with(request, reply);
    if (is_all_deleted(reply.body, session_.subject(request))) return;
    // Single keys can fail, perhaps transiently. A DELETE for each is retried, or fails with a
    // reason.
    for (const std::string& key : keys) remove_one(key);
  }

  Session session_;
  HeadCache heads_;
  std::string prefix_;
  std::size_t concurrency_;
  std::atomic<bool> is_probe_denied_ = false;
  std::mutex flaw_mutex_;
  std::optional<bool> fails_only_races_;  ///< Found out once a race has failed.
  std::mutex pinned_mutex_;
  std::vector<bool> pinned_;  ///< The endpoints that take writes once the probe is denied.
};

}  // namespace

std::unique_ptr<Store> open_store(S3Client& client, std::string bucket, std::string prefix,
                                  const Context& context) {
  refuse_unusable_bucket(bucket);
  return std::make_unique<S3Store>(client, std::move(bucket), std::move(prefix), context);
}

}  // namespace railyard::s3
