#pragma once

#include <functional>
#include <stop_token>
#include <string_view>
#include <utility>

#include "base/buffer_pool.hpp"
#include "base/runtime.hpp"
#include "base/tally.hpp"

namespace railyard {

using Notify = std::function<void(std::string_view)>;

/// What every layer needs while it works on one call.
struct Context {
  Runtime& runtime;
  BufferPool& buffers;
  Tally& tally;
  std::stop_token stop;
  Notify notify = [](std::string_view) {};
};

/// While it lives, the work under a context can be stopped without stopping the whole call, which
/// may still have to clean up. Make and destroy it while no other thread uses the context.
class StopScope {
 public:
  explicit StopScope(Context& context)
      : context_(context),
        outer_(std::exchange(context.stop, source_.get_token())),
        forward_(outer_, [this] { stop(); }) {}
  ~StopScope() { context_.stop = outer_; }

  void stop() { source_.request_stop(); }

 private:
  Context& context_;
  std::stop_source source_;
  std::stop_token outer_;
  std::stop_callback<std::function<void()>> forward_;
};

}  // namespace railyard
