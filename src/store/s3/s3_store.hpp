#pragma once

#include <memory>
#include <string>

#include "io/context.hpp"
#include "store/store.hpp"

namespace railyard::s3 {

class S3Client;

/// Opens the objects below a prefix as a store. The prefix is empty or ends in '/'. The client and
/// the context must outlive the store.
std::unique_ptr<Store> open_store(S3Client& client, std::string bucket, std::string prefix,
                                  const Context& context);

}  // namespace railyard::s3
