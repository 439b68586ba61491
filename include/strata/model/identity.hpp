#pragma once

// Digests that tell one model from another, so that nothing stored for one is used for the other. Each covers
// the metadata and every tensor's name, type and shape, and every byte of a model of up to 64 MiB. A larger
// one would take too long to read, and each function says what stands in for its bytes.

#include <string>

#include "strata/model/description.hpp"

namespace strata::detail {

/// A sample of each tensor. A renamed or resharded copy has the same digest.
std::string digest_of(const model_file& file);

/// A sample of each tensor, and each file's number, size and times of change: a copy counts as another
/// model. It also covers the draft layer and the routing, which shape what a conversation stores.
std::string identity_of(const model_description& model, const engine_options& options);

/// As `identity_of`, but with every byte in place of the files' numbers and times, so that a copy on another
/// machine is the same model. It reads the whole model, whatever its size: no start may wait for it.
std::string portable_identity_of(const model_description& model, const engine_options& options);

/// What session files of version 1 recorded: only the tensors' names, types and sizes, and a sample of each.
std::string version_1_digest_of(const model_file& file);

}  // namespace strata::detail
