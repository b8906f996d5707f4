// An S3 gateway that costs one copy for each byte that it takes, and none for each that it gives,
// so that a benchmark measures the client. It has a thread for each connection.

#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "connection.hpp"

namespace lab {
namespace {

constexpr std::string_view usage = R"(usage: ram_gateway [OPTION VALUE]...

Serves S3 from memory on 127.0.0.1, to anybody. Prints its URL once it is ready.

  --port N              0 takes a free one (0)
  --capacity-mib N      the most that it stores (8192)
  --prefault-mib N      how much of that gets its pages at the start (0)
  --delay-ms N          added to each request (0)
  --mb-per-s N          the speed of each connection; 0 sets no limit (0)
  --certificate FILE    with --key FILE, serve TLS
  --trace FILE          write a line for each request

  GET /_counters        requests and bytes since it was last asked, as JSON
  DELETE /_objects      remove everything
)";

struct Options {
  uint16_t port = 0;
  size_t capacity_mib = 8192;
  size_t prefault_mib = 0;
  Shaping shaping;
  std::string certificate;
  std::string key;
  std::string trace;
};

/// Throws std::logic_error if the words are not options.
Options parse_options(std::span<char*> words) {
  if (words.size() % 2 != 0) throw std::invalid_argument("an option has no value");
  Options options;
  for (size_t i = 0; i < words.size(); i += 2) {
    const std::string name = words[i];
    const std::string value = words[i + 1];
    if (name == "--port") {
      options.port = static_cast<uint16_t>(std::stoul(value));
    } else if (name == "--capacity-mib") {
      options.capacity_mib = std::stoul(value);
    } else if (name == "--prefault-mib") {
      options.prefault_mib = std::stoul(value);
    } else if (name == "--delay-ms") {
      options.shaping.delay = std::chrono::duration<double, std::milli>(std::stod(value));
    } else if (name == "--mb-per-s") {
      options.shaping.bytes_per_second = std::stod(value) * 1e6;
    } else if (name == "--certificate") {
      options.certificate = value;
    } else if (name == "--key") {
      options.key = value;
    } else if (name == "--trace") {
      options.trace = value;
    } else {
      throw std::invalid_argument(name);
    }
  }
  return options;
}

/// The usual limit of 1,024 files is too few for a crew with hundreds of connections each.
void raise_file_limit() {
  rlimit limit{};
  check_errno(getrlimit(RLIMIT_NOFILE, &limit) == 0, "getrlimit");
  limit.rlim_cur = limit.rlim_max;
  check_errno(setrlimit(RLIMIT_NOFILE, &limit) == 0, "setrlimit");
}

int listen_on(uint16_t port) {
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  check_errno(listener >= 0, "socket");
  const int on = 1;
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const sockaddr_in address = loopback_address(port);
  check_errno(bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0,
              fmt::format("port {}", port));
  check_errno(listen(listener, SOMAXCONN) == 0, "listen");
  return listener;
}

uint16_t port_of(int listener) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  check_errno(getsockname(listener, reinterpret_cast<sockaddr*>(&address), &size) == 0,
              "getsockname");
  return ntohs(address.sin_port);
}

[[noreturn]] void serve(const Options& options) {
  std::signal(SIGPIPE, SIG_IGN);
  raise_file_limit();
  const bool has_tls = !options.certificate.empty() || !options.key.empty();
  // Static, since the connections' threads outlive this call if it throws.
  static Gateway gateway{
      .arena = Arena(options.capacity_mib << 20, options.prefault_mib << 20),
      .log = RequestLog(options.trace),
      .shaping = options.shaping,
      .tls = has_tls ? tls_server_context(options.certificate, options.key) : nullptr};
  const int listener = listen_on(options.port);
  fmt::print("{}://127.0.0.1:{}\n", has_tls ? "https" : "http", port_of(listener));
  std::fflush(stdout);
  for (;;) {
    const int socket = accept(listener, nullptr, nullptr);
    check_errno(socket >= 0 || errno == ECONNABORTED, "accept");
    if (socket >= 0) std::thread(serve_connection, std::ref(gateway), socket).detach();
  }
}

}  // namespace
}  // namespace lab

int main(int argc, char** argv) {
  try {
    lab::serve(lab::parse_options({argv + 1, argv + argc}));
  } catch (const std::logic_error&) {
    fmt::print(stderr, "{}", lab::usage);
    return 2;
  } catch (const std::exception& error) {
    fmt::print(stderr, "ram_gateway: {}\n", error.what());
    std::_Exit(1);  // Runs no destructor, since connections may still use the gateway.
  }
}
