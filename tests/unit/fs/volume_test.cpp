#include "fs/volume.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>

#include "container/layout.hpp"
#include "support/memory_store.hpp"
#include "support/refusal.hpp"
#include "support/worker.hpp"

namespace railyard::fs {
namespace {

TEST(Volume, EditsAreNotMadeAgainAfterACommitWhoseReplyWasLost) {
  MemoryStore store({.manners = Manners::s3});
  Worker worker(system_runtime(), store, store, 0s);
  bool loses_replies = false;
  worker.script.before = [&](const StoreRequest& request) {
    if (!request.key.starts_with(layout::log) || request.verb != StoreRequest::Verb::create) return;
    if (loses_replies)
      worker.script.at(request.step, {Fault::When::after, ErrorKind::outcome_unknown});
  };
  Volume volume(worker.destination,
                {.commits = CommitPolicy::on_request, .staging = testing::TempDir()}, 16 * mib,
                worker.context);
  const auto put = [&](std::string_view bytes) {
    const NodePtr file = volume.open("new", O_WRONLY | O_CREAT, {});
    volume.write(file, 0, bytes);
    volume.release(file);
  };
  put("short");
  volume.rename("new", "done", true);
  put("much longer");

  loses_replies = true;
  refusal([&] { volume.commit_all(); }, ErrorKind::outcome_unknown);
  loses_replies = false;
  volume.commit_all();
  EXPECT_EQ(volume.look_up("done").value().entry.size, 5);
  EXPECT_EQ(volume.look_up("new").value().entry.size, 11);
  EXPECT_FALSE(store.get(layout::record(3)));
}

}  // namespace
}  // namespace railyard::fs
