#pragma once

#include <fcntl.h>

#include <cerrno>

#include "api/call.hpp"
#include "api/new_container.hpp"
#include "base/per_process.hpp"
#include "container/pool/pooled_store.hpp"
#include "fs/fs_session.hpp"
#include "railyard/file_system.hpp"

namespace railyard {

/// What is needed to connect to a container, and to connect again in a forked child.
struct Approach {
  Approach(std::string_view container, Settings settings, Client::NoticeHandler handler)
      : location(Location::parse(container).resolved()),
        config(parse_config(std::move(settings))),
        on_notice(std::move(handler)) {}

  Location location;
  Config config;
  Client::NoticeHandler on_notice;
};

struct StoreConnection {
  explicit StoreConnection(const Approach& approach)
      : engine(approach.config, tally, stop.get_token(),
               notifier(approach.config, approach.on_notice)),
        store(open_container_store(engine, approach.location)) {
    require_folder_or_nothing(*store);
  }

  Tally tally;
  std::stop_source stop;
  EngineUse engine;
  std::unique_ptr<Store> store;
};

struct FileSystem::State {
  struct Mounted : StoreConnection {
    Mounted(const Approach& approach, const FileSystemOptions& options)
        : StoreConnection(approach),
          volume(*store, options, approach.config.memory_bytes, engine.context(),
                 [&] { require_room_for_container(engine, approach.location, *store); }) {}

    fs::Volume volume;
  };

  State(Approach where, FileSystemOptions how)
      : approach(std::move(where)),
        options(std::move(how)),
        mounted([this] { return std::make_unique<Mounted>(approach, options); }) {}

  fs::Volume& volume() { return mounted.get().volume; }

  Approach approach;
  FileSystemOptions options;
  PerProcess<Mounted> mounted;
};

struct File::State {
  struct Opening {
    Opening(fs::Volume& where, fs::NodePtr opened) : volume(where), node(std::move(opened)) {}
    Opening(const Opening&) = delete;
    ~Opening() { release(); }

    void release() {
      if (!closed.exchange(true)) volume.release(node);
    }

    fs::Volume& volume;
    fs::NodePtr node;
    std::atomic<bool> closed = false;
    std::mutex mutex;
    fs::ReadPattern pattern;
    std::map<std::uint64_t, std::shared_ptr<fs::Chunk>> loans;
  };

  State(std::shared_ptr<FileSystem::State> owner, std::string name, int open_flags,
        const StatusChange& if_new)
      : file_system(std::move(owner)),
        path(std::move(name)),
        flags(open_flags),
        opening([this, if_new] {
          fs::Volume& volume = file_system->volume();
          auto opened = std::make_unique<Opening>(volume, volume.open(path, flags, if_new, id));
          // A forked child runs this again. It must get the same file, and must not truncate it
          // again.
          if ((flags & O_CREAT) != 0 && (flags & O_EXCL) != 0) {
            const std::lock_guard lock(opened->node->mutex);
            id = opened->node->content.id();
          }
          flags &= ~(O_EXCL | O_TRUNC);
          return opened;
        }) {}

  Opening& open(int refused_mode = -1) {
    Opening& own = opening.get();
    if (own.closed || (flags & O_ACCMODE) == refused_mode)
      fs::refuse(EBADF, refused_mode == O_RDONLY ? "write" : "use", path);
    return own;
  }

  std::shared_ptr<FileSystem::State> file_system;
  std::string path;
  std::atomic<int> flags;
  std::optional<FileId> id;
  PerProcess<Opening> opening;
};

}  // namespace railyard
