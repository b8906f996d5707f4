#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"
#include "launch/protocol.hpp"

// The ways to pass a LaunchSpec to its agent without showing it to other users.
namespace railyard::launch {

inline constexpr std::string_view spec_variable = "RAILYARD_HOST_ORDER";

/// A file with no name, to be read from its start.
Descriptor memory_file(std::string_view content = {});

/// A temporary file that only its owner can read. The destructor removes it.
class ScratchFile {
 public:
  ScratchFile(const std::string& folder, std::string_view content);
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile();

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

/// All that is needed to run a launcher's program once.
struct LaunchCommand {
  std::vector<std::string> words;
  Environment environment;
  Descriptor input;
  std::unique_ptr<ScratchFile> file;
  /// What the agent of each host calls itself, if not by the host's name.
  std::vector<std::string> aliases;
};

/// Writes a host a line to a file that lives as long as `command`, and returns its path.
std::string write_host_file(const std::vector<std::string>& hosts, LaunchCommand& command);

/// Each deliver_by function attaches the spec to `command`, and returns the agent's command line.
std::vector<std::string> deliver_by_input(const LaunchSpec& spec, LaunchCommand& command);
std::vector<std::string> deliver_by_variable(const LaunchSpec& spec, LaunchCommand& command);
/// Puts the file in the working folder or, if that is not writable, in the home folder. The remote
/// host must see that folder too.
std::vector<std::string> deliver_by_file(const LaunchSpec& spec, LaunchCommand& command);

/// In the agent, reads the spec that a deliver_by function has passed.
LaunchSpec receive_spec(const std::vector<std::string>& operands, const Environment& environment);

}  // namespace railyard::launch
