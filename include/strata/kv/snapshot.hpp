#pragma once

// A snapshot is a copy, in host memory, of a conversation's KV cache and recurrent state. Only the back end
// knows the layout of those bytes.

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "strata/core/ids.hpp"
#include "strata/kv/owner.hpp"
#include "strata/os/pages.hpp"

namespace strata::detail {

/// An immutable KV page or recurrent state. Snapshots with a common prefix share blobs, so equal pointers
/// mean equal bytes.
using blob = std::shared_ptr<const page_buffer>;

/// The model's recurrent state after some tokens.
struct checkpoint {
  blob state;
  /// How many of those tokens the gated delta net's matrices include. Decode applies a token only once it is
  /// known to be accepted, so the last few may still be in the state's log of pending updates.
  int applied = 0;
};

struct kv_snapshot {
  std::vector<token_id> tokens;
  /// The KV cache, with `page_positions` tokens in each page. The last page may be partly filled.
  std::vector<blob> pages;
  /// Keyed by position: the number of tokens before the checkpoint. Unless the format has `any_length`, a
  /// conversation can resume only at one of these.
  std::map<int, checkpoint> checkpoints;
  /// The experts' usage scores at its end. They affect only speed, and may be absent.
  std::vector<float> usage;
  conversation_owner owner{};
};

/// What must be equal for one engine to restore a snapshot that another made.
struct snapshot_format {
  std::string model;  ///< See `identity_of`.
  /// Text that names the back end, its layout version, the KV format, RoPE and the draft layer.
  std::string layout;
  int vocabulary = 0;
  int page_positions = 0;
  std::size_t page_bytes = 0;   ///< May be 0.
  std::size_t state_bytes = 0;  ///< May be 0.
  bool any_length = false;      ///< The model has no recurrent state, so it can resume at any token.

  friend auto operator<=>(const snapshot_format&, const snapshot_format&) = default;
};

}  // namespace strata::detail
