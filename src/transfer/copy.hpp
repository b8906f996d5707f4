#pragma once

#include <functional>
#include <memory>
#include <string>

#include "cluster/crew.hpp"
#include "transfer/plain_copy.hpp"

// Carries out a plan as plain files: what cp and restore have in common. Files are replaced by
// rename, and those that provably match are skipped. Bookkeeping lies in the destination, in a
// folder named after the `origin`, until the copy has succeeded.
namespace railyard {

void copy_plainly(const Plan& plan, const Sources& sources, std::string_view origin,
                  Store& destination, Context& context, const OnSent& on_sent = {});

/// Visits the files and links that copy_plainly() would write, and counts their bytes as it would.
/// Returns what is blocked. Only reads. Without `has_files`, the destination is taken to be empty.
Failures preview_plain_copy(const Plan& plan, const Sources& sources, Store& destination,
                            bool has_files, Context& context,
                            const std::function<void(const Entry&)>& visit);

/// Like copy_plainly(), but all or nothing, as transfer/replacement.hpp describes. Any number of
/// processes may run the same replacement at once.
void replace_plainly(const Plan& plan, const Sources& sources, std::string_view origin,
                     const ReplacementRequest& request, Store& destination, Context& context);

/// Frees what unfinished copies from `origin` hold, whatever their plans were: uploads,
/// bookkeeping, and temporary files in these folders. Finished files stay.
void abandon_plain_copy(std::string_view origin, Store& destination,
                        const std::vector<std::string>& folders);

/// One worker's part in a copy that a team shares.
///
/// A worker may find its launch removed, which any later copy does to one that has failed or died.
/// So each launch first leaves a marker in the copy's bookkeeping, which goes only when the same
/// copy has wholly succeeded. A Replacement has a marker of its own.
class SharedCopy : public CollectiveJob {
 public:
  /// Fills and closes the plan, and returns a label for it that all the workers get.
  using Planning = std::function<std::string(Plan&)>;

  /// `on_sent` is called by the worker that calls finish().
  SharedCopy(Store& destination, Context& context, OnSent on_sent = {});
  ~SharedCopy() override;

  void clean_up(bool first) override;
  void after_clean_up() override;
  void give_up(const Error& error) override;
  std::optional<std::string> recover_result() override;

 protected:
  /// Runs the copy with the team, and returns when all files are written. Only one worker plans.
  void share(const Team& team, const Sources& sources, std::string_view origin,
             const Planning& planning, bool afresh,
             const std::optional<ReplacementRequest>& replacement = std::nullopt);
  /// One worker calls this after share(). Renames staged files into place, sets the folders'
  /// attributes, and returns the label.
  std::string finish();

  [[nodiscard]] const Plan& plan() const { return *plan_; }
  [[nodiscard]] const std::string& label() const { return label_; }

 private:
  Store& destination_;
  Context& context_;
  OnSent on_sent_;
  std::string label_;
  std::optional<std::string> marker_;
  bool delivered_ = false;
  std::unique_ptr<Plan> plan_;
  std::unique_ptr<PlainCopy> copy_;
};

}  // namespace railyard
