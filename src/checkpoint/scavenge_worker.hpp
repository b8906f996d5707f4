#pragma once

#include <functional>
#include <vector>

#include "checkpoint/flush_session.hpp"

namespace railyard::checkpoint {

struct Rescued {
  Delivery::End end = Delivery::End::unfinished;
  std::vector<Rank> missing;  ///< Empty if it is unfinished only because the worker turned away.
  std::vector<Rank> rebuilt;
};

/// Delivers what this worker's cache has of a dataset, if it has a shelf, and stays until the
/// dataset is committed or hopeless. Parts that show no life for `wait` are rebuilt from parity.
/// While it has nothing to do, it asks `turn_away` whether to leave.
Rescued rescue(Container& container, const Dataset& dataset, const Shelf* shelf, Duration wait,
               Context& context, const std::function<bool(const Container&)>& turn_away = {});

}  // namespace railyard::checkpoint
