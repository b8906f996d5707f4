#include "transfer/match.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/crew.hpp"
#include "data/segment_payload.hpp"
#include "io/parallel.hpp"
#include "store/access.hpp"
#include "store/file_system_calls.hpp"

namespace railyard {
namespace {

constexpr std::size_t md5_digits = 32;

bool is_md5_etag(std::string_view tag) {
  return std::min(tag.find_first_not_of("0123456789abcdef"), tag.size()) == md5_digits &&
         (tag.size() == md5_digits || tag[md5_digits] == '-');
}

bool all_segments(std::size_t count, std::size_t concurrency,
                  const std::function<bool(std::size_t)>& test) {
  std::atomic<bool> holds = true;
  parallel_for(count, concurrency, [&](std::size_t index) {
    if (holds && !test(index)) holds = false;
  });
  return holds;
}

// Returns the same segments, but reading from `file`.
std::vector<Segment> reading_from(std::vector<Segment> segments, const ObjectInfo& file) {
  const Extent whole = Extent::of_plain(0, file.key, file.fingerprint);
  for (Segment& segment : segments) {
    segment.sources = {whole.slice(segment.offset, segment.offset + segment.length)};
  }
  return segments;
}

bool has_etag(const std::vector<Segment>& segments, const Sources& stores, std::string_view etag,
              const Context& context) {
  const bool in_parts = etag.size() > md5_digits;
  if (!is_md5_etag(etag) || (in_parts && !etag.ends_with(fmt::format("-{}", segments.size())))) {
    return false;
  }
  std::vector<Digest> digests;
  while (digests.size() < (in_parts ? segments.size() : 1))
    digests.emplace_back(Digest::Algorithm::md5);
  parallel_for(segments.size(), in_parts ? concurrency_for(stores) : 1, [&](std::size_t index) {
    SegmentPayload(segments[index], stores, false)
        .read_through(context, [&](std::uint64_t, std::string_view bytes) {
          digests[in_parts ? index : 0].add(bytes);
          return true;
        });
  });
  std::string sums;
  for (Digest& digest : digests) sums += digest.finish();
  return etag.starts_with(to_hex(in_parts ? md5(sums) : sums));
}

// Whether hashes cover every stored byte of the segment, and no byte beside it.
bool is_described_by_hashes(const Segment& segment) {
  return std::ranges::all_of(segment.sources, [](const Extent& extent) {
    return !extent.hashes.empty() && extent.length == extent.stored_bytes;
  });
}

// Whether `local` has the bytes that the hashes of `stored` describe, and zeros between its
// extents.
bool has_hashes_of(const Segment& stored, const Segment& local, const Sources& here,
                   const Context& context) {
  SegmentPayload payload(local, here, false);
  if (stored.sources.empty() && payload.is_hole()) return true;
  const Buffer buffer =
      context.buffers.acquire(std::min(stored.length, checksum_block_bytes), context.stop);
  std::uint64_t position = stored.offset;
  const auto read_next = [&](std::uint64_t max_bytes, std::uint64_t end) {
    throw_if_stopped(context.stop);
    const auto bytes = buffer.span().first(std::min(max_bytes, end - position));
    payload.read(std::exchange(position, position + bytes.size()) - stored.offset, bytes);
    return as_view(bytes);
  };
  const auto has_zeros_up_to = [&](std::uint64_t end) {
    while (position < end) {
      if (!is_all_zeros(read_next(checksum_block_bytes, end))) return false;
    }
    return true;
  };
  for (const Extent& extent : stored.sources) {
    if (!has_zeros_up_to(extent.file_offset)) return false;
    for (const Hash128& hash : extent.hashes) {
      if (block_hash(read_next(extent.block_bytes, extent.file_end())) != hash) return false;
    }
  }
  return has_zeros_up_to(stored.offset + stored.length);
}

bool compare(const std::vector<Segment>& segments, const Sources& sources, Store& destination,
             const ObjectInfo& present, const Context& context) {
  const Segment& first = segments.front();
  if (first.entry.size == 0) return true;

  const bool plain = !first.sources.empty() && !first.sources.front().is_checked();
  const bool from_object = plain && any_remote({sources.at(first.sources.front().targets.at(0))});
  const std::string source_etag = from_object ? first.sources.front().object.tag : "";
  if (!destination.traits().file_system) {
    const std::string& etag = present.fingerprint.tag;
    // Some stores make ETags from sizes and times, which two different objects may share. There
    // only the source's bytes can show that this ETag is their MD5.
    if (from_object) {
      return is_md5_etag(etag) && etag == source_etag &&
             (destination.transfer_calls().has_md5_tags() ||
              has_etag(segments, sources, etag, context));
    }
    return (plain || !any_remote(sources)) && has_etag(segments, sources, etag, context);
  }

  const Sources here{&destination};
  const std::vector<Segment> there = reading_from(segments, present);
  if (from_object) return has_etag(there, here, source_etag, context);
  if (any_remote(sources) && !plain && !std::ranges::all_of(segments, is_described_by_hashes))
    return false;
  return all_segments(segments.size(), concurrency_for(here), [&](std::size_t index) {
    const Segment& segment = segments[index];
    return !plain && is_described_by_hashes(segment)
               ? has_hashes_of(segment, there[index], here, context)
               : have_same_bytes(segment, sources, there[index], here, context);
  });
}

// A file's names share its mode and time. With --archive they must also be those of its source.
bool may_keep_other_names(const ObjectInfo& present, const Entry& entry, bool archive) {
  if (present.shared_inode.empty()) return true;
  const Attributes& has = present.attributes;
  const Attributes& wanted = entry.attributes;
  return !archive &&
         (wanted.mode == Attributes::unknown || mode_in_group(wanted, has.group) == has.mode) &&
         (wanted.modified_ns == Attributes::unknown_time || wanted.modified_ns == has.modified_ns);
}

}  // namespace

bool have_same_bytes(const Segment& left, const Sources& left_sources, const Segment& right,
                     const Sources& right_sources, const Context& context) {
  SegmentPayload first(left, left_sources, false);
  SegmentPayload second(right, right_sources, false);
  if (left.length == 0 || (first.is_hole() && second.is_hole())) return true;

  // One buffer for both, since a thread that holds one may not wait for another.
  const std::uint64_t window =
      std::min({left.length, std::max(first.window_bytes(), second.window_bytes()),
                std::max(context.buffers.fair_bytes() / 2 / mib * mib, mib)});
  const Buffer buffer = context.buffers.acquire(2 * window, context.stop);
  for (std::uint64_t offset = 0; offset < left.length; offset += window) {
    throw_if_stopped(context.stop);
    const std::uint64_t count = std::min(window, left.length - offset);
    first.read(offset, buffer.span().first(count));
    second.read(offset, buffer.span().last(count));
    if (as_view(buffer.span().first(count)) != as_view(buffer.span().last(count))) return false;
  }
  return true;
}

bool destination_matches(const Transfer& transfer, std::size_t batch, const Segment& segment,
                         const Context& context, bool only_looks) {
  if (!transfer.skips_matches || segment.entry.type != FileType::file || segment.is_hard_link)
    return false;
  // An unreadable file does not match. If the fault is the source's, the copy will report it.
  const auto unless_unreadable = [](const std::function<bool()>& test) {
    try {
      return test();
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::cancelled || error.kind() == ErrorKind::unavailable) throw;
      return false;
    }
  };
  std::optional<ObjectInfo> present;
  const bool same_size = unless_unreadable([&] {
    present = transfer.destination->stat(transfer.sink.key_of_match(segment), false);
    return present && present->type == FileType::file &&
           present->fingerprint.size == segment.entry.size;
  });
  if (!same_size) return false;

  const auto same_content = [&] {
    return unless_unreadable([&] {
      Store& destination = *transfer.destination;
      const std::string key = only_looks ? present->key : transfer.sink.file_spec_for(segment).key;
      const bool archive = transfer.plan.head().archive;
      // A file that is to be staged may have its staged name already, and link() refuses any other.
      if (key == present->key && !may_keep_other_names(present.value(), segment.entry, archive))
        return false;
      FileSystemCalls* const calls = destination.file_system_calls();
      // With --archive, the file is given its source's ACL and capability.
      if (!archive && calls != nullptr && !calls->has_only_inherited_rights(present->key))
        return false;
      return compare(transfer.plan.whole_file(batch, segment), transfer.sources, destination,
                     present.value(), context) &&
             (key == present->key || (calls != nullptr && calls->link(present->key, key)));
    });
  };
  const Team* team = transfer.team;
  if (team == nullptr || segment.parts == 1) return same_content();
  // Many workers have parts of this file, but only one needs to compare it.
  return team->crew.once(team->task(fmt::format("match-{}", segment.ordinal)),
                         [&] { return same_content() ? "same" : "other"; }) == "same";
}

}  // namespace railyard
