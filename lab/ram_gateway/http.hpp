#pragma once

#include <map>
#include <string>
#include <string_view>

#include "arena.hpp"
#include "stream.hpp"

namespace lab {

/// Headers, with names in lower case, or the parameters of a query.
struct Fields : std::map<std::string, std::string> {
  std::string get(const std::string& name, const std::string& otherwise = "") const {
    const auto found = find(name);
    return found == end() ? otherwise : found->second;
  }
};

struct Request {
  std::string method;
  std::string target;  // The path and the query, as sent.
  std::string path;    // Decoded, and without its first slash: "bucket/key".
  Fields query;
  Fields headers;
  Extent body;
};

struct Reply {
  int status = 200;
  std::string headers;  // Each ends in CRLF.
  std::string text;     // The body is this, followed by the content.
  Content content;
};

/// Reads a request up to its body.
Request read_request_head(Stream& stream);
/// Adds headers or trailers, up to the empty line.
void read_fields(Stream& stream, Fields& fields);
std::string format_reply_head(const Reply& reply);
/// Encodes every byte, so that the result is safe in XML and in a query.
std::string percent_encode(std::string_view text);
std::string percent_decode(std::string_view text);

}  // namespace lab
