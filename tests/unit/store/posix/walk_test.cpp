#include <gtest/gtest.h>

#include <filesystem>
#include <optional>

#include "railyard/error.hpp"
#include "store/posix/posix_store.hpp"
#include "support/home_folder.hpp"

namespace railyard {
namespace {

// Renames `renamed` when the walk has come to `trigger`.
std::optional<ErrorKind> walk_beside_a_rename(Listing listing, const std::string& trigger,
                                              const std::string& renamed) {
  HomeFolder home;
  for (const char* path : {"source/a/x", "source/a/y", "source/b/x", "source/c"})
    home.write(path, "");
  BufferPool buffers(0);
  ProgressCounters counters;
  const Context context{system_runtime(), buffers, counters};
  try {
    posix::open_store(home.path("source"), context)->list("", listing, [&](const ObjectInfo& info) {
      if (info.key == trigger)
        std::filesystem::rename(home.path("source/" + renamed), home.path("source/new"));
      return true;
    });
    return std::nullopt;
  } catch (const Error& error) {
    return error.kind();
  }
}

TEST(Walk, OfASourceFailsWhenANameGoes) {
  for (const auto& [trigger, renamed] :
       {std::pair("a/x", "b"), {"a/x", "c"}, {"a/x", "a/y"}, {"b/", "b"}}) {
    EXPECT_EQ(walk_beside_a_rename(Listing::source, trigger, renamed), ErrorKind::source_changed)
        << renamed;
    EXPECT_EQ(walk_beside_a_rename(Listing::source_by_links, trigger, renamed),
              ErrorKind::source_changed);
    EXPECT_EQ(walk_beside_a_rename(Listing::tree, trigger, renamed), std::nullopt);
  }
}

}  // namespace
}  // namespace railyard
