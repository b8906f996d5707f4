#pragma once

#include <functional>
#include <string_view>

#include "data/segment.hpp"
#include "io/context.hpp"

namespace railyard {

/// Hands a plain file's bytes to the sink in order, on the calling thread, while a Prefetch
/// reads ahead. The sink may call the library.
void stream_file(Store& store, const ObjectInfo& file,
                 const std::function<void(std::string_view)>& sink, Context& context);

/// Like stream_file(), for a file of a version, given by its extents.
void stream_extents(const std::vector<Extent>& extents, std::uint64_t size, const Sources& sources,
                    const std::function<void(std::string_view)>& sink, Context& context);

}  // namespace railyard
