// What a reply that is no success means: whether to try again, and otherwise what to tell the user.
#pragma once

#include <string>

#include "railyard/error.hpp"
#include "store/s3/extra_headers.hpp"
#include "store/s3/session.hpp"
#include "store/s3/xml.hpp"

namespace railyard::s3 {

/// The code is empty if the reply holds no error document.
ServerError error_in(const Request& request, const Response& response);

/// Whether the transport takes the reply as final, backs off, or tries another path.
RetryDecision classify(const Request& request, const Response& response);

/// Whether newer credentials might be accepted.
bool may_be_stale_credentials(const Request& request, const Reply& reply);

/// Whether the request was refused for its time, and nothing shows that the clocks differ.
bool may_have_come_late(const Reply& reply, std::int64_t now_ns);

/// What a refused request was sent with.
struct Sender {
  const std::string& bucket;
  const Peer& endpoint;
  const ExtraHeaders& headers;
  std::string credentials_origin;  ///< Or why there were none.
  bool is_signed;
};

struct Advice {
  ErrorKind kind;
  std::string text;
};

Advice advice_on(const Request& request, const Reply& reply, const Sender& sender);

/// Throws, with the reason, if the name shows that the bucket is of a kind that cannot work.
void refuse_unusable_bucket(const std::string& name);

}  // namespace railyard::s3
