#include "transfer/copy.hpp"

#include "base/error.hpp"
#include "transfer/transfer.hpp"

namespace railyard {
namespace {

std::string home_of(std::string_view origin) {
  return fmt::format(".railyard-{}/", short_digest(origin));
}

std::vector<std::string> work_folders_in(Store& destination, const std::string& home) {
  std::vector<std::string> found;
  destination.list(home, Listing::folder, [&](const ObjectInfo& info) {
    if (info.type == FileType::folder) found.push_back(info.key);
    return true;
  });
  return found;
}

class PlainCopy final : public Ledger {
 public:
  PlainCopy(const Plan& plan, const Sources& sources, std::string_view origin, Store& destination,
            Context& context)
      : plan_(plan),
        sources_(sources),
        destination_(destination),
        context_(context),
        mark_(short_digest(origin) + plan.digest()),
        home_(home_of(origin)),
        work_(home_ + plan.digest() + '/'),
        root_is_new_(!destination.stat("", true)),
        was_empty_(plan.files() > 1 && is_empty_folder(destination, "")) {}

  [[nodiscard]] FileSpec place(const Segment& segment) const override {
    return spec_for(segment.entry);
  }

  void run() {
    // One small file should cost no more than its own requests.
    const bool may_have_forerunners =
        !was_empty_ && (plan_.files() > 1 || plan_.bytes() > 10 * mib);
    bool resumed = may_have_forerunners && clear_out_forerunners();
    for (int starts = 0;; ++starts) {
      try {
        run_transfer({plan_, sources_, destination_, *this, work_, mark_, resumed,
                      !was_empty_ || starts > 0},
                     context_);
        break;
      } catch (const StartOver&) {
        discard();
        if (starts == most_fresh_starts) throw;
        resumed = false;
      } catch (const Error& error) {
        if (!can_resume_after(error)) give_up();
        throw;
      }
    }

    if (plan_.batch_count() > 1 || resumed) remove_bookkeeping();
    const bool may_have_leftovers = may_have_forerunners || (!was_empty_ && plan_.bytes() > mib);
    plan_.for_each_folder([&](const Entry& folder) {
      if (may_have_leftovers) destination_.sweep(folder.path, mark_);
      destination_.settle_folder(spec_for(folder));
    });
  }

 private:
  [[nodiscard]] FileSpec spec_for(const Entry& entry) const {
    FileSpec file = spec_of(entry, entry.path);
    // A folder that was there before, such as /tmp, is not the copy's to change.
    if (entry.path.empty() && !root_is_new_) file.attributes.reset();
    file.exact_mode = file.attributes.has_value();
    return file;
  }

  // Discards what was begun from an earlier state of the source. Returns whether this very
  // transfer has been begun.
  bool clear_out_forerunners() {
    std::vector<std::string> found = work_folders_in(destination_, home_);
    const bool begun = std::erase(found, work_) > 0;
    for (const std::string& stale : found) discard_work(destination_, stale);
    if (!begun && !found.empty()) remove_bookkeeping();
    return begun;
  }

  void discard() {
    if (plan_.batch_count() == 1) return;
    discard_work(destination_, work_);
    remove_bookkeeping();
  }

  void give_up() {
    try {
      discard();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error is the one to tell.
    }
  }

  void remove_bookkeeping() {
    try {
      remove_tree(destination_, home_);
    } catch (const Error& error) {
      // Not empty: the same copy is running twice, and the other will remove it.
      if (error.kind() != ErrorKind::conflict) throw;
    }
  }

  const Plan& plan_;
  const Sources& sources_;
  Store& destination_;
  Context& context_;
  std::string mark_;
  std::string home_;
  std::string work_;
  bool root_is_new_;
  bool was_empty_;
};

}  // namespace

void copy_plainly(const Plan& plan, const Sources& sources, std::string_view origin,
                  Store& destination, Context& context) {
  PlainCopy(plan, sources, origin, destination, context).run();
}

void abandon_plain_copy(std::string_view origin, Store& destination,
                        const std::vector<std::string>& folders) {
  const std::string home = home_of(origin);
  for (const std::string& work : work_folders_in(destination, home))
    discard_work(destination, work);
  remove_tree(destination, home);
  for (const std::string& folder : folders) destination.sweep(folder, short_digest(origin));
}

}  // namespace railyard
