#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "net/path_set.hpp"
#include "railyard/settings.hpp"

namespace railyard::s3 {

inline constexpr std::size_t max_endpoints = 1024;

struct EndpointList {
  std::vector<Peer> peers;  ///< Never empty, and without repeats.
  std::string origin;       ///< The flag, variable or file that named them.
};

/// The endpoints that the user set, from the first of --endpoints, RAILYARD_ENDPOINTS,
/// S3_ENDPOINT_URIS, S3_ENDPOINT_TEMPLATE, S3_ENDPOINT_FILE, AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL,
/// S3_ENDPOINT and the profile's endpoint_url. Nothing means AWS's own.
std::optional<EndpointList> configured_endpoints(const Settings& settings);

/// Parses and expands a list such as "http://gateway{1..4}:9000, http://spare:9000".
std::vector<Peer> parse_endpoints(std::string_view list, std::string_view origin);

struct AwsEndpoint {
  Peer peer;
  bool bucket_in_host = false;
};

/// Which of a region's endpoints to use.
struct AwsVariant {
  bool fips = false;
  bool dual_stack = false;
};

/// From AWS_USE_FIPS_ENDPOINT and AWS_USE_DUALSTACK_ENDPOINT, or else from the profile.
AwsVariant configured_variant(const Settings& settings);

/// AWS's own endpoint for a bucket. The bucket is in the host name if TLS allows that.
AwsEndpoint aws_endpoint(std::string_view bucket, std::string_view region, AwsVariant variant = {});

/// AWS's own Security Token Service in a region.
Peer aws_sts_endpoint(std::string_view region, AwsVariant variant);

}  // namespace railyard::s3
