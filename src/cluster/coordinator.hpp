#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>

#include "base/codec.hpp"
#include "cluster/claims.hpp"

namespace railyard {

/// One of the processes that divide tasks among them through a folder of a store. Whatever waits
/// throws ErrorKind::cancelled when their work has ended.
class Coworkers {
 public:
  /// `id` tells this process from the others.
  Coworkers(Store& store, std::string folder, std::uint32_t id, Context& context);
  virtual ~Coworkers() = default;

  [[nodiscard]] Store& store() const { return store_; }
  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] Context& context() const { return context_; }
  Claims& claims() { return claims_; }

  /// One worker computes it and all get it. Another takes over if that one dies or hangs.
  std::string once(const std::string& task, const std::function<std::string()>& compute);
  template <class T>
  T agree_on(const std::string& task, const std::function<T()>& compute) {
    return decode<T>(once(task, [&] { return encode(compute()); }), store_.locate(folder_));
  }
  [[nodiscard]] std::optional<std::string> result_of(const std::string& task) const;

  /// How long to wait before looking again: the longer nothing has happened, the longer.
  [[nodiscard]] Duration poll_interval(Instant idle_since) const;
  void pause(Instant idle_since) const;
  /// Before a write: a worker that has been asleep must first see whether the work goes on.
  void check();
  /// Likewise, however lately it has looked. Work that seems undone may have been cleared away.
  virtual void confirm() = 0;

 protected:
  /// Marks a step that all the others wait for.
  class Leading {
   public:
    explicit Leading(Coworkers& worker) : count_(worker.leading_) { ++count_; }
    Leading(const Leading&) = delete;
    ~Leading() { --count_; }

   private:
    std::atomic<int>& count_;
  };

  [[nodiscard]] bool is_leading() const { return leading_ > 0; }
  void looked_at(Instant time) { looked_ = time; }

  std::optional<Error> error_of(const std::function<void()>& work);
  /// Whether that error was a StartOver.
  [[nodiscard]] bool has_lost_work() const { return lost_work_; }

 private:
  Store& store_;
  std::string folder_;
  Context& context_;
  Claims claims_;
  std::atomic<Instant> looked_;
  std::atomic<int> leading_ = 0;
  bool lost_work_ = false;
};

/// The workers that share one plan: a whole crew, its ranks on one node, or those who see a cache.
struct Team {
  Coworkers& crew;
  std::string name;  ///< Starts the names of its tasks.
  std::uint32_t place = 0;
  std::uint32_t size = 1;  ///< 0 if nobody knows, and so nobody has a share of their own.

  [[nodiscard]] std::string task(std::string_view what) const;
};

}  // namespace railyard
