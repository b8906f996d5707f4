#include "store/s3/path_check.hpp"

#include "store/s3/vetting.hpp"

namespace railyard::s3 {

NetworkCheck check_paths(Session& session, const std::string& prefix) {
  const Abilities abilities = abilities_of(session, prefix);
  return {.same_objects = true,
          .checks_crc32c = abilities.checks_crc32c,
          .create_if_absent = abilities.create_if_absent};
}

}  // namespace railyard::s3
