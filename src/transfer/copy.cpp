#include "transfer/copy.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <mutex>
#include <ranges>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "store/memory_payload.hpp"
#include "transfer/clashes.hpp"
#include "transfer/shared_plan.hpp"
#include "transfer/work.hpp"

namespace railyard {
namespace {

constexpr std::string_view hidden_prefix = ".railyard-";
constexpr std::string_view crew_prefix = ".railyard-crew-";

std::string home_of(std::string_view origin) {
  return fmt::format("{}{}/", hidden_prefix, short_digest(origin));
}

/// What the destination was like before the copy.
struct Survey {
  bool has_files = false;
  bool has_leftovers = false;
  bool resumed = false;
  Attributes root;  ///< Those that the root is to get, if any.

  static void fields(auto& self, auto& codec) {
    codec(self.has_files, self.has_leftovers, self.resumed, self.root);
  }
};

struct Brief {
  Plan::Head plan;
  Survey survey;
  std::string label;
  Entry last_file;

  static void fields(auto& self, auto& codec) {
    codec(self.plan, self.survey, self.label, self.last_file);
  }
};

// With an empty path if there is none.
Entry last_file_of(const Plan& plan) {
  for (std::size_t batch = plan.batch_count(); batch-- > 0;) {
    const std::vector<Segment> segments = plan.batch(batch);
    for (const Segment& segment : segments | std::views::reverse) {
      if (segment.entry.type == FileType::file) return segment.entry;
    }
  }
  return {};
}

}  // namespace

class PlainCopy final : public Ledger {
 public:
  PlainCopy(const Plan& plan, Sources sources, std::string_view origin, Store& destination,
            Context& context)
      : plan_(plan),
        sources_(std::move(sources)),
        destination_(destination),
        context_(context),
        mark_(short_digest(origin) + plan.digest()),
        home_(home_of(origin)),
        work_(home_ + plan.digest() + '/') {}

  Survey survey;
  Entry last_file;

  [[nodiscard]] FileSpec place(const Segment& segment) const override {
    if (segment.entry.type == FileType::file) {
      const std::lock_guard lock(mutex_);
      file_in_hand_ = segment.entry;
    }
    return spec_for(segment.entry);
  }

  Transfer transfer(const Team* team = nullptr) {
    return {plan_, sources_,       destination_,     *this, work_,
            mark_, survey.resumed, survey.has_files, team};
  }

  void look_around() {
    const Entry root = plan_.segment_count() == 0 ? Entry{} : plan_.batch(0).front().entry;
    // One small file should cost no more than its own requests.
    if (plan_.files() <= 1 && plan_.bytes() <= mib && root.attributes.mode == Attributes::unknown) {
      survey = {.has_files = true};
      return;
    }
    destination_.list("", Listing::folder, [&](const ObjectInfo& info) {
      const bool hidden = info.key.starts_with(hidden_prefix);
      if (info.key.starts_with(crew_prefix)) {
        if (info.type == FileType::folder) crew_homes_.push_back(info.key);
      } else {
        survey.has_leftovers = true;
        survey.has_files = survey.has_files || !hidden;
      }
      return hidden || info.key < hidden_prefix;
    });
    // A folder that is in other use, such as /tmp or a project's, is not the copy's to change.
    const auto present = destination_.stat("", true);
    const bool shared = present && (present->attributes.mode & (S_ISVTX | S_ISGID)) != 0;
    const bool restored_before = present && present->attributes.mode == root.attributes.mode;
    if (root.path.empty() && ((!survey.has_files && !shared) || restored_before))
      survey.root = root.attributes;
    if (survey.has_files) present ? open_sealed_folders() : refuse_clashes(plan_, destination_);
    if (survey.has_leftovers) survey.resumed = clear_out_forerunners();
    survey.has_files = survey.has_leftovers;
  }

  void run_alone() {
    look_around();
    for (int starts = 0;; ++starts) {
      try {
        run_transfer(transfer(), context_);
        break;
      } catch (const StartOver&) {
        discard();
        if (starts == most_fresh_starts) throw;
      } catch (const Error& error) {
        give_up(error);
        throw;
      }
    }
    if (plan_.batch_count() > 1 || survey.resumed) remove_bookkeeping();
    clear_away_dead_crews();
    settle_folders(survey.has_leftovers || !crew_homes_.empty());
    settle_root();
  }

  // Success clears a launch away, but so does whoever empties the destination, or another crew
  // that copies into it. Then the file that a worker had in hand, or the last one, is not there.
  void require_signs_of_success() {
    for (const Entry& file : {file_in_hand_, last_file}) {
      if (file.path.empty() || is_in_place(spec_for(file))) continue;
      fail(ErrorKind::outcome_unknown,
           "the crew's records have gone from {}, and {} is not as the crew was to leave it; run "
           "the same command again if the copy is still wanted",
           destination_.locate(""), destination_.locate(file.path));
    }
  }

  void settle_folders(bool sweep) {
    if (!destination_.traits().file_system) return;
    plan_.for_each_folder([&](const Entry& folder) {
      if (sweep) destination_.sweep(folder.path, mark_);
      if (!folder.path.empty()) destination_.settle_folder(spec_for(folder));
    });
  }

  // Last of all, as the bookkeeping lies in it.
  void settle_root() { destination_.settle_folder(spec_for({.type = FileType::folder})); }

  void remove_bookkeeping() {
    despite_others([&] { remove_tree(destination_, home_); });
  }

  void discard() {
    survey.resumed = false;
    survey.has_files = true;
    despite_others([&] { discard_work(destination_, work_); });
    if (destination_.traits().file_system) despite_others([&] { destination_.remove({home_}); });
  }

  void give_up(const Error& error) {
    try {
      if (!can_resume_after(error)) discard();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error is the one to tell.
    }
  }

 private:
  [[nodiscard]] FileSpec spec_for(Entry entry) const {
    if (entry.path.empty()) entry.attributes = survey.root;
    FileSpec file = spec_of(entry, entry.path);
    file.exact_mode = file.attributes.has_value();
    return file;
  }

  bool is_in_place(const FileSpec& file) {
    // An object that was skipped as matching has no mark.
    if (survey.has_files && destination_.traits().file_system)
      return destination_.is_written(file, mark_);
    const auto present = destination_.stat(file.key, false);
    return present && present->fingerprint.size == file.size;
  }

  void clear_away_dead_crews() {
    for (const std::string& home : crew_homes_) {
      const auto launch = newest_launch(destination_, home);
      if (launch && !shows_life(destination_, *launch, context_)) clear_away(destination_, *launch);
    }
  }

  // An earlier copy has left the read-only folders read-only.
  void open_sealed_folders() {
    std::vector<FileSpec> sealed;
    plan_.for_each_folder([&](const Entry& folder) {
      if ((folder.attributes.mode & S_IRWXU) != S_IRWXU) sealed.push_back(spec_for(folder));
    });
    const auto writer = destination_.writer(mark_);
    MemoryPayload nothing("");
    std::for_each(sealed.rbegin(), sealed.rend(),
                  [&](const FileSpec& folder) { writer->put(folder, nothing); });
  }

  // Discards what was begun from an earlier state of the source. Returns whether this very
  // transfer has been begun.
  bool clear_out_forerunners() {
    std::vector<std::string> found = folders_in(destination_, home_);
    const bool begun = std::erase(found, work_) > 0;
    for (const std::string& stale : found) discard_work(destination_, stale);
    if (!begun && !found.empty()) remove_bookkeeping();
    return begun;
  }

  const Plan& plan_;
  Sources sources_;
  Store& destination_;
  Context& context_;
  std::string mark_;
  std::string home_;
  std::string work_;
  std::vector<std::string> crew_homes_;
  mutable std::mutex mutex_;
  mutable Entry file_in_hand_;
};

void copy_plainly(const Plan& plan, const Sources& sources, std::string_view origin,
                  Store& destination, Context& context) {
  PlainCopy(plan, sources, origin, destination, context).run_alone();
}

void abandon_plain_copy(std::string_view origin, Store& destination,
                        const std::vector<std::string>& folders) {
  discard_work(destination, home_of(origin));
  for (const std::string& folder : folders) destination.sweep(folder, short_digest(origin));
}

std::string crew_home_for(std::string_view what) {
  return fmt::format("{}{}/", crew_prefix, short_digest(what));
}

SharedCopy::SharedCopy(Store& destination, Context& context)
    : destination_(destination), context_(context) {}

SharedCopy::~SharedCopy() = default;

void SharedCopy::share(const Team& team, const Sources& sources, std::string_view origin,
                       const Planning& planning, bool afresh) {
  const std::string encoded = team.crew.once(team.task("brief"), [&] {
    Plan plan(any_remote(sources) || any_remote({&destination_}), context_.tally);
    const std::string label = planning(plan);
    team.crew.check();
    PlainCopy copy(plan, sources, origin, destination_, context_);
    copy.look_around();
    if (afresh) copy.discard();
    prepare_work(copy.transfer(), context_);
    publish_plan(plan, team.crew);
    return encode(Brief{plan.head(), copy.survey, label, last_file_of(plan)});
  });
  const auto brief = decode<Brief>(encoded, destination_.locate(""));
  label_ = brief.label;
  plan_ = published_plan(brief.plan, team.crew);
  copy_ = std::make_unique<PlainCopy>(*plan_, sources, origin, destination_, context_);
  copy_->survey = brief.survey;
  copy_->last_file = brief.last_file;
  run_transfer(copy_->transfer(&team), context_);
  delivered_ = true;
}

std::string SharedCopy::finish() {
  copy_->settle_folders(true);
  return label_;
}

void SharedCopy::tidy(bool first) {
  if (copy_) first ? copy_->remove_bookkeeping() : copy_->discard();
}

void SharedCopy::after_all() {
  if (copy_) copy_->settle_root();
}

void SharedCopy::give_up(const Error& error) {
  if (copy_) copy_->give_up(error);
}

std::optional<std::string> SharedCopy::recall() {
  if (!copy_) return std::nullopt;
  if (!delivered_) copy_->require_signs_of_success();
  return label_;
}

}  // namespace railyard
