#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "store/s3/session.hpp"

// S3's multipart uploads. `request` brings the key, and the endpoints that may be used.
namespace railyard::s3 {

/// Returns a handle, which holds the upload's id and the kind of checksum that its parts carry. If
/// the request had to be repeated, the server may have begun other uploads, whose ids nobody
/// learns. The handle records when, and finish_multipart() aborts those orphaned uploads.
std::string begin_multipart(Session& session, Request request, Integrity integrity);

/// Sends one part, and returns its receipt. Throws TransferStateLost if the upload has gone.
std::string put_multipart(Session& session, Request request, std::string_view handle, Part part,
                          Payload& payload, bool trailers);

/// Completes the upload. Returns true also if an earlier call has completed it, and false if the
/// upload has gone or lacks a part.
bool finish_multipart(Session& session, Request request, std::string_view handle,
                      const std::vector<std::string>& receipts);

void abort_multipart(Session& session, Request request, std::string_view handle);

}  // namespace railyard::s3
