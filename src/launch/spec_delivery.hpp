#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"
#include "launch/protocol.hpp"

// The ways in which an order gets to its agent, unseen by other users.
namespace railyard::launch {

inline constexpr std::string_view order_variable = "RAILYARD_HOST_ORDER";

/// A file with no name, to be read from its start.
Descriptor memory_file(std::string_view content = {});

/// Only its owner can read it, and it is removed with this object.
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

/// One run of a launcher's program.
struct Dispatch {
  std::vector<std::string> words;
  Environment environment;
  Descriptor input;
  std::unique_ptr<ScratchFile> file;
  /// What the agent of each host calls itself, if not by the host's name.
  std::vector<std::string> aliases;
};

/// Each returns the agent's command line.
std::vector<std::string> deliver_by_input(const Order& order, Dispatch& dispatch);
std::vector<std::string> deliver_by_variable(const Order& order, Dispatch& dispatch);
/// In the working folder, or else the home folder, which the host must see too.
std::vector<std::string> deliver_by_file(const Order& order, Dispatch& dispatch);

/// The agent's side.
Order receive_order(const std::vector<std::string>& operands, const Environment& environment);

}  // namespace railyard::launch
