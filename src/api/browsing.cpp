// The calls of Containers that look into a version.

#include "api/call.hpp"
#include "base/error.hpp"
#include "container/format/layout.hpp"
#include "container/ops/browse.hpp"
#include "container/ops/history.hpp"
#include "container/pool/pooled_store.hpp"
#include "railyard/containers.hpp"

namespace railyard {
namespace {

using Look = std::function<void(Browser&, const std::string& path)>;

/// One version of the innermost container at or above a location.
class VersionView {
 public:
  VersionView(Call& call, const Location& location, std::string_view name)
      : root_(location.resolved()) {
    // Try to open the location itself, which is the usual case. For its parents a stat comes first,
    // as that is cheaper than an open that fails.
    if (!open(call)) {
      for (root_ = location; !root_.is_root() && !container_;) {
        root_ = root_.parent();
        const auto above = call.open(root_);
        // A purge may have taken the first record.
        if (above->stat(layout::record(1), false) || above->stat(layout::hint, false)) open(call);
      }
      if (!container_) fail_no_container(location.text());
      inner_path_ = root_.path_to(location);
    }
    version_ = container_->require(name);
    browser_.emplace(*store_, version_);
  }

  /// The location's path inside the container.
  [[nodiscard]] const std::string& inner_path() const { return inner_path_; }

  void look_at(const std::string& path, const Look& look) {
    read_unless_removed(container_.value(), version_, [&] { look(browser_.value(), path); });
  }

 private:
  bool open(Call& call) {
    store_ = open_container_store(call, root_);
    const auto info = root_.bucket ? std::nullopt : store_->stat("", true);
    if (!root_.bucket && (!info || info->type != FileType::folder)) return false;
    if (!container_.emplace(*store_, call.context()).open()) container_.reset();
    return container_.has_value();
  }

  Location root_;
  std::string inner_path_;
  std::unique_ptr<Store> store_;
  std::optional<Container> container_;
  VersionRecord version_;
  std::optional<Browser> browser_;
};

void browse(Call& call, const std::vector<std::string>& locations, std::string_view name,
            const Look& look) {
  for (const std::string& location : locations) {
    VersionView view(call, Location::parse(location), name);
    if (&location == &locations.front() && view.inner_path().empty() && locations.size() > 1) {
      for (const std::string& path : std::span(locations).subspan(1)) view.look_at(path, look);
      return;
    }
    view.look_at(view.inner_path(), look);
  }
}

FileInfo describe_entry(const Entry& entry) {
  FileInfo file{std::string(without_slash(entry.path)), entry.type, entry.size};
  if (entry.attributes.modified_ns != Attributes::unknown_time) {
    file.modified = Timestamp(Duration(entry.attributes.modified_ns));
  }
  file.link_target = entry.link_target;
  return file;
}

}  // namespace

void Containers::list(const std::vector<std::string>& locations, const Client::FileVisitor& visit,
                      const BrowseOptions& options, const Monitor& monitor) const {
  Call call(client_, monitor);
  browse(call, locations, options.name, [&](Browser& browser, const std::string& path) {
    browser.list(path, options.recursive,
                 [&](const Entry& entry) { visit(describe_entry(entry)); });
  });
}

Summary Containers::read_ranges(std::string_view container, const std::vector<ReadRange>& ranges,
                                const BrowseOptions& options, const Monitor& monitor) const {
  Call call(client_, monitor);
  const OpenedContainer opened(call, Location::parse(container).resolved());
  const VersionRecord version = opened.require(options.name);
  read_unless_removed(opened.container, version,
                      [&] { Browser(*opened.store, version).read(ranges, call.context()); });
  return call.summary(version.transfer.name);
}

void Containers::read(const std::vector<std::string>& locations, const Client::ByteSink& sink,
                      const BrowseOptions& options, const Monitor& monitor) const {
  Call call(client_, monitor);
  browse(call, locations, options.name, [&](Browser& browser, const std::string& path) {
    browser.read(path, sink, call.context());
  });
}

}  // namespace railyard
