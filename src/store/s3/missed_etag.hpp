#pragma once

#include <string>

#include "store/s3/session.hpp"

// An ETag that looks like an MD5 need not be one: a store may give MD5s to uploads, and other ETags
// to files that were written over NFS. So bytes that miss their ETag are judged by evidence.
namespace railyard::s3 {

/// Whether the reply's ETag starts like those that the bucket is known to make in another way.
bool has_patterned_etag(Bucket& bucket, const Reply& reply);

/// For an object of which two reads agree, and miss the possible_md5() of `reply`. Returns whether
/// that shows it to be damaged. If nothing tells either way, a notice names the object. May list
/// and read a few objects near it.
bool is_damaged_by_etag(Session& session, const std::string& key, const Reply& reply);

}  // namespace railyard::s3
