#pragma once

#include "container/gc/prune.hpp"

namespace railyard {

class EngineUse;
struct Pool;

/// What becomes of the data on a target that is away.
enum class AbsentData : std::uint8_t {
  awaited,   ///< The log stays, vacant, until that can be freed.
  forgotten  ///< It stays there for good.
};

/// Removes every version and transfer, and then the container's own files. It may be killed and run
/// again. Nothing if there is neither a container nor the remains of one.
std::optional<Pruned> destroy(Container& container, bool dry_run,
                              AbsentData absent = AbsentData::awaited);

/// After destroy(), in a pool: notes the label if its log has stayed.
void note_vacancy(EngineUse& engine, const Pool& pool, const Container& destroyed,
                  std::string_view label);
/// Finishes destroying the containers so noted whose targets are all back.
void clear_vacancies(EngineUse& engine, const Pool& pool);

/// Does nothing if that is not allowed.
void remove_root_if_empty(Store& store);

}  // namespace railyard
