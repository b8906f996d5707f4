#pragma once

#include <string>
#include <vector>

#include "io/context.hpp"
#include "support/faulty_store.hpp"
#include "support/simulation.hpp"

namespace railyard {

/// How a worker's call ended.
struct WorkerResult {
  bool killed = false;
  std::optional<ErrorKind> error;
  std::string message;

  [[nodiscard]] bool succeeded() const { return !killed && !error; }
};

/// All that one simulated process has to itself.
struct Worker {
  Worker(Runtime& runtime, Store& from, Store& to, Duration latency = 2ms)
      : script(runtime),
        source(from, script),
        destination(to, script),
        context{runtime, buffers, counters, stop.get_token(),
                [this](std::string_view line) { notices.emplace_back(line); }} {
    script.latency = latency;
    script.time_per_mib = latency / 2;
  }

  WorkerResult attempt(const std::function<void()>& call) {
    try {
      call();
      outcome = {script.has_killed()};
    } catch (const Killed&) {
      outcome = {true};
    } catch (const Error& error) {
      outcome = {script.has_killed(), error.kind(), error.what()};
    }
    return outcome;
  }

  Script script;
  FaultyStore source;
  FaultyStore destination;
  BufferPool buffers{128 * mib};
  ProgressCounters counters;
  std::stop_source stop;
  std::vector<std::string> notices;
  Context context;
  WorkerResult outcome;  ///< Of the last attempt.
};

}  // namespace railyard
