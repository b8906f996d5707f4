// Write tokens order the accesses of mounts that write one file at once. A mount holds writes back
// until a close, so without them the later commit would win, and not the later write.
//
//   1. A connection holds back a write only under a token for its bytes. A file's entry lists the
//      tokens, so taking one is a commit. A new file has one from the start.
//   2. A token covers the whole file if nobody else has shown interest. Otherwise it covers the
//      write, and doubles while the writer goes on in sequence.
//   3. Whoever needs bytes under another's token marks that as recalled, and waits.
//   4. The holder, who polls, commits its writes and returns all its tokens. So does a close.
//   5. Tokens that do not come back within their holder's lock timeout are struck out. That loses
//      no write: a holder that was only stopped commits later, and so wins.
//
// A handle that holds a file lock takes no token, since releasing the lock commits its writes.

#include <algorithm>

#include "base/error.hpp"
#include "fs/fs_session.hpp"

namespace railyard::fs {
namespace {

using Kind = Mutation::Kind;
using internal::Range;

// After so many takes with no sign of another writer, it is cheaper to recall the whole file.
constexpr std::size_t max_lone_takes = 32;
// For this long after a contended take, recalls are looked for often.
constexpr Duration busy_period = 10s;
constexpr Duration min_poll_interval = 2ms;
constexpr Duration max_wait_between_polls = 250ms;
// Every commit to the file repeats them.
constexpr std::size_t max_own_tokens = 64;
constexpr std::size_t max_tokens = 1024;

bool covers(const RangeSet& ranges, Range range) {
  return ranges.within(range.from, range.to).bytes() == range.to - range.from;
}

WriteToken narrowed(WriteToken wanted, Range range, const std::vector<WriteToken>& listed) {
  wanted.from = range.from;
  wanted.to = range.to;
  for (const WriteToken& own : listed) {
    if (own.holder == wanted.holder && own.from <= range.from && range.from <= own.to)
      wanted.to =
          std::max(wanted.to, own.to + std::min(own.to - own.from, WriteToken::no_end - own.to));
  }
  for (const WriteToken& other : listed) {
    if (other.conflicts_with(wanted) && other.from >= range.to) wanted.to = other.from;
  }
  return wanted;
}

}  // namespace

WriteToken FsSession::whole_file_token() const {
  return {.holder = id_sequence_, .timeout_ns = Duration(options_.lock_timeout).count()};
}

// The tokens as of the last look at the log. Also notes contention.
std::vector<WriteToken> FsSession::tokens_of(Inode& inode) {
  bring_up_to_date(inode);
  if (inode.is_removed || inode.is_missing) return {};
  const std::lock_guard own(inode.mutex);
  const std::vector<WriteToken>& listed = inode.data.write_tokens();
  std::vector<WriteToken> of_others;
  std::ranges::copy_if(listed, std::back_inserter(of_others), [&](const WriteToken& token) {
    return token.holder != id_sequence_ || token.is_recalled;
  });
  OwnTokens& tokens = inode.tokens;
  if (!of_others.empty() && of_others != tokens.of_others) {
    tokens.is_contended = true;
    tokens.lone_takes = 0;
  }
  tokens.of_others = std::move(of_others);
  return listed;
}

void FsSession::begin_with_tokens(Inode& inode, bool has_created) {
  const auto listed = tokens_of(inode);
  if (!has_created || std::ranges::count(listed, id_sequence_, &WriteToken::holder) == 0) return;
  const std::lock_guard own(inode.mutex);
  inode.tokens.granted.add(0, WriteToken::no_end);
  inode.tokens.are_listed = true;
  inode.tokens.looked_at = inode.tokens.taken_at = context_.runtime.now();
}

internal::WriteSharing FsSession::sharing_of(Inode& inode) {
  const std::lock_guard own(inode.mutex);
  if (inode.tokens.is_contended) return internal::WriteSharing::contended;
  return inode.tokens.are_listed ? internal::WriteSharing::has_token : internal::WriteSharing::none;
}

void FsSession::commit_token_change(const InodePtr& inode, Kind kind, const WriteToken& token) {
  with_overlay([&] {
    if (inode->is_removed) return;
    add({.kind = kind, .path = inode->path, .id = inode->first_id, .token = token});
    inode->generation = 0;
    if (kind != Kind::take_token) return;
    const std::lock_guard own(inode->mutex);
    inode->tokens.are_listed = true;
  });
  commit();
}

void FsSession::await_return_of_others(const InodePtr& inode, const WriteToken& wanted) {
  Runtime& runtime = context_.runtime;
  std::map<std::uint64_t, Instant> recalled_at;
  for (const Instant began = runtime.now();;) {
    std::vector<WriteToken> blockers = tokens_of(*inode);
    std::erase_if(blockers, [&](const WriteToken& other) { return !other.conflicts_with(wanted); });
    if (blockers.empty()) return;
    if (!std::ranges::all_of(blockers, &WriteToken::is_recalled)) {
      // A token that is not recalled is a new one, so its holder lives.
      for (const WriteToken& other : blockers) {
        if (!other.is_recalled) recalled_at.erase(other.holder);
      }
      commit_token_change(inode, Kind::recall_tokens, wanted);
      continue;
    }
    const Instant now = runtime.now();
    for (const WriteToken& other : blockers) {
      if (now - recalled_at.try_emplace(other.holder, now).first->second <
          Duration(other.timeout_ns))
        continue;
      context_.notify(
          fmt::format("going on without the uncommitted writes of another node to a file of {}, "
                      "as that node gives no sign of life",
                      store_.url("")));
      commit_token_change(inode, Kind::return_tokens, other);
      break;
    }
    runtime.sleep(
        runtime.jitter(std::clamp((now - began) / 4, min_poll_interval, max_wait_between_polls)),
        context_.stop);
    refresh(runtime.now());
  }
}

void FsSession::before_read(const InodePtr& inode, Range range, const void* handle) {
  if (sharing_of(*inode) != internal::WriteSharing::contended) return;
  if (!is_locked(*inode, handle)) refresh(context_.runtime.now());
  await_return_of_others(inode, {id_sequence_, range.from, range.to});
}

bool FsSession::is_locked(const Inode& inode, const void* handle) {
  const std::lock_guard lock(mutex_);
  return inode.lock_id != 0 && locks_.is_locked(inode.lock_id, handle);
}

std::shared_ptr<void> FsSession::permit_for(Inode& inode, Range range, const void* handle) {
  Lock own(inode.mutex);
  if (covers(inode.tokens.granted, range) || inode.is_removed || inode.is_missing)
    return inode.tokens.permit;
  own.unlock();
  const WriteToken wanted{id_sequence_, range.from, range.to};
  const auto conflicts = [&](const WriteToken& other) { return other.conflicts_with(wanted); };
  if (!is_locked(inode, handle) || std::ranges::any_of(tokens_of(inode), conflicts)) return nullptr;
  return std::make_shared<char>();
}

std::shared_ptr<void> FsSession::before_write(const InodePtr& inode, Range range,
                                              const void* handle) {
  for (;;) {
    if (auto permit = permit_for(*inode, range, handle)) return permit;
    await_return_of_others(inode, {id_sequence_, range.from, range.to});
    if (!is_locked(*inode, handle)) take_token(inode, range);
  }
}

// Tries once. The tree in hand may be old, in which case the commit shows what is in the way.
void FsSession::take_token(const InodePtr& inode, Range range) {
  const std::vector<WriteToken> listed = tokens_of(*inode);
  const auto is_own = [&](const WriteToken& token) { return token.holder == id_sequence_; };
  const auto own_count = static_cast<std::size_t>(std::ranges::count_if(listed, is_own));
  const Instant now = context_.runtime.now();
  Lock own(inode->mutex);
  OwnTokens& tokens = inode->tokens;
  if (own_count >= max_own_tokens || listed.size() >= max_tokens) tokens.begin_return();
  if (tokens.are_returning) {
    own.unlock();
    upload_and_queue({inode});
    own.lock();
    const bool has_writes_under_way = tokens.are_returning;
    own.unlock();
    if (has_writes_under_way) context_.runtime.sleep(min_poll_interval, context_.stop);
    return;
  }
  const bool is_quiet = !tokens.is_contended || ++tokens.lone_takes > max_lone_takes;
  const std::uint64_t returns = tokens.returns;
  own.unlock();

  const WriteToken wanted =
      is_quiet ? whole_file_token() : narrowed(whole_file_token(), range, listed);
  if (is_quiet) await_return_of_others(inode, wanted);
  commit_token_change(inode, Kind::take_token, wanted);
  const bool is_granted = std::ranges::any_of(tokens_of(*inode), [&](const WriteToken& token) {
    return is_own(token) && token.from <= wanted.from && wanted.to <= token.to;
  });
  if (!is_granted) return;
  inode->is_edited = true;
  own.lock();
  if (tokens.are_returning || tokens.returns != returns) return;
  tokens.granted.add(wanted.from, wanted.to);
  tokens.looked_at = tokens.taken_at = now;
  if (tokens.is_contended) has_contended_tokens_ = true;
}

// The return must follow all the writes that were made under the tokens.
void FsSession::queue_token_return(Inode& inode) {
  Lock own(inode.mutex);
  OwnTokens& tokens = inode.tokens;
  if (!tokens.are_returning || tokens.permit.use_count() > 1) return;
  if (!inode.is_removed && inode.data.is_dirty()) return;
  tokens.are_listed = tokens.are_returning = false;
  ++tokens.returns;
  own.unlock();
  if (inode.is_removed) return;
  mutations_.push_back({.kind = Kind::return_tokens,
                        .path = inode.path,
                        .id = inode.first_id,
                        .token = {id_sequence_}});
  apply_or_reset(overlay_, std::span(mutations_).last(1));
  inode.generation = 0;
  commit_pending_ = true;
}

// Other nodes mostly come soon after a token is taken. A file that stays open for days is looked
// at only as often as the timeout needs, since thousands of nodes may each have one.
void FsSession::answer_recalls() {
  const Instant now = context_.runtime.now();
  std::vector<InodePtr> holders;
  bool is_due = false;
  bool is_contended = false;
  for (const InodePtr& inode : all_inodes()) {
    const std::lock_guard own(inode->mutex);
    const OwnTokens& tokens = inode->tokens;
    if (!tokens.are_listed || inode->is_removed) continue;
    holders.push_back(inode);
    is_contended |= tokens.is_contended && now - tokens.taken_at < busy_period;
    is_due |= now - tokens.looked_at >=
              std::min<Duration>((now - tokens.taken_at) / 8, options_.lock_timeout / 4);
  }
  has_contended_tokens_ = is_contended;
  if (is_due) refresh_cache(now);

  std::erase_if(holders, [&](const InodePtr& inode) {
    OwnTokens& tokens = inode->tokens;
    bring_up_to_date(*inode);
    if (inode->is_missing) with_overlay([&] { follow_rename(inode); });
    Lock own(inode->mutex);
    // The file has been removed, and its tokens with it.
    if (inode->is_missing) tokens.are_listed = tokens.are_returning = false;
    const bool had_grant = !tokens.granted.empty();
    own.unlock();
    const std::vector<WriteToken> listed = tokens_of(*inode);
    const bool is_recalled = std::ranges::any_of(listed, [&](const WriteToken& token) {
      return token.holder == id_sequence_ && token.is_recalled;
    });
    const bool is_struck_out =
        had_grant && std::ranges::count(listed, id_sequence_, &WriteToken::holder) == 0;
    own.lock();
    if (is_due) tokens.looked_at = now;
    if (is_recalled || is_struck_out) tokens.begin_return();
    return !tokens.are_returning;
  });
  if (holders.empty()) return;
  upload_and_queue(holders);
  commit();
}

}  // namespace railyard::fs
