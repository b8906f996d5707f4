#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/config.hpp"
#include "store/s3/credentials.hpp"
#include "store/s3/endpoint_list.hpp"
#include "store/s3/extra_headers.hpp"
#include "store/s3/transport.hpp"

namespace railyard::s3 {

/// What a store was found to support when it was probed.
struct Capabilities {
  bool checks_crc32c = false;
  bool checks_trailers = false;
};

/// What has been learnt of a bucket's store and endpoints.
struct ProbeResults {
  std::optional<Capabilities> capabilities;
  std::optional<bool> create_if_absent;
  std::vector<bool> writable;  ///< Endpoints that showed an object written through another.
  std::vector<bool> verified;  ///< Endpoints that are trusted when they report an object absent.
  Instant next_probe;
};

/// One bucket in one region.
struct Bucket {
  std::string name;
  std::string region;
  bool named_in_host = false;
  bool is_aws = false;
  std::shared_ptr<Transport> transport;

  /// Whether reads have met an ETag that is an MD5, and how many that miss for no known reason.
  std::atomic<bool> has_md5_etags = false;
  std::atomic<std::size_t> opaque_etags = 0;

  std::mutex probe_mutex;  ///< Held while the store is being probed.
  std::mutex mutex;        ///< Guards the members below.
  ProbeResults results;
  std::shared_ptr<const PathSet> known_paths;  ///< Has the addresses that `results` describes.
  std::string shown_key;     ///< An object that a verified endpoint has shown, if any.
  std::string etag_pattern;  ///< The first digits of ETags that were shown to be no MD5s, if any.
  std::string last_missed_etag;

  /// Withdraws trust from endpoints whose address has changed, since another store may be there.
  /// The caller holds `mutex`.
  void forget_moved_endpoints();

  ProbeResults snapshot() {
    const std::lock_guard lock(mutex);
    forget_moved_endpoints();
    return results;
  }
};

/// The S3 state for one set of settings: credentials, connections, health and buckets. Thread-safe.
class S3Client {
 public:
  S3Client(Config config, Runtime& runtime);

  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] const ExtraHeaders& headers() const { return headers_; }
  CredentialSource& credentials() { return credentials_; }

  /// Returns a bucket's shared state, looking up host names and routes on first use. A `region`
  /// says that the bucket is known to be in that region.
  std::shared_ptr<Bucket> bucket(const std::string& name, const Context& context,
                                 const std::optional<std::string>& region = {});

  /// Stops the transports' watcher threads until the next request. No request may be under way.
  void stop_watchers();

 private:
  std::shared_ptr<Transport> transport_to(const std::vector<Peer>& peers, const Context& context);

  const Config config_;
  const ExtraHeaders headers_;
  Runtime& runtime_;
  CredentialSource credentials_;
  std::mutex mutex_;
  std::vector<std::pair<std::vector<Peer>, std::shared_ptr<Transport>>> transports_;
  std::map<std::string, std::shared_ptr<Bucket>> buckets_;
};

}  // namespace railyard::s3
