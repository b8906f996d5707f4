#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "store/s3/credentials.hpp"

namespace railyard::s3 {

/// Headers by lowercase name, or query parameters before encoding.
using Fields = std::map<std::string, std::string, std::less<>>;

/// Percent-encodes all but letters, digits, "-._~" and "/". Never normalises.
std::string encode_path(std::string_view path);

/// Undoes percent-encoding, and leaves '+' as it is.
std::string percent_decode(std::string_view text);

/// "a=1&b=", encoded and in the order that SigV4 wants, so one string is both signed and sent.
std::string encode_query(const Fields& parameters);

struct Signable {
  std::string_view method;
  std::string_view encoded_path;
  std::string_view encoded_query;
  std::string_view region;
  std::int64_t time_ns = 0;  ///< Since 1970.
  std::string_view service = "s3";
};

/// Signs with SigV4. `headers` holds "host", and all that it holds is signed. Adds x-amz-date,
/// x-amz-security-token if there is one, authorization, and x-amz-content-sha256 (as
/// UNSIGNED-PAYLOAD) if that is missing.
void sign(const Signable& request, const Credentials& credentials, Fields& headers);

}  // namespace railyard::s3
