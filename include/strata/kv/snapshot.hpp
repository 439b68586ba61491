#pragma once

// What the model has read, in host memory. The bytes are opaque here.

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "strata/core/ids.hpp"
#include "strata/kv/owner.hpp"
#include "strata/os/pages.hpp"

namespace strata::detail {

/// Never changed once made. Conversations that begin alike share them, and equal pointers mean equal bytes.
using blob = std::shared_ptr<const page_buffer>;

/// The model's recurrent state after some tokens.
struct checkpoint {
  blob state;
  int applied = 0;  ///< Part of that state: see `segment`.
};

struct kv_snapshot {
  std::vector<token_id> tokens;
  std::vector<blob>
      pages;  ///< Keys and values, `page_positions` tokens to a page. The last may be part full.
  /// By the tokens before them. A conversation can go on only from one of these, unless `any_length`.
  std::map<int, checkpoint> checkpoints;
  std::vector<float> usage;  ///< How much it used each expert. It changes speed only, and may be empty.
  conversation_owner owner{};
};

/// What must agree for one engine to go on with another's conversation.
struct snapshot_format {
  std::string model;   ///< See `identity_of`.
  std::string layout;  ///< In words: the back end and its layout's version, KV format, rope, draft layer.
  int vocabulary = 0;
  int page_positions = 0;
  std::size_t page_bytes = 0;   ///< May be 0.
  std::size_t state_bytes = 0;  ///< May be 0.
  bool any_length = false;      ///< The model has no recurrent state, and needs no checkpoints.

  friend auto operator<=>(const snapshot_format&, const snapshot_format&) = default;
};

}  // namespace strata::detail
