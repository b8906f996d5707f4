#include "base/log_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <nlohmann/json.hpp>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "railyard/text.hpp"

namespace railyard {
namespace {

std::string to_json(const EventOrigin& origin, const Event& event) {
  nlohmann::ordered_json line{{"time", origin.time},
                              {"event", event.kind},
                              {"node", printable(origin.node)},
                              {"rank", origin.rank},
                              {"pid", ::getpid()}};
  if (!event.name.empty()) line["name"] = printable(event.name);
  if (event.bytes) line["bytes"] = *event.bytes;
  if (event.duration) line["seconds"] = to_seconds(*event.duration);
  for (const auto& [key, value] : event.details) line[std::string(key)] = printable(value);
  for (const auto& [name, bytes] : event.rails) line["rails"][printable(name)] = bytes;
  for (const auto& [name, bytes] : event.endpoints) line["endpoints"][printable(name)] = bytes;
  line["message"] = printable(event.message);
  return line.dump();
}

// A full disk may have cut the last line short, and the next must not be lost with it.
bool ends_in_mid_line(const Descriptor& file) {
  char last = '\n';
  const off_t size = ::lseek(file.get(), 0, SEEK_END);
  return size > 0 && ::pread(file.get(), &last, 1, size - 1) == 1 && last != '\n';
}

}  // namespace

void append_to_log(const std::string& path, const EventOrigin& origin, const Event& event) {
  Descriptor file(
      ::open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0666));
  if (!file) fail_errno(errno, "open the log file", path);
  const std::string line = (ends_in_mid_line(file) ? "\n" : "") + to_json(origin, event) + '\n';
  const ssize_t written = ::write(file.get(), line.data(), line.size());
  if (written != std::ssize(line)) fail_errno(written < 0 ? errno : ENOSPC, "append to", path);
  file.close(path);
}

}  // namespace railyard
