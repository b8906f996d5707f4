#include "transfer/scheduler.hpp"

#include <algorithm>
#include <limits>

#include "base/error.hpp"
#include "io/parallel.hpp"

namespace railyard {
namespace {

// Claims that a worker may hold: enough to keep its rails busy, and few enough that the rest of a
// slow worker's share can be taken without sending anything twice.
constexpr std::size_t min_claims_held = 6;
constexpr Duration claims_last_for = 1s;
// In a team with no shares a worker holds fewer, or the first to come would take all the last
// batches while the others stand idle.
constexpr std::size_t min_claims_without_a_share = 4;
constexpr Duration claims_without_a_share_last_for = 500ms;

// No batch is stolen for this long: launchers start workers unevenly, and a share is best done by
// its owner.
constexpr Duration steal_delay = 1s;
constexpr int probes_per_round = 8;
constexpr Duration max_idle_sleep = 1500ms;

// An idle worker hedges a live worker's batch once that has taken min_hedge_delay, and
// hedge_delay_factor times the idle worker's own slowest batch. Until it has finished a batch of
// its own, it waits for initial_hedge_delay.
constexpr Duration min_hedge_delay = 3500ms;
constexpr int hedge_delay_factor = 3;
constexpr Duration initial_hedge_delay = 30s;

}  // namespace

Scheduler::Scheduler(const ReceiptTree& receipts, const Team* team,
                     std::map<Node, std::string> found, const Context& context)
    : receipts_(receipts),
      team_(team),
      context_(context),
      began_(context.runtime.now()),
      held_(std::move(found)) {
  for (const auto& [node, receipt] : held_) done_.insert(node);
  if (team == nullptr) return;
  const std::size_t count = receipts.batch_count();
  if (team->size == 0) {
    focus_ = context.runtime.random() % count;
    began_ -= steal_delay;
    return;
  }
  own_next_ = divide_up(count * team->position, team->size);
  own_end_ = divide_up(count * (team->position + 1), team->size);
  focus_ = std::min(own_next_, count - 1);
}

std::optional<Scheduler::Node> Scheduler::next(std::size_t wanted_claims) {
  for (Instant idle_since = context_.runtime.now();;) {
    throw_if_stopped(context_.stop);
    std::unique_lock lock(mutex_);
    // Polls are frequent just after this worker's own last batch, when the others' end too.
    idle_since = std::max(idle_since, last_recorded_);
    const std::uint64_t records_seen = records_;
    if (!mergeable_.empty()) {
      const Node merge = mergeable_.front();
      mergeable_.pop_front();
      return merge;
    }
    lock.unlock();

    if (is_done(receipts_.root(), false)) return std::nullopt;
    const std::size_t room = claims_allowed(wanted_claims);
    if (room > 0 && team_ != nullptr) team_->crew.check();
    while (room > 0 && claimed_.empty() && own_next_ < own_end_) claim_own(room);
    if (!claimed_.empty()) {
      const Node own = claimed_.front();
      claimed_.pop_front();
      return own;
    }
    if (room > 0) {
      int probes_left = team_ != nullptr ? probes_per_round : std::numeric_limits<int>::max();
      if (const auto found = search(receipts_.root(), probes_left)) return found;
      if (is_done(receipts_.root(), false)) return std::nullopt;
      if (probes_left <= 0) focus_ = context_.runtime.random() % receipts_.batch_count();
    }
    wait(idle_since, records_seen);
  }
}

void Scheduler::wait(Instant idle_since, std::uint64_t records_seen) {
  std::unique_lock lock(mutex_);
  const auto has_new_records = [&] { return records_ != records_seen; };
  if (team_ == nullptr) {
    recorded_.wait(lock, context_.stop.token(), has_new_records);
  } else if (!running_.empty() || has_new_records()) {
    recorded_.wait_for(lock, context_.stop.token(), team_->crew.poll_interval(idle_since),
                       has_new_records);
  } else {
    lock.unlock();
    // It is enough if one worker finds the work, so in a large crew each polls less often.
    const Duration interval = team_->crew.poll_interval(idle_since) *
                              std::max(team_->size / max_fast_polling_workers, 1U);
    context_.runtime.sleep(std::min(interval, max_idle_sleep), context_.stop);
    // The work may have ended meanwhile. With its receipts gone, every sleeper would claim a batch,
    // or wait for one whose holder has left.
    team_->crew.check_active();
  }
}

// How many more nodes this worker may take.
std::size_t Scheduler::claims_allowed(std::size_t wanted_claims) {
  const std::lock_guard lock(mutex_);
  const Instant now = context_.runtime.now();
  const bool has_share = team_ == nullptr || team_->size > 0;
  const Duration lately = has_share ? claims_last_for : claims_without_a_share_last_for;
  while (!lately_ended_.empty() && now - lately_ended_.front() > lately) {
    lately_ended_.pop_front();
  }
  if (team_ == nullptr) return 1;
  const std::size_t limit = std::max({has_share ? min_claims_held : min_claims_without_a_share,
                                      wanted_claims, lately_ended_.size()});
  return limit - std::min(limit, running_.size());
}

// Claims are made together, so that they cost one wait for the store however many there are. The
// slower the store is to answer, the more room there is by the next call.
void Scheduler::claim_own(std::size_t count) {
  const std::size_t first = own_next_;
  own_next_ = std::min(first + count, own_end_);
  std::unique_lock lock(mutex_);
  const bool was_idle = running_.empty();
  lock.unlock();

  std::vector<Claims::Claim> claims(own_next_ - first);
  // The looks for receipts start first, but no claim waits for one. A needless claim is dropped.
  parallel_for(2 * claims.size(), team_->crew.store().traits().concurrency, [&](std::size_t step) {
    const std::size_t index = step % claims.size();
    const Node batch{0, first + index};
    const bool looks = step < claims.size();
    if (!is_done(batch, looks) && !looks)
      claims[index] = team_->crew.claims().take_own(task_of(batch));
  });
  for (std::size_t index = 0; index < claims.size(); ++index) {
    if (is_done({0, first + index}, false)) claims[index] = nullptr;
  }
  if (was_idle && std::ranges::count(claims, nullptr) < std::ssize(claims))
    team_->crew.check_active();

  lock.lock();
  for (std::size_t index = 0; index < claims.size(); ++index) {
    if (!claims[index]) continue;
    running_[claimed_.emplace_back(Node{0, first + index})] = {std::move(claims[index]),
                                                               context_.runtime.now()};
  }
}

std::optional<Scheduler::Node> Scheduler::search(Node node, int& probes_left) {
  if (is_running(node) || is_done(node, true)) return std::nullopt;
  bool ready = true;
  for (const Node child : search_order(node)) {
    // record() may have queued this merge meanwhile.
    if (probes_left <= 0 || is_running(node)) return std::nullopt;
    if (const auto found = search(child, probes_left)) return found;
    ready = ready && is_done(child, false);
  }
  if (!ready) return std::nullopt;

  const bool too_early =
      team_ != nullptr && node.level == 0 && context_.runtime.now() - began_ < steal_delay;
  if (too_early || !take(node)) {
    --probes_left;
    return std::nullopt;
  }
  if (node.level == 0) focus_ = node.index;
  return node;
}

// Searches backwards from the focus, so that stealing begins at the end of a share, far from where
// its owner is working.
std::vector<Scheduler::Node> Scheduler::search_order(Node node) const {
  std::vector<Node> children = receipts_.children_of(node);
  if (team_ == nullptr || children.empty()) return children;
  Node focus{0, focus_};
  while (focus.level + 1 < node.level) focus = focus.parent();
  std::ranges::reverse(children);
  const auto first = std::ranges::find(children, focus);
  if (first != children.end()) std::ranges::rotate(children, first);
  return children;
}

bool Scheduler::take(Node node) {
  Claims::Claim claim;
  std::unique_lock lock(mutex_);
  if (team_ != nullptr) {
    std::optional<Duration> timeout;
    if (node.level == 0 && running_.empty()) {
      timeout = slowest_batch_ ? std::max(min_hedge_delay, hedge_delay_factor * *slowest_batch_)
                               : initial_hedge_delay;
    }
    const bool idle = running_.empty();
    lock.unlock();
    claim = team_->crew.claims().take(task_of(node), timeout);
    if (!claim) return false;
    if (idle) team_->crew.check_active();
    lock.lock();
  }
  // record() may have queued this very merge meanwhile, which then needs no second claim.
  const auto [running, is_new] = running_.try_emplace(node, Running{claim, context_.runtime.now()});
  if (!running->second.claim) running->second.claim = std::move(claim);
  return is_new;
}

bool Scheduler::claim_merge(Node node) {
  std::unique_lock lock(mutex_);
  if (team_ == nullptr || running_.at(node).claim) return true;
  lock.unlock();
  team_->crew.check();
  Claims::Claim claim = team_->crew.claims().take_own(task_of(node));
  lock.lock();
  if (claim) {
    running_.at(node).claim = std::move(claim);
    return true;
  }
  running_.erase(node);
  return false;
}

bool Scheduler::is_running(Node node) {
  const std::lock_guard lock(mutex_);
  return running_.contains(node);
}

bool Scheduler::is_done(Node node, bool ask_store) {
  std::unique_lock lock(mutex_);
  if (done_.contains(node)) return true;
  lock.unlock();
  if (team_ == nullptr || !ask_store || !receipts_.exists(node)) return false;
  lock.lock();
  done_.insert(node);
  return true;
}

std::string Scheduler::receipt_of(Node node) {
  std::unique_lock lock(mutex_);
  if (auto held = held_.extract(node)) return std::move(held.mapped());
  lock.unlock();
  return receipts_.require(node);
}

// In a small team, a worker that has finished its last node asks for all the node's siblings at
// once. The last worker to finish then merges them straight away, and no search need find them.
void Scheduler::look_for_siblings(Node node) {
  if (team_ == nullptr || team_->size <= 1 || team_->size > max_fast_polling_workers ||
      node == receipts_.root())
    return;
  std::unique_lock lock(mutex_);
  if (running_.size() > 1) return;
  lock.unlock();
  const std::vector<Node> siblings = receipts_.children_of(node.parent());
  parallel_for(siblings.size(), team_->crew.store().traits().concurrency, [&](std::size_t index) {
    if (siblings[index] != node) is_done(siblings[index], true);
  });
}

void Scheduler::record(Node node, std::string receipt) {
  // A lone worker's root receipt is not stored, since nobody else needs it. So a transfer of one
  // batch writes no receipt at all.
  if (team_ != nullptr || node != receipts_.root()) receipts_.put(node, receipt);
  look_for_siblings(node);
  const std::lock_guard lock(mutex_);
  const Instant now = context_.runtime.now();
  if (node.level == 0) {
    slowest_batch_ = std::max(slowest_batch_.value_or(0s), now - running_.at(node).since);
    lately_ended_.push_back(now);
  }
  if (team_ == nullptr) held_[node] = std::move(receipt);
  for (const Node child : receipts_.children_of(node)) done_.erase(child);
  done_.insert(node);
  running_.erase(node);
  if (team_ != nullptr && node != receipts_.root() && !done_.contains(node.parent()) &&
      std::ranges::all_of(receipts_.children_of(node.parent()),
                          [&](Node sibling) { return done_.contains(sibling); }) &&
      running_.try_emplace(node.parent(), Running{nullptr, now}).second) {
    mergeable_.push_back(node.parent());
  }
  ++records_;
  last_recorded_ = now;
  recorded_.notify_all();
}

}  // namespace railyard
