#include "launch/spec_delivery.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <functional>
#include <iostream>
#include <iterator>
#include <random>

#include "base/error.hpp"
#include "base/text.hpp"

namespace railyard::launch {
namespace {

std::string masked(std::string bytes, std::string_view pad) {
  bytes.resize(std::min(bytes.size(), pad.size()));
  std::ranges::transform(bytes, pad, bytes.begin(), std::bit_xor<char>());
  return bytes;
}

std::string read_all(std::istream& stream) { return {std::istreambuf_iterator<char>(stream), {}}; }

}  // namespace

Descriptor memory_file(std::string_view content) {
  Descriptor file(::memfd_create("railyard", MFD_CLOEXEC));
  if (!file) fail_errno(errno, "make", "a file in memory");
  file.write_at(0, content, "a file in memory");
  return file;
}

ScratchFile::ScratchFile(const std::string& folder, std::string_view content)
    : path_(folder + "/.railyard-launch-XXXXXX") {
  Descriptor file(::mkostemp(path_.data(), O_CLOEXEC));
  if (!file) fail_errno(errno, "make a file in", folder);
  try {
    file.write_at(0, content, path_);
    file.close(path_);
  } catch (const Error&) {
    ::unlink(path_.c_str());
    throw;
  }
}

ScratchFile::~ScratchFile() { ::unlink(path_.c_str()); }

std::string write_host_file(const std::vector<std::string>& hosts, LaunchCommand& command) {
  const std::string folder = lookup(command.environment, "TMPDIR").value_or("/tmp");
  command.file = std::make_unique<ScratchFile>(folder, join(hosts, "\n") + '\n');
  return command.file->path();
}

std::vector<std::string> deliver_by_input(const LaunchSpec& spec, LaunchCommand& command) {
  command.input = memory_file(to_hex(encode_spec(spec)));
  return {spec.executable, std::string(agent_name)};
}

std::vector<std::string> deliver_by_variable(const LaunchSpec& spec, LaunchCommand& command) {
  command.environment[std::string(spec_variable)] = to_hex(encode_spec(spec));
  return {spec.executable, std::string(agent_name), "variable"};
}

// A file may outlive a killed launch, and any user can read a command line. So the file holds the
// spec encrypted with a one-time pad, and the command line holds the pad.
std::vector<std::string> deliver_by_file(const LaunchSpec& spec, LaunchCommand& command) {
  const std::string bytes = encode_spec(spec);
  std::string pad(bytes.size(), '\0');
  std::random_device random("/dev/urandom");
  std::ranges::generate(pad, [&] { return static_cast<char>(random()); });

  const bool writable = ::access(spec.folder.c_str(), W_OK) == 0;
  const std::string home = lookup(command.environment, "HOME").value_or(spec.folder);
  command.file = std::make_unique<ScratchFile>(writable ? spec.folder : home, masked(bytes, pad));
  return {spec.executable, std::string(agent_name), to_hex(command.file->path()), to_hex(pad)};
}

LaunchSpec receive_spec(const std::vector<std::string>& operands, const Environment& environment) {
  if (operands.size() == 2) {
    const std::string path = from_hex(operands[0]).value_or("");
    std::ifstream file(path, std::ios::binary);
    if (!file) {
      fail(ErrorKind::not_found, "cannot read {}; with pdsh, work in a folder that all hosts share",
           path);
    }
    return decode_spec(masked(read_all(file), from_hex(operands[1]).value_or("")));
  }
  const std::string hex =
      operands.empty() ? read_all(std::cin) : lookup(environment, spec_variable).value_or("");
  if (hex.empty()) {
    fail(ErrorKind::invalid, "the launcher passed on no {}; use another launcher",
         operands.empty() ? "standard input" : "environment");
  }
  return decode_spec(from_hex(hex).value_or(""));
}

}  // namespace railyard::launch
