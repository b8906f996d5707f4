#include "http.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <utility>

namespace lab {
namespace {

/// The text before the first separator, and the text after it, if any.
std::pair<std::string_view, std::string_view> split(std::string_view text, char separator) {
  const size_t at = text.find(separator);
  if (at == std::string_view::npos) return {text, {}};
  return {text.substr(0, at), text.substr(at + 1)};
}

Fields parse_query(std::string_view query) {
  Fields parameters;
  while (!query.empty()) {
    const auto [parameter, rest] = split(query, '&');
    const auto [name, value] = split(parameter, '=');
    parameters[percent_decode(name)] = percent_decode(value);
    query = rest;
  }
  return parameters;
}

}  // namespace

Request read_request_head(Stream& stream) {
  const std::string line = stream.read_line();
  const auto [method, rest] = split(line, ' ');
  const std::string_view target = split(rest, ' ').first;
  if (!target.starts_with('/')) throw std::runtime_error("a request is not HTTP");
  const auto [path, query] = split(target.substr(1), '?');
  Request request{.method = std::string(method),
                  .target = std::string(target),
                  .path = percent_decode(path),
                  .query = parse_query(query)};
  read_fields(stream, request.headers);
  return request;
}

void read_fields(Stream& stream, Fields& fields) {
  for (std::string line; !(line = stream.read_line()).empty();) {
    const auto [name, value] = split(line, ':');
    std::string lower(name);
    for (char& letter : lower) letter = static_cast<char>(std::tolower(letter & 0xff));
    fields[lower] = value.substr(std::min(value.size(), value.find_first_not_of(' ')));
  }
}

std::string format_reply_head(const Reply& reply) {
  return fmt::format("HTTP/1.1 {} {}\r\n{}Content-Length: {}\r\n\r\n", reply.status,
                     reply.status < 300 ? "OK" : "Error", reply.headers,
                     reply.text.size() + reply.content.size);
}

std::string percent_encode(std::string_view text) {
  std::string encoded;
  for (const char byte : text) encoded += fmt::format("%{:02X}", byte & 0xff);
  return encoded;
}

std::string percent_decode(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '%') {
      decoded += static_cast<char>(std::stoi(std::string(text.substr(i + 1, 2)), nullptr, 16));
      i += 2;
    } else {
      decoded += text[i];
    }
  }
  return decoded;
}

}  // namespace lab
