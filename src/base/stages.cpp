#include "base/stages.hpp"

#include <sched.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <utility>

namespace railyard {
namespace {

struct Words {
  std::string_view name;
  std::string_view phrase;
};

constexpr auto words = std::to_array<Words>({{"other", "nothing that was measured"},
                                             {"source", "the source's file system"},
                                             {"destination", "the destination's file system"},
                                             {"latency", "the store's latency"},
                                             {"links", "the links, or the store's speed on them"},
                                             {"cpu", "the CPU"},
                                             {"budget", "the memory budget (--memory)"},
                                             {"limit", "the limit on a flush's bandwidth"}});

// The share of what the CPUs, or the busy threads, could have run that counts as all of it.
constexpr double saturation = 0.85;

thread_local StageClock* current_clock = nullptr;

constexpr std::size_t index_of(Stage stage) { return static_cast<std::size_t>(stage); }

Instant now() { return std::chrono::steady_clock::now(); }

// CPU time alone would miss a CPU that the job, or a cgroup's quota, keeps from this thread.
Duration runnable_time() {
  timespec running{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &running);
  std::int64_t waiting_ns = 0;
  std::ifstream("/proc/thread-self/schedstat") >> waiting_ns >> waiting_ns;
  return std::chrono::seconds(running.tv_sec) + Duration(running.tv_nsec + waiting_ns);
}

int usable_cpus() {
  std::array<cpu_set_t, 8> mask{};  // One set holds only 1,024 CPUs.
  ::sched_getaffinity(0, sizeof mask, mask.data());
  return std::max(CPU_COUNT_S(sizeof mask, mask.data()), 1);
}

}  // namespace

std::string_view name_of(Stage verdict) { return words.at(index_of(verdict)).name; }
std::string_view describe(Stage verdict) { return words.at(index_of(verdict)).phrase; }

Stage StageTimes::longest() const {
  const std::lock_guard lock(mutex_);
  return static_cast<Stage>(std::max_element(spent_.begin(), spent_.end() - 1) - spent_.begin());
}

Stage StageTimes::bottleneck(Duration elapsed) const {
  const std::lock_guard lock(mutex_);
  const auto spent = [&](Stage stage) { return spent_.at(index_of(stage)); };
  const auto is_mostly_awaited = [&](Stage stage) { return spent(stage) > elapsed / 2; };
  if (is_mostly_awaited(Stage::limit)) return Stage::limit;

  constexpr std::array working{Stage::source, Stage::destination, Stage::latency, Stage::links};
  Duration busy{};
  for (const Stage stage : working) busy += spent(stage);
  if (runnable_ >= saturation * std::min(busy, elapsed * usable_cpus())) return Stage::cpu;

  // More memory would allow more requests, which helps only if the paths have room for them.
  const Stage longest = std::ranges::max(working, {}, spent);
  const bool is_network = longest == Stage::latency || longest == Stage::links;
  return is_network && is_mostly_awaited(Stage::budget) && !is_mostly_awaited(Stage::queued)
             ? Stage::budget
             : longest;
}

StageClock::StageClock(StageTimes* times) : times_(times) {
  if (times_ == nullptr) return;
  outer_ = std::exchange(current_clock, this);
  runnable_before_ = runnable_time();
  since_ = now();
}

StageClock::~StageClock() {
  if (times_ == nullptr) return;
  enter(Stage::other);
  current_clock = outer_;
  const Duration runnable = runnable_time() - runnable_before_;
  const std::lock_guard lock(times_->mutex_);
  std::ranges::transform(times_->spent_, spent_, times_->spent_.begin(), std::plus());
  times_->runnable_ += runnable;
}

bool StageClock::is_running() { return current_clock != nullptr; }

void StageClock::enter(Stage stage) {
  const Instant before = std::exchange(since_, now());
  spent_.at(index_of(std::exchange(stage_, stage))) += since_ - before;
}

StageScope::StageScope(Stage stage) : clock_(current_clock) {
  if (clock_ == nullptr) return;
  outer_ = clock_->stage_;
  clock_->enter(stage);
}

StageScope::~StageScope() {
  if (clock_ != nullptr) clock_->enter(outer_);
}

void StageScope::turns_out(Stage stage) const {
  if (clock_ != nullptr) clock_->stage_ = stage;
}

}  // namespace railyard
