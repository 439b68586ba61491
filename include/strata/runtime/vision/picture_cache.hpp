#pragma once

#include <list>

#include "strata/core/image.hpp"
#include "strata/kv/owner.hpp"
#include "strata/model/description.hpp"

namespace strata::detail {

/// The vision tower's output for a picture: an embedding for each of its tokens.
using encoded_picture = std::shared_ptr<const std::vector<float>>;

/// Keeps the latest pictures' embeddings in RAM. A picture that comes again after other text, where the
/// prefix cache cannot help, then needs no second run of the tower. As in the prefix cache, owners share
/// nothing.
class picture_cache {
 public:
  /// Returns the most RAM that embeddings take: in this cache, and in the prefills that may be open at once.
  static std::size_t planned_bytes(const model_description& model);

  explicit picture_cache(const model_description& model);

  /// Returns null if the picture is not cached.
  encoded_picture find(const image& picture, const conversation_owner& owner);
  /// Adds a picture, and evicts the least recently used ones to make room.
  void put(const image& picture, const conversation_owner& owner, encoded_picture embeddings);
  void clear() { entries_.clear(); }

 private:
  struct entry {
    std::array<std::uint64_t, 2> hash;
    conversation_owner owner;
    encoded_picture embeddings;
  };

  std::size_t capacity_;      ///< In bytes.
  std::list<entry> entries_;  ///< The most recently used comes first.
};

}  // namespace strata::detail
