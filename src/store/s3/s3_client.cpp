#include "store/s3/s3_client.hpp"

#include <utility>

#include "base/error.hpp"
#include "store/s3/refusal.hpp"

namespace railyard::s3 {
namespace {

// Consoles show a bucket's URL as "the endpoint". The store would take the second mention of the
// bucket for the start of each key.
void refuse_bucket_in_path(const EndpointList& endpoints, const std::string& bucket) {
  for (const Peer& peer : endpoints.peers) {
    if (!peer.path.ends_with(encode_path('/' + bucket))) continue;
    fail(ErrorKind::invalid, "{}: the path of the endpoint '{}' ends in the bucket; leave that out",
         endpoints.origin, peer.url());
  }
}

}  // namespace

void Bucket::forget_moved_endpoints() {
  if (is_aws || results.writable.size() == 1) return;
  const auto before = std::exchange(known_paths, transport->current_paths());
  if (!before || before == known_paths) return;
  for (std::size_t number = 0; number < results.writable.size(); ++number) {
    if (before->endpoints[number].address == known_paths->endpoints[number].address) continue;
    results.writable[number] = false;
    results.verified[number] = false;
  }
}

S3Client::S3Client(Config config, Runtime& runtime)
    : config_(std::move(config)),
      headers_(config_.settings.get("header")),
      runtime_(runtime),
      credentials_(config_, runtime) {}

std::shared_ptr<Bucket> S3Client::bucket(const std::string& name, const Context& context,
                                         const std::optional<std::string>& region) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Bucket>& known = buckets_[name];
  if (known && (!region || known->region == *region)) return known;

  refuse_unusable_bucket(name);
  auto found = std::make_shared<Bucket>();
  found->name = name;
  found->region = region ? *region : configured_region(config_.settings).text;
  if (const auto endpoints = configured_endpoints(config_.settings)) {
    refuse_bucket_in_path(*endpoints, name);
    found->transport = transport_to(endpoints->peers, context);
  } else {
    const auto [peer, bucket_in_host] =
        aws_endpoint(name, found->region, configured_variant(config_.settings));
    found->named_in_host = bucket_in_host;
    found->is_aws = true;
    found->transport = transport_to({peer}, context);
  }
  // The addresses of AWS's own name are one store by definition.
  const std::size_t count = found->transport->path_set().endpoints.size();
  found->results.writable = found->results.verified =
      std::vector<bool>(count, count == 1 || found->is_aws);
  return known = found;
}

std::shared_ptr<Transport> S3Client::transport_to(const std::vector<Peer>& peers,
                                                  const Context& context) {
  for (const auto& [known_peers, transport] : transports_) {
    if (known_peers == peers) return transport;
  }
  PathSet path_set = discover_paths(peers, config_);
  for (const std::string& warning : path_set.warnings) context.notify(warning);
  auto transport = std::make_shared<Transport>(
      std::move(path_set), [this](const Peer& peer) { return look_up_paths(peer, config_); },
      ConnectionOptions{configured_ca_bundle(config_.settings).text,
                        config_.settings.environment()},
      config_.policy, runtime_);
  transports_.emplace_back(peers, transport);
  return transport;
}

void S3Client::stop_watchers() {
  const std::lock_guard lock(mutex_);
  for (const auto& [peers, transport] : transports_) transport->stop_watcher();
}

}  // namespace railyard::s3
