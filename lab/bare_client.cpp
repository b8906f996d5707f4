// The most that one process can get from ram_gateway: it moves a file as objects of 16 MiB, with a
// thread for each connection, and with no signature, checksum, retry or commit.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <future>
#include <string>
#include <vector>

#include "stream.hpp"

namespace lab {
namespace {

constexpr std::string_view usage =
    R"(usage: bare_client put|get|discard URL CONNECTIONS FILE BYTES

"discard" gets the bytes into a buffer that it reuses, and ignores FILE. URL is the one that
ram_gateway has printed; for https, AWS_CA_BUNDLE names its certificate. Prints the seconds taken.
)";

constexpr size_t part_bytes = 16 << 20;
constexpr size_t buffer_bytes = 512 << 10;

struct Transfer {
  std::string verb;
  uint16_t port = 0;
  TlsContext tls;
  int file = -1;
  size_t size = 0;
  std::atomic<size_t> next_offset = 0;
};

int connect_to(uint16_t port) {
  const int fd = socket(AF_INET, SOCK_STREAM, 0);
  if (fd < 0) throw std::system_error(errno, std::generic_category(), "socket");
  const sockaddr_in address = loopback_address(port);
  check_errno(connect(fd, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0,
              "connect");
  return fd;
}

void read_success(Stream& stream, size_t body_bytes) {
  const std::string status = stream.read_line();
  if (!status.starts_with("HTTP/1.1 200")) throw std::runtime_error("the reply is " + status);
  const std::string length = fmt::format("Content-Length: {}", body_bytes);
  bool has_length = false;
  for (std::string line; !(line = stream.read_line()).empty();) has_length |= line == length;
  if (!has_length) throw std::runtime_error("BYTES differs from what was put");
}

void put_part(Stream& stream, int file, size_t offset, size_t size) {
  stream.write(fmt::format("PUT /bare/{} HTTP/1.1\r\nContent-Length: {}\r\n\r\n", offset, size));
  stream.write_file(file, offset, size);
  read_success(stream, 0);
}

/// Discards the bytes if `file` is negative.
void get_part(Stream& stream, int file, size_t offset, size_t size, std::span<char> buffer) {
  stream.write(fmt::format("GET /bare/{} HTTP/1.1\r\n\r\n", offset));
  read_success(stream, size);
  for (size_t done = 0; done < size; done += buffer.size()) {
    const std::span<char> block = buffer.first(std::min(buffer.size(), size - done));
    stream.read(block);
    if (file < 0) continue;
    const auto position = static_cast<off_t>(offset + done);
    check_errno(pwrite(file, block.data(), block.size(), position) == std::ssize(block), "pwrite");
  }
}

void move_parts(Transfer& transfer) {
  Stream stream(connect_to(transfer.port), transfer.tls);
  std::vector<char> buffer(transfer.verb == "put" ? 0 : buffer_bytes);
  for (size_t offset = 0; (offset = transfer.next_offset.fetch_add(part_bytes)) < transfer.size;) {
    const size_t size = std::min(part_bytes, transfer.size - offset);
    if (transfer.verb == "put") {
      put_part(stream, transfer.file, offset, size);
    } else {
      get_part(stream, transfer.file, offset, size, buffer);
    }
  }
}

void run(const std::string& verb, const std::string& url, size_t connections,
         const std::string& path, size_t size) {
  Transfer transfer{.verb = verb,
                    .port = static_cast<uint16_t>(std::stoul(url.substr(url.rfind(':') + 1))),
                    .size = size};
  if (url.starts_with("https:")) {
    const char* ca_file = std::getenv("AWS_CA_BUNDLE");
    transfer.tls = tls_client_context(ca_file ? ca_file : "");
  }
  if (verb != "discard") {
    transfer.file =
        open(path.c_str(), verb == "put" ? O_RDONLY : O_WRONLY | O_CREAT | O_TRUNC, 0666);
    check_errno(transfer.file >= 0, path);
  }
  std::vector<std::future<void>> workers(std::max<size_t>(connections, 1));
  for (auto& worker : workers)
    worker = std::async(std::launch::async, [&] { move_parts(transfer); });
  for (auto& worker : workers) worker.get();
}

}  // namespace
}  // namespace lab

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 5 || (words[0] != "put" && words[0] != "get" && words[0] != "discard")) {
    fmt::print(stderr, "{}", lab::usage);
    return 2;
  }
  std::signal(SIGPIPE, SIG_IGN);
  try {
    const auto start = std::chrono::steady_clock::now();
    lab::run(words[0], words[1], std::stoul(words[2]), words[3], std::stoul(words[4]));
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    fmt::print("{:.4f}\n", taken.count());
  } catch (const std::exception& error) {
    fmt::print(stderr, "bare_client: {}\n", error.what());
    return 1;
  }
}
