// What an FsSession does with no call: it commits closed files, answers recalls, keeps its pin, and
// collects garbage.

#include <algorithm>

#include "base/error.hpp"
#include "container/gc/collector.hpp"
#include "fs/fs_session.hpp"

namespace railyard::fs {
namespace {

constexpr Duration flush_interval = 500ms;
constexpr Duration contended_interval = 50ms;

}  // namespace

void FsSession::start_flusher() {
  std::call_once(flusher_started_, [&] {
    flusher_ =
        context_.runtime.start([this](const std::stop_token& stop) { background_flusher(stop); });
  });
}

// Requests log the traffic only while there are any, and a connection may then be idle for long.
void FsSession::log_traffic(const std::stop_token& stop) const {
  for (;;) {
    context_.runtime.sleep(flush_interval, stop);
    context_.log.record_traffic();
  }
}

void FsSession::update_gc_pin() {
  gc_pin_.update([&] {
    const std::lock_guard lock(mutex_);
    Epochs needed = objects_of(mutations_).epochs;
    for (const auto& [path, inode] : inodes_) {
      const std::lock_guard own(inode->mutex);
      needed.merge(inode->data.epochs(false));
    }
    for (const InodePtr& inode : orphans_) {
      const std::lock_guard own(inode->mutex);
      needed.merge(inode->data.epochs(true));
    }
    return needed;
  });
}

void FsSession::collect_if_due() {
  Container own = gc_pin_.known();
  if (!is_time_to_collect(own)) return;
  own.open();
  refuse_if_destroyed(own);
  collect(own, Grace::one_period);
  refresh(context_.runtime.now());
}

void FsSession::collect_now() {
  Container own = gc_pin_.known();
  if (mutations_committed_ == 0 || !own.state().edits.has_garbage()) return;
  update_gc_pin();
  if (own.open()) collect(own, Grace::none);
}

void FsSession::flush_closed_files() {
  if (options_.commits != CommitPolicy::on_request) {
    upload_and_queue(all_inodes(true), true);
    // Attributes that were set on an open file can wait for its close.
    if (options_.commits == CommitPolicy::write_back || commit_pending_.exchange(false)) commit();
  }
  for (const InodePtr& inode : all_inodes()) {
    const std::lock_guard own(inode->mutex);
    inode->data.collect_uploads();
  }
}

void FsSession::background_flusher(const std::stop_token& stop) {
  std::string last_failure;
  for (Instant next_look = context_.runtime.now();;) {
    context_.runtime.sleep(has_contended_tokens_ ? contended_interval : flush_interval, stop);
    try {
      try {
        flush_closed_files();
        answer_recalls();
      } catch (const Error&) {
        // The uploads must outlast commits that fail, so the pin is still renewed.
        update_gc_pin();
        throw;
      }
      update_gc_pin();
      if (context_.runtime.now() >= next_look) {
        next_look = context_.runtime.now() + collection_interval;
        Container own = gc_pin_.known();
        look_for_dead_writers(own);
        gc_pin_.follow(own);
      }
      collect_if_due();
      last_failure.clear();
    } catch (const Error& error) {
      commit_pending_ = true;
      if (error.kind() != ErrorKind::cancelled &&
          std::exchange(last_failure, error.what()) != error.what()) {
        context_.notify(fmt::format("will try again: {}", error.what()));
      }
    }
  }
}

}  // namespace railyard::fs
