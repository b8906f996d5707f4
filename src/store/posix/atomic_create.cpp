// O_EXCL would expose the file before its content, so the file is written in a temporary folder,
// which is then renamed. On every file system, that fails if the target folder is not empty.

#include "store/posix/atomic_create.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "base/error.hpp"
#include "store/posix/file_output.hpp"

namespace railyard::posix {

bool create_if_absent(FolderTree& tree, std::string_view key, std::string_view bytes,
                      Durability durability, const Context& context) {
  const bool syncs = durability == Durability::synced;
  return tree.with_fresh_handles([&] {
    throw_if_stopped(context.stop);
    const std::string_view folder = parent_of(key);
    const std::string_view above = parent_of(folder);
    const std::string path = tree.path_of(key);
    const std::string staged = fmt::format("{}.new-{}/", above, context.runtime.random_id());

    tree.clear_cache();
    const auto parent = tree.make_announced(above);
    // What this fails to remove means no more than what a killed writer leaves.
    const auto remove_staged = [&] {
      ::unlinkat(parent->get(), (leaf_of(staged) + '/' + leaf_of(key)).c_str(), 0);
      ::unlinkat(parent->get(), leaf_of(staged).c_str(), AT_REMOVEDIR);
      tree.clear_cache();
    };
    int refusal = 0;
    try {
      Descriptor output = create_temporary(*tree.make(staged), leaf_of(key), {.size = bytes.size()},
                                           tree.group(), path);
      output.write_at(0, bytes, path);
      if (syncs) output.sync(path);
      output.close(path);
      if (syncs) tree.sync(staged);
      if (::renameat(parent->get(), leaf_of(staged).c_str(), parent->get(),
                     leaf_of(folder).c_str()) != 0) {
        refusal = errno;
      }
    } catch (const Error&) {
      remove_staged();
      throw;
    }
    if (refusal != 0) {
      remove_staged();
      if (refusal != ENOTEMPTY && refusal != EEXIST) fail_errno(refusal, "create", path);
      tree.forget_absence(*parent, leaf_of(folder));
      return false;
    }

    tree.announce_change(*parent);
    try {
      if (syncs) tree.sync_up_from(above);
    } catch (const Error& error) {
      fail(ErrorKind::outcome_unknown, "{} was written, but whether it lasts is unknown: {}", path,
           error.what());
    }
    return true;
  });
}

}  // namespace railyard::posix
