#pragma once

#include <string>

namespace railyard::posix {

/// Makes `to`, which must not exist, a durable copy of `from`, with its times. Follows a link at
/// `from`. The owner may write the copy, and nobody else has a right that the original does not
/// give. A failure leaves no copy.
void copy_file(const std::string& from, const std::string& to);

/// As copy_file(), but atomically replaces any file or link at `to`.
void replace_with_copy(const std::string& from, const std::string& to);

/// An unused name in the folder of `path`.
std::string temporary_beside(const std::string& path);

}  // namespace railyard::posix
