#include "front/mpiio/type_map.hpp"

#include "front/mpiio/errors.hpp"
#include "railyard/mpi.hpp"

namespace railyard::mpiio {
namespace {

#if MPI_VERSION >= 4
using Count = MPI_Count;
#else
using Count = int;
#endif

struct Envelope {
  explicit Envelope(MPI_Datatype type) {
#if MPI_VERSION >= 4
    MpiGroup::check(
        MPI_Type_get_envelope_c(type, &integers, &addresses, &large, &types, &combiner));
#else
    MpiGroup::check(MPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner));
#endif
  }

  Count integers = 0;
  Count addresses = 0;
  Count large = 0;
  Count types = 0;
  int combiner = 0;
};

/// The arguments of the call that made a derived type.
struct Contents {
  explicit Contents(MPI_Datatype type) {
    const Envelope sizes(type);
    combiner = sizes.combiner;
    std::vector<int> integers(sizes.integers);
    std::vector<MPI_Aint> addresses(sizes.addresses);
    std::vector<MPI_Count> large(sizes.large);
    std::vector<MPI_Datatype> inner(sizes.types);
#if MPI_VERSION >= 4
    MpiGroup::check(MPI_Type_get_contents_c(type, sizes.integers, sizes.addresses, sizes.large,
                                            sizes.types, integers.data(), addresses.data(),
                                            large.data(), inner.data()));
#else
    MpiGroup::check(MPI_Type_get_contents(type, sizes.integers, sizes.addresses, sizes.types,
                                          integers.data(), addresses.data(), inner.data()));
#endif
    numbers.assign(integers.begin(), integers.end());
    numbers.insert(numbers.end(), addresses.begin(), addresses.end());
    // The large counts stand where the call without them has its first count.
    const int first_count = combiner == MPI_COMBINER_DARRAY     ? 3
                            : combiner == MPI_COMBINER_SUBARRAY ? 1
                                                                : 0;
    numbers.insert(numbers.begin() + first_count, large.begin(), large.end());
    for (MPI_Datatype& each : inner) {
      types.emplace_back(each);
      if (!is_predefined(each)) MPI_Type_free(&each);
    }
  }

  int combiner = 0;
  std::vector<std::int64_t> numbers;  ///< In the order of the call's parameters.
  std::vector<TypeMap> types;
};

}  // namespace

bool is_predefined(MPI_Datatype type) {
  const int combiner = Envelope(type).combiner;
  return combiner == MPI_COMBINER_NAMED || combiner == MPI_COMBINER_F90_REAL ||
         combiner == MPI_COMBINER_F90_COMPLEX || combiner == MPI_COMBINER_F90_INTEGER;
}

TypeMap::TypeMap(MPI_Datatype type) {
  MPI_Count lower_bound = 0;
  MPI_Count extent = 0;
  MpiGroup::check(MPI_Type_get_extent_x(type, &lower_bound, &extent));
  extent_ = extent;
  is_predefined(type) ? add_predefined(type) : add_derived(type);
}

TypeMap::TypeMap(std::uint64_t size) : extent_(static_cast<std::int64_t>(size)) {
  add_block(0, size);
}

std::vector<TypeMap::Block>::const_iterator TypeMap::block_at(std::uint64_t position) const {
  return std::prev(std::ranges::upper_bound(blocks_, position, {}, &Block::position));
}

std::int64_t TypeMap::offset_of(std::uint64_t position) const {
  const Block& block = *block_at(position % size_);
  return static_cast<std::int64_t>(position / size_) * extent_ + block.offset +
         static_cast<std::int64_t>(position % size_ - block.position);
}

void TypeMap::add_block(std::int64_t offset, std::uint64_t bytes) {
  if (bytes == 0) return;
  if (!blocks_.empty() &&
      blocks_.back().offset + static_cast<std::int64_t>(blocks_.back().bytes) == offset) {
    blocks_.back().bytes += bytes;
  } else {
    blocks_.push_back({offset, bytes, size_});
  }
  size_ += bytes;
}

void TypeMap::add(const TypeMap& element, std::int64_t offset, std::int64_t count) {
  element.for_each_run(0, element.size_ * count, [&](std::int64_t start, std::uint64_t bytes) {
    add_block(offset + start, bytes);
    return true;
  });
}

// Only a pair such as MPI_SHORT_INT has a gap, which lies before its int.
void TypeMap::add_predefined(MPI_Datatype type) {
  MPI_Count size = 0;
  MPI_Count first = 0;
  MPI_Count span = 0;
  MpiGroup::check(MPI_Type_size_x(type, &size));
  MpiGroup::check(MPI_Type_get_true_extent_x(type, &first, &span));
  const MPI_Count after_gap = span > size && size > 0 ? sizeof(int) : 0;
  add_block(0, size - after_gap);
  add_block(span - after_gap, after_gap);
}

void TypeMap::add_rows(const TypeMap& element, const std::vector<Dimension>& dimensions,
                       std::size_t depth, std::int64_t index) {
  const std::int64_t base = index * dimensions[depth].length;
  for (const auto& [first, count] : dimensions[depth].taken) {
    if (depth + 1 == dimensions.size()) {
      add(element, (base + first) * element.extent_, count);
      continue;
    }
    for (std::int64_t row = first; row < first + count; ++row)
      add_rows(element, dimensions, depth + 1, base + row);
  }
}

void TypeMap::add_array(const TypeMap& element, std::vector<Dimension> dimensions,
                        std::int64_t order) {
  if (order == MPI_ORDER_FORTRAN) std::ranges::reverse(dimensions);
  if (!dimensions.empty()) add_rows(element, dimensions, 0, 0);
}

void TypeMap::add_derived(MPI_Datatype type) {
  const auto [combiner, given, types] = Contents(type);
  if (types.empty()) return;
  const TypeMap& element = types.front();
  if (combiner == MPI_COMBINER_DUP || combiner == MPI_COMBINER_RESIZED) return add(element, 0, 1);
  const std::int64_t count = given[combiner == MPI_COMBINER_DARRAY ? 2 : 0];
  const bool in_elements = combiner == MPI_COMBINER_VECTOR || combiner == MPI_COMBINER_INDEXED ||
                           combiner == MPI_COMBINER_INDEXED_BLOCK;
  const std::int64_t unit = in_elements ? element.extent_ : 1;
  switch (combiner) {
    case MPI_COMBINER_CONTIGUOUS:
      return add(element, 0, count);
    case MPI_COMBINER_VECTOR:
    case MPI_COMBINER_HVECTOR:
      for (std::int64_t at = 0; at < count; ++at) add(element, at * given[2] * unit, given[1]);
      return;
    case MPI_COMBINER_INDEXED_BLOCK:
    case MPI_COMBINER_HINDEXED_BLOCK:
      for (std::int64_t at = 0; at < count; ++at) add(element, given[2 + at] * unit, given[1]);
      return;
    case MPI_COMBINER_INDEXED:
    case MPI_COMBINER_HINDEXED:
    case MPI_COMBINER_STRUCT:
      for (std::int64_t at = 0; at < count; ++at) {
        add(combiner == MPI_COMBINER_STRUCT ? types[at] : element, given[1 + count + at] * unit,
            given[1 + at]);
      }
      return;
    case MPI_COMBINER_SUBARRAY: {
      std::vector<Dimension> dimensions;
      for (std::int64_t at = 1; at <= count; ++at)
        dimensions.push_back({given[at], {{given[at + 2 * count], given[at + count]}}});
      return add_array(element, std::move(dimensions), given.back());
    }
    case MPI_COMBINER_DARRAY: {
      // The grid of processes is in row-major order, whatever the array's is.
      std::vector<Dimension> dimensions(count);
      std::int64_t rank = given[1];
      for (std::int64_t at = count - 1; at >= 0; --at) {
        const std::int64_t length = dimensions[at].length = given[3 + at];
        const std::int64_t distribution = given[3 + count + at];
        const std::int64_t processes = given[3 + 3 * count + at];
        std::int64_t block = given[3 + 2 * count + at];
        if (distribution == MPI_DISTRIBUTE_NONE || block == MPI_DISTRIBUTE_DFLT_DARG)
          block = distribution == MPI_DISTRIBUTE_CYCLIC ? 1 : (length + processes - 1) / processes;
        for (auto first = rank % processes * block; first < length; first += processes * block)
          dimensions[at].taken.push_back({first, std::min(block, length - first)});
        rank /= processes;
      }
      return add_array(element, std::move(dimensions), given.back());
    }
    default:
      throw MpiError(MPI_ERR_TYPE, "a datatype", "it was made by a call that MPI 3 has removed",
                     "make it with the MPI_Type_create calls");
  }
}

}  // namespace railyard::mpiio
