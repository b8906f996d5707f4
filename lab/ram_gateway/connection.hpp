#pragma once

#include <chrono>

#include "arena.hpp"
#include "object_store.hpp"
#include "request_log.hpp"
#include "stream.hpp"

namespace lab {

/// What makes the store look distant. Zero adds no delay, and sets no limit.
struct Shaping {
  std::chrono::duration<double, std::milli> delay{0};  // Between a request and its reply.
  double bytes_per_second = 0;                         // For each connection.
};

/// What all connections share.
struct Gateway {
  Arena arena;
  RequestLog log;
  Shaping shaping;
  TlsContext tls;
  ObjectStore store{arena};
};

/// Takes over the socket, and answers its requests until the client closes it. A request that is
/// malformed, or does not fit the arena, closes it too, with a line on standard error.
void serve_connection(Gateway& gateway, int socket);

}  // namespace lab
