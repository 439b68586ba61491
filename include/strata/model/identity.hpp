#pragma once

// Hashes that identify a model, so that data stored for one model, such as a session file, is never used with
// another. The first three cover the metadata, every tensor's name, type and shape, and every byte of a model
// of up to 64 MiB. Reading a larger model would take too long, so each function says what it hashes in place
// of the weights.

#include <string>

#include "strata/model/description.hpp"

namespace strata::detail {

/// For a large model, hashes 256 bytes from the middle of each tensor. A renamed or resharded copy has the
/// same digest.
std::string digest_of(const model_file& file);

/// For a large model, hashes the same samples and also each file's inode number, size and change times, so a
/// copy counts as another model. It also covers the draft layer's file and the lossy routing settings,
/// because they affect the state that is stored for a conversation.
std::string identity_of(const model_description& model, const engine_options& options);

/// Like `identity_of`, but hashes every byte of the weights in place of inode numbers and times, so that a
/// copy on another machine is the same model. It reads the whole model, whatever its size, so start-up must
/// never wait for it.
std::string portable_identity_of(const model_description& model, const engine_options& options);

/// The digest that version 1 session files recorded. It covers only the tensors' names, types and sizes, and
/// a sample of each.
std::string version_1_digest_of(const model_file& file);

}  // namespace strata::detail
