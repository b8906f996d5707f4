#include "connection.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <thread>

namespace lab {
namespace {

// Bodies move in slices, which are paced and counted one by one.
constexpr size_t paced_slice_bytes = 256 << 10;
constexpr size_t unpaced_slice_bytes = 4 << 20;
// A sleep that ends late is made up for, up to this much. An idle connection saves up no more.
constexpr std::chrono::milliseconds max_pacing_credit{2};

class Connection {
 public:
  Connection(Gateway& gateway, int socket)
      : gateway_(gateway),
        stream_(socket, gateway.tls),
        slice_bytes_(gateway.shaping.bytes_per_second > 0 ? paced_slice_bytes
                                                          : unpaced_slice_bytes) {}
  ~Connection() { end_request(); }

  void serve_request() {
    request_ = read_request_head(stream_);
    reply_ = {};
    if (request_.path.starts_with('_')) return serve_control();
    entry_ = gateway_.log.begin();
    read_body();
    std::this_thread::sleep_for(gateway_.shaping.delay);
    reply_ = gateway_.store.handle(request_);
    request_.body = {};
    write_reply();
  }

 private:
  /// No bucket's name starts with an underscore. These requests are neither delayed nor counted.
  void serve_control() {
    if (request_.method == "GET" && request_.path == "_counters") {
      reply_.text = gateway_.log.take_counters();
    } else if (request_.method == "DELETE" && request_.path == "_objects") {
      gateway_.store.clear();
    } else {
      reply_.status = 404;
    }
    stream_.write(format_reply_head(reply_) + reply_.text);
  }

  void read_body() {
    const Fields& headers = request_.headers;
    if (headers.contains("transfer-encoding")) throw std::runtime_error("a body has no length");
    const bool is_aws_chunked = headers.contains("x-amz-decoded-content-length");
    request_.body = gateway_.arena.allocate(std::stoul(
        headers.get(is_aws_chunked ? "x-amz-decoded-content-length" : "content-length", "0")));
    if (headers.contains("expect")) stream_.write("HTTP/1.1 100 Continue\r\n\r\n");
    const std::span<char> body = gateway_.arena.bytes(request_.body);
    if (is_aws_chunked) return read_chunks(body);
    read_paced(body);
  }

  void read_chunks(std::span<char> body) {
    while (const size_t size = std::stoul(stream_.read_line(), nullptr, 16)) {
      if (size > body.size()) throw std::runtime_error("a body is longer than it was said to be");
      read_paced(body.first(size));
      body = body.subspan(size);
      stream_.read_line();
    }
    if (!body.empty()) throw std::runtime_error("a body is shorter than it was said to be");
    read_fields(stream_, request_.headers);
  }

  void read_paced(std::span<char> buffer) {
    while (!buffer.empty()) {
      const size_t size = std::min(buffer.size(), slice_bytes_);
      stream_.read(buffer.first(size));
      entry_->bytes_in += size;
      pace(size);
      buffer = buffer.subspan(size);
    }
  }

  /// The request is ended just before the last write. If it were ended afterwards, the client could
  /// begin its next request first, and the two would not count as a sequence.
  void write_reply() {
    const std::string head = format_reply_head(reply_);
    if (request_.method == "HEAD") reply_ = {.status = reply_.status};
    entry_->status = reply_.status;
    entry_->bytes_out = reply_.text.size();
    size_t left = reply_.content.size;
    if (left == 0) end_request();
    stream_.write(head + reply_.text);
    for (const Extent& extent : reply_.content.extents) {
      for (size_t done = 0; done < extent.size; done += slice_bytes_) {
        const size_t size = std::min(extent.size - done, slice_bytes_);
        pace(size);
        entry_->bytes_out += size;
        left -= size;
        if (left == 0) end_request();
        stream_.write_file(gateway_.arena.file(), extent.offset + done, size);
      }
    }
  }

  void end_request() {
    if (entry_) gateway_.log.end(*entry_, request_);
    entry_.reset();
  }

  /// Sleeps for as long as so many bytes take at the connection's speed.
  void pace(size_t bytes) {
    if (gateway_.shaping.bytes_per_second == 0) return;
    const std::chrono::duration<double> cost(static_cast<double>(bytes) /
                                             gateway_.shaping.bytes_per_second);
    busy_until_ = std::max(busy_until_, Clock::now() - max_pacing_credit) +
                  std::chrono::duration_cast<Clock::duration>(cost);
    std::this_thread::sleep_until(busy_until_);
  }

  Gateway& gateway_;
  Stream stream_;
  const size_t slice_bytes_;
  Clock::time_point busy_until_;
  Request request_;
  std::optional<RequestLog::Entry> entry_;
  // Kept until the next request arrives: after sendfile returns, the socket still refers to the
  // reply's pages, which must not be reused before the client has read them.
  Reply reply_;
};

}  // namespace

void serve_connection(Gateway& gateway, int socket) {
  Connection connection(gateway, socket);
  try {
    for (;;) connection.serve_request();
  } catch (const Disconnected&) {
    // Clients close idle connections, and those of requests that they have given up.
  } catch (const std::exception& error) {
    fmt::print(stderr, "ram_gateway: closing a connection: {}\n", error.what());
  }
}

}  // namespace lab
