#include "railyard/objects.hpp"

#include "api/call.hpp"
#include "api/describe.hpp"
#include "api/write_checks.hpp"
#include "base/error.hpp"
#include "base/per_process.hpp"
#include "data/extents.hpp"
#include "data/stream_upload.hpp"
#include "fs/block_cache.hpp"

namespace railyard {
namespace {

struct Writing {
  Writing(Client owner, const Location& where, Monitor watcher)
      : client(std::move(owner)),
        monitor(std::move(watcher)),
        call(client, monitor),
        store(call.open(where.parent())),
        upload(*store, check_plain_write(call, where), call.context()) {
    ++call.context().counters.files;
  }

  Client client;
  Monitor monitor;
  Call call;
  std::unique_ptr<Store> store;
  StreamUpload upload;
};

struct Reading {
  Reading(const Client& client, const Location& where)
      : call(client, monitor),
        store(call.open(where.parent())),
        blocks(*store, call.config().memory_bytes, call.context()) {}
  Reading(const Reading&) = delete;
  ~Reading() { monitor.cancel(); }

  Monitor monitor;
  Call call;
  std::unique_ptr<Store> store;
  fs::BlockCache blocks;
  std::mutex mutex;
  fs::ReadPattern pattern;
};

}  // namespace

struct Objects::Writer::State {
  State(const Client& client, const Location& where, const Monitor& monitor)
      : writing([=, opener = ::getpid()] {
          if (::getpid() != opener)
            fail(ErrorKind::invalid, "only the process that began to write {} can go on",
                 where.text());
          return std::make_unique<Writing>(client, where, monitor);
        }) {}

  PerProcess<Writing> writing;
};

struct Objects::Reader::State {
  State(Client owner, const Location& where)
      : client(std::move(owner)),
        reading([this, where] { return std::make_unique<Reading>(client, where); }) {}

  Client client;
  PerProcess<Reading> reading;
  Extent whole;
};

void Objects::Writer::write(std::string_view bytes) const {
  state_->writing.get().upload.write(bytes);
}

Summary Objects::Writer::close() const {
  Writing& own = state_->writing.get();
  own.upload.finish();
  return own.call.summary();
}

std::uint64_t Objects::Writer::part_count() const {
  return state_->writing.get().upload.part_count();
}

std::uint64_t Objects::Reader::size() const { return state_->whole.length; }

std::size_t Objects::Reader::read(std::uint64_t offset, std::span<char> buffer) const {
  buffer = buffer.first(std::min(buffer.size(), size() - std::min(offset, size())));
  if (buffer.empty()) return 0;
  Reading& own = state_->reading.get();
  std::unique_lock lock(own.mutex);
  const auto [from, to] =
      own.pattern.record_read(offset, buffer.size(), own.blocks.max_ahead_bytes());
  lock.unlock();
  own.blocks.fetch_ahead(slice_extents({state_->whole}, from, to));
  own.blocks.read({state_->whole.slice(offset, offset + buffer.size())}, offset, buffer);
  return buffer.size();
}

std::optional<FileInfo> Objects::stat(std::string_view location, const Monitor& monitor) const {
  Call call(client_, monitor);
  const Location where = Location::parse(location);
  const auto found = find_if_present(call, where, {});
  if (!found) return std::nullopt;
  FileInfo file = describe_file(found->info);
  file.path = where.name();
  return file;
}

Summary Objects::put(std::string_view location, std::string_view bytes,
                     const Monitor& monitor) const {
  Writing own(client_, Location::parse(location), monitor);
  own.call.context().counters.planned = true;
  own.upload.finish_with(bytes);
  return own.call.summary();
}

Objects::Writer Objects::create(std::string_view location, const Monitor& monitor) const {
  Writer writer;
  writer.state_ = std::make_shared<Writer::State>(client_, Location::parse(location), monitor);
  return writer;
}

Objects::Reader Objects::open(std::string_view location) const {
  const Location where = Location::parse(location);
  Reader reader;
  reader.state_ = std::make_shared<Reader::State>(client_, where);
  const ObjectInfo info = find_file(reader.state_->reading.get().call, where).info;
  reader.state_->whole = Extent::of_plain(0, info.key, info.fingerprint);
  return reader;
}

}  // namespace railyard
