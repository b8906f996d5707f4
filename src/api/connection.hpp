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
struct ConnectionParams {
  ConnectionParams(std::string_view container, Settings settings, Client::NoticeHandler handler)
      : location(Location::parse(container).resolved()),
        config(parse_config(std::move(settings))),
        on_notice(std::move(handler)) {}

  Location location;
  Config config;
  Client::NoticeHandler on_notice;
};

struct StoreConnection {
  explicit StoreConnection(const ConnectionParams& params)
      : engine(params.config, counters, stop.get_token(),
               notifier(params.config, params.on_notice)),
        store(open_container_store(engine, params.location)) {
    require_folder_or_nothing(*store);
  }

  ProgressCounters counters;
  std::stop_source stop;
  EngineHandle engine;
  std::unique_ptr<Store> store;
};

struct FileSystem::State {
  struct Mounted : StoreConnection {
    Mounted(const ConnectionParams& params, const FileSystemOptions& options)
        : StoreConnection(params),
          session(*store, options, params.config.memory_bytes, engine.context(),
                  [&] { require_room_for_container(engine, params.location, *store); }) {}

    fs::FsSession session;
  };

  State(ConnectionParams where, FileSystemOptions how)
      : params(std::move(where)),
        options(std::move(how)),
        mounted([this] { return std::make_unique<Mounted>(params, options); }) {}

  fs::FsSession& session() { return mounted.get().session; }

  ConnectionParams params;
  FileSystemOptions options;
  PerProcess<Mounted> mounted;
};

struct File::State {
  struct Opening {
    Opening(fs::FsSession& where, fs::InodePtr opened) : session(where), node(std::move(opened)) {}
    Opening(const Opening&) = delete;
    ~Opening() { release(); }

    void release() {
      if (closed.exchange(true)) return;
      session.drop_locks(node, this);
      session.release(node);
    }

    fs::FsSession& session;
    fs::InodePtr node;
    std::atomic<bool> closed = false;
    std::mutex mutex;
    fs::ReadPattern pattern;
    struct Lease {
      std::shared_ptr<fs::Chunk> chunk;
      std::shared_ptr<void> permit;
    };
    std::map<std::uint64_t, Lease> leases;
  };

  State(std::shared_ptr<FileSystem::State> owner, std::string name, int open_flags,
        const StatusChange& if_new)
      : file_system(std::move(owner)),
        path(std::move(name)),
        flags(open_flags),
        opening([this, if_new, opener = ::getpid()] {
          const bool is_unnamed = (flags & internal::unnamed) != 0;
          if (is_unnamed && ::getpid() != opener) fs::refuse(EBADF, "go on writing", path);
          fs::FsSession& session = file_system->session();
          if (is_unnamed)
            return std::make_unique<Opening>(session, session.open_unnamed(path, flags, if_new));
          auto opened = std::make_unique<Opening>(session, session.open(path, flags, if_new, id));
          // A forked child runs this again. It must get the same file, and must not truncate it
          // again.
          if ((flags & O_CREAT) != 0 && (flags & O_EXCL) != 0) {
            const std::lock_guard lock(opened->node->mutex);
            id = opened->node->data.id();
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
