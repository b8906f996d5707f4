#include "store/s3/prober.hpp"

#include <curl/curl.h>
#include <fmt/core.h>

#include <algorithm>

namespace railyard::s3 {
namespace {

constexpr std::size_t max_running = 256;

std::string failure_of(const Connection& connection, int code) {
  // The request that follows reports a proxy's refusal, at once and with advice.
  if (connection.tunnel_refusal()) return "";
  if (code != CURLE_OK) return connection.describe(code);
  // The request is unsigned, so a 4xx reply also shows that the gateway is serving.
  long status = 0;
  curl_easy_getinfo(connection.handle(), CURLINFO_RESPONSE_CODE, &status);
  return status >= 500 && status != 501 ? fmt::format("HTTP {}", status) : "";
}

}  // namespace

Prober::~Prober() {
  for (const Running& running : running_) multi_.remove(running.connection->handle());
}

void Prober::start(const Probe& probe, const PathSet& path_set) {
  if (running_.size() >= max_running) {
    const auto oldest = std::ranges::find_if(running_, [](const Running& running) {
      return running.probe.kind == Probe::Kind::connect;
    });
    if (oldest != running_.end()) {
      multi_.remove(oldest->connection->handle());
      running_.erase(oldest);
    }
  }

  auto connection = std::make_unique<Connection>(path_set, probe.path, options_);
  CURL* easy = connection->reset();
  Peer peer = connection->peer();
  if (probe.kind == Probe::Kind::connect) {
    if (connection->is_direct()) peer.scheme = "http";  // No need for a TLS handshake.
    curl_easy_setopt(easy, CURLOPT_CONNECT_ONLY, 1L);
  } else {
    curl_easy_setopt(easy, CURLOPT_NOBODY, 1L);
  }
  curl_easy_setopt(easy, CURLOPT_URL, peer.url().c_str());
  curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, static_cast<long>(Probe::timeout / 1ms));
  multi_.add(easy);
  running_.push_back({probe, runtime_.now(), std::move(connection)});
}

std::vector<Prober::Result> Prober::collect(Duration at_most) {
  std::vector<Result> results = take_results();
  if (!results.empty()) return results;
  multi_.wait(at_most);
  return take_results();
}

std::vector<Prober::Result> Prober::take_results() {
  multi_.perform();
  std::vector<Result> results;
  while (const auto completion = multi_.next_completion()) {
    const auto ended = std::ranges::find_if(running_, [&](const Running& running) {
      return running.connection->handle() == completion->handle;
    });
    if (ended->probe.kind == Probe::Kind::request || completion->code != CURLE_OPERATION_TIMEDOUT) {
      results.push_back({ended->probe, runtime_.now() - ended->started,
                         failure_of(*ended->connection, completion->code)});
    }
    multi_.remove(completion->handle);
    running_.erase(ended);
  }
  return results;
}

}  // namespace railyard::s3
