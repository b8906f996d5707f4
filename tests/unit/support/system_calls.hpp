#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace railyard {

/// While an instance exists, it records the system calls that decide what is durable, and can make
/// them fail. The test program defines those functions itself and forwards them to the C library,
/// except that it skips the syncs, which would only take time.
class SystemCalls {
 public:
  struct Call {
    std::string name;  ///< Such as "fsync". "lseek" counts only with SEEK_DATA.
    std::string path;
    std::string new_path;  ///< Of a rename.
  };
  /// Returns the errno that the call fails with, or 0.
  using FaultHook = std::function<int(const Call&)>;

  /// Only calls below `root` count, and close only for files that are open for writing. With
  /// `file_system_type`, statfs gives that type for all below `root`.
  explicit SystemCalls(std::string root, FaultHook fault_hook = {},
                       std::optional<std::uint32_t> file_system_type = {});
  SystemCalls(const SystemCalls&) = delete;
  ~SystemCalls();

  [[nodiscard]] std::vector<Call> calls() const;

  /// Returns whether the call is to fail, and if so sets errno.
  bool should_fail(const Call& call);
  [[nodiscard]] std::optional<std::uint32_t> file_system_type_of(const std::string& path) const;

 private:
  std::string root_;
  FaultHook fault_hook_;
  std::optional<std::uint32_t> file_system_type_;
  mutable std::mutex mutex_;
  std::vector<Call> calls_;
};

}  // namespace railyard
