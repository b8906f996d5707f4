#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>

#include "base/codec.hpp"
#include "cluster/claims.hpp"

namespace railyard {

/// In a larger crew each worker polls less often, and spends no extra requests to save a wait.
inline constexpr std::uint32_t max_fast_polling_workers = 32;

/// Lets this process divide tasks with other workers, through a folder of a store. Every call that
/// waits throws ErrorKind::cancelled once the shared work has ended.
class Coordinator {
 public:
  /// `id` must be unique among the workers. `workers` is about how many there are.
  Coordinator(Store& store, std::string folder, std::uint32_t id, std::uint32_t workers,
              Context& context);
  virtual ~Coordinator() = default;

  [[nodiscard]] Store& store() const { return store_; }
  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] Context& context() const { return context_; }
  Claims& claims() { return claims_; }
  /// See scaled_for().
  [[nodiscard]] Duration scaled(Duration interval) const { return scaled_for(workers_, interval); }

  /// Runs `compute` on one worker, and returns its result on all. Another worker takes over if the
  /// first dies or hangs.
  std::string once(const std::string& task, const std::function<std::string()>& compute);
  template <class T>
  T agree_on(const std::string& task, const std::function<T()>& compute) {
    return decode<T>(once(task, [&] { return encode(compute()); }), store_.url(folder_));
  }
  /// Like agree_on(), for a task that no other worker is expected to do, so it takes no claim. If
  /// one has done it after all, the first result stands.
  template <class T>
  T agree_unclaimed(const std::string& task, const std::function<T()>& compute) {
    return decode<T>(propose(task, encode(compute())), store_.url(folder_));
  }
  [[nodiscard]] std::optional<std::string> result_of(const std::string& task) const;

  /// How long to wait before the next poll. It grows with the time since `idle_since`.
  [[nodiscard]] Duration poll_interval(Instant idle_since) const;
  void pause(Instant idle_since) const;
  /// Call before a write. Calls check_active() if the work's status has not been read lately, as
  /// when this process was suspended. Also throws if the context is stopped.
  void check();
  /// Reads the work's status from the store, and throws if the work has ended. A task that seems
  /// undone may only have had its records removed.
  virtual void check_active() = 0;

 protected:
  /// Held during a step that all other workers wait for.
  class LeaderScope {
   public:
    explicit LeaderScope(Coordinator& worker) : count_(worker.leading_) { ++count_; }
    LeaderScope(const LeaderScope&) = delete;
    ~LeaderScope() { --count_; }

   private:
    std::atomic<int>& count_;
  };

  [[nodiscard]] bool is_leading() const { return leading_ > 0; }
  /// Has the next once() claim its task without first looking for a result or another's claim.
  void lead_next_task() { leads_next_task_ = true; }
  void set_status_read_at(Instant time) { status_read_at_ = time; }

  std::optional<Error> error_of(const std::function<void()>& work);
  /// Whether error_of() has caught a TransferStateLost.
  [[nodiscard]] bool has_lost_work() const { return lost_work_; }

 private:
  std::string propose(const std::string& task, const std::string& result);

  Store& store_;
  std::string folder_;
  std::uint32_t workers_;
  Context& context_;
  Claims claims_;
  std::atomic<Instant> status_read_at_;
  std::atomic<int> leading_ = 0;
  std::atomic<bool> leads_next_task_ = false;
  bool lost_work_ = false;
};

/// The workers that share one plan: a whole crew, its ranks on one node, or the processes that see
/// one checkpoint cache.
struct Team {
  Coordinator& crew;
  std::string name;  ///< The prefix of its task names.
  std::uint32_t position = 0;
  std::uint32_t size = 1;  ///< 0 if unknown. Then no worker has a share of its own.

  /// False if no other worker is expected. Claims only spare duplicate work, so it then takes none.
  bool takes_claims = true;

  [[nodiscard]] std::string task(std::string_view what) const;
  template <class T>
  T agree_on(std::string_view what, const std::function<T()>& compute) const {
    return takes_claims ? crew.agree_on(task(what), compute)
                        : crew.agree_unclaimed(task(what), compute);
  }
};

}  // namespace railyard
