#pragma once

#include <memory>
#include <string>

#include "io/context.hpp"
#include "store/store.hpp"

namespace railyard::s3 {

class Account;

/// The objects below a prefix, which is empty or ends in '/'. The account and the context must
/// outlive the store.
std::unique_ptr<Store> open_store(Account& account, std::string bucket, std::string prefix,
                                  const Context& context);

}  // namespace railyard::s3
