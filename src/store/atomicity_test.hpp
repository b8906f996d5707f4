#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/runtime.hpp"

namespace railyard {

/// The test that a store must pass before a process's first Store::create(). It takes many
/// requests, so processes that work together let one of them run it. Thread-safe.
class AtomicityTest {
 public:
  virtual ~AtomicityTest() = default;

  /// Begins, in the background, what any write would wait for, and perhaps this test with it.
  /// Errors are left to that write.
  [[nodiscard]] virtual std::unique_ptr<Runtime::Task> prepare(bool with_test) = 0;
  /// Runs the test unless its result is known, and returns a proof for accept(). Throws
  /// ErrorKind::unsupported if the store fails it.
  virtual std::string prove() = 0;
  /// Spares this process the test, if the proof is for the same store and the same way to it. Pass
  /// only the proof of a process that is at work now: the store may have changed since an older
  /// one.
  virtual void accept(std::string_view proof) = 0;
};

}  // namespace railyard
