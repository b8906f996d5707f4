#pragma once

#include <functional>
#include <span>

#include "data/segment.hpp"

// Reading an object that lies on several targets, as copies or as the cells of a code.
namespace railyard {

/// Fills the buffer from an offset of the object, going round targets that are lost. If the bytes
/// are not sound, it finds out which targets are damaged and goes round those too. Throws
/// ErrorKind::damaged if too many are.
void read_around_loss(const Extent& object, const Sources& sources, std::uint64_t offset,
                      std::span<char> buffer, const std::function<bool()>& is_sound);

/// Reads the cell on the extent's Nth target whole. Returns why it is not as recorded, if it isn't.
std::optional<Error> read_cell(const Extent& object, const Sources& sources, std::uint32_t number,
                               std::span<char> cell);

}  // namespace railyard
