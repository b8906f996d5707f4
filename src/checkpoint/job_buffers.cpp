// The calls of Job that checkpoint memory, and that load into it.

#include <algorithm>

#include "base/error.hpp"
#include "checkpoint/job.hpp"

namespace railyard::checkpoint {
namespace {

// Below this, a mapping saves less than it costs to keep.
constexpr std::size_t min_mapped_bytes = mib;

}  // namespace

Collectives& Job::peers() {
  if (!is_in_phase())
    fail(ErrorKind::invalid, "there is no save or load under way; start one first");
  return peers_;
}

void Job::start_save(std::string_view name, const AttributeMap& attributes) {
  start_dataset(name, Purpose::checkpoint, "dataset.", &attributes);
}

std::vector<std::shared_ptr<internal::MappedFile>> Job::map_files(
    const std::vector<internal::FileSize>& files) {
  if (!output_) fail(ErrorKind::invalid, "there is no save under way; start one first");
  return output_->map(mapped_files_, files);
}

std::shared_ptr<Outcome> Job::finish_save(std::function<void(const internal::PutFile&)> rest) {
  if (!output_) fail(ErrorKind::invalid, "there is no save under way; start one first");
  std::shared_ptr<Outcome> outcome = output_->outcome();
  protect([output = output_, rest = std::move(rest)] {
    if (rest)
      rest([&](const std::string& path, std::string_view bytes) { output->put(path, bytes); });
  });
  return outcome;
}

std::shared_ptr<Outcome> Job::save(std::string_view name, const std::vector<NamedBuffer>& buffers,
                                   const AttributeMap& attributes) {
  start_save(name, attributes);
  try {
    peers_.run_all([&] {
      std::vector<internal::FileSize> large;
      for (const auto& [path, bytes] : buffers) {
        if (bytes.size() >= min_mapped_bytes) large.push_back({path, bytes.size()});
      }
      const auto mapped = map_files(large);
      auto next = mapped.begin();
      for (const auto& [path, bytes] : buffers) {
        if (bytes.size() < min_mapped_bytes) {
          output_->put(path, bytes);
        } else {
          bytes.copy((*next++)->bytes.data(), bytes.size());
        }
      }
    });
  } catch (const Error&) {
    complete_output(false);
    throw;
  }
  return finish_save(nullptr);
}

std::optional<std::string> Job::start_load(std::string_view name) {
  begin_call("load a checkpoint");
  log_.begin_restart();
  const auto chosen =
      peers_.broadcast<std::string>([&] { return name.empty() ? last_name_ : std::string(name); });
  read_failure_.reset();
  named_offer_.reset();
  // A load that succeeds takes this back.
  if (!chosen.empty()) restart_->note_failed_attempt(fmt::format("it could not load {}", chosen));
  reading_ = chosen.empty() ? restart_->offer(Restart::Access::ranges)
                            : &named_offer_.emplace(restart_->offer_named(chosen));
  if (reading_ == nullptr) restart_->require_first_run();
  return reading_ != nullptr ? std::optional(reading_->name) : std::nullopt;
}

void Job::use_reader(const std::function<void(SharedReader&)>& step) {
  if (reading_ == nullptr || !reading_->reader)
    fail(ErrorKind::invalid, "there is no load under way; start one first");
  try {
    step(*reading_->reader);
  } catch (const Error& error) {
    read_failure_ = error;
    throw;
  }
}

std::vector<std::uint64_t> Job::sizes_of(const std::vector<std::string>& paths) {
  std::vector<std::uint64_t> sizes;
  use_reader([&](SharedReader& reader) { sizes = reader.sizes_of(paths); });
  return sizes;
}

void Job::read(const std::vector<ReadRange>& ranges) {
  use_reader([&](SharedReader& reader) { reader.read(ranges); });
}

bool Job::finish_load(std::string_view failure) {
  use_reader([](SharedReader&) {});
  const Restart::Offer& offer = *std::exchange(reading_, nullptr);
  if (failure.empty()) {
    end_restart(offer);
    return false;
  }
  if (named_offer_) return false;
  // Only damage is a reason to go back. A state that does not fit would not fit an older one
  // either.
  if (!read_failure_ || read_failure_->kind() != ErrorKind::damaged) {
    restart_->note_failure(read_failure_.value_or(Error(ErrorKind::invalid, std::string(failure))));
    return false;
  }
  if (peers_.is_leader())
    handle_.context().notify(fmt::format("cannot load {}: {}", offer.name, failure));
  restart_->reject();
  return true;
}

std::optional<std::string> Job::load(const std::vector<BufferToFill>& buffers,
                                     std::string_view name) {
  std::vector<std::string> paths;
  std::vector<ReadRange> ranges;
  for (const auto& [path, bytes] : buffers) {
    paths.push_back(path);
    ranges.push_back({path, 0, bytes});
  }
  for (;;) {
    const auto found = start_load(name);
    if (!found) return std::nullopt;
    try {
      const std::vector<std::uint64_t> sizes = sizes_of(paths);
      peers_.run_all([&] {
        for (std::size_t index = 0; index < sizes.size(); ++index) {
          const auto& [path, bytes] = buffers[index];
          if (sizes[index] == bytes.size()) continue;
          fail(ErrorKind::invalid,
               "'{}' has {} bytes in {}, and its buffer has {}; give one of that size", path,
               sizes[index], *found, bytes.size());
        }
      });
      read(ranges);
    } catch (const Error& error) {
      if (finish_load(error.what())) continue;
      throw;
    }
    finish_load({});
    return *found;
  }
}

}  // namespace railyard::checkpoint
