#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <vector>

namespace railyard {

/// While one lives, it records the calls that decide what is durable, and can fail them. The test
/// program defines those functions itself, and passes them on to the C library; but not
/// the syncs that it records, which would only take time.
class SystemCalls {
 public:
  struct Call {
    std::string name;  ///< pwrite, fsync, syncfs, close, renameat, mkdirat or readdir.
    std::string path;
    std::string new_path;  ///< Of a rename.
  };
  /// Returns the errno that the call fails with, or 0.
  using Judge = std::function<int(const Call&)>;

  /// Only calls below `root` count, and close only for files that are open for writing.
  explicit SystemCalls(std::string root, Judge judge = {});
  SystemCalls(const SystemCalls&) = delete;
  ~SystemCalls();

  [[nodiscard]] std::vector<Call> calls() const;

  /// Sets errno if the call is to fail.
  bool refuses(const Call& call);

 private:
  std::string root_;
  Judge judge_;
  mutable std::mutex mutex_;
  std::vector<Call> calls_;
};

}  // namespace railyard
