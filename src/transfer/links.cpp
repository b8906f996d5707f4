#include "transfer/links.hpp"

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"

namespace railyard {

std::optional<std::string> target_outside(const std::string& link, const std::string& root) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path target = fs::canonical(link, error);
  // A link to nothing, or to a device, has no data to lose.
  if (error || !(fs::is_regular_file(target, error) || fs::is_directory(target, error)))
    return std::nullopt;
  const fs::path top = fs::canonical(root, error);
  if (std::ranges::mismatch(top, target).in1 == top.end()) return std::nullopt;
  return target.native();
}

void refuse_link_out_of_tree(const std::string& link, const std::string& root) {
  const auto target = target_outside(link, root);
  if (!target) return;
  fail(ErrorKind::invalid,
       "{} is a link to {}, outside the folder that is saved, so the version would lack that; "
       "--follow-links saves what links lead to, and --keep-links the links alone",
       link, *target);
}

}  // namespace railyard
