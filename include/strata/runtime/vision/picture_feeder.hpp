#pragma once

#include "strata/runtime/prefill/stage_prefill.hpp"
#include "strata/runtime/vision/picture_cache.hpp"

namespace strata::detail {

/// Gives a prefill the embeddings of its pictures' tokens, from the picture cache or else from the tower.
class picture_feeder {
 public:
  picture_feeder() = default;
  /// Feeds those of `images` that have tokens between the positions `first` and `end`. `cache` may be null.
  picture_feeder(std::span<const prompt_image> images, int first, int end, picture_cache* cache = nullptr,
                 conversation_owner owner = {});

  /// The tokens of the largest picture, or 0 if there is none.
  int largest() const;

  /// Takes one step towards placing the pictures' embeddings in the span from `first` to `end`, which
  /// `prefill` has begun. Returns false, having done nothing, once they are all in place.
  bool advance(stage_prefill& prefill, int first, int end);

  /// The pictures that have gone through the tower, and the time that this took.
  int encoded() const { return encoded_; }
  double seconds() const { return seconds_; }

 private:
  void encode(stage_prefill& prefill, const image& picture);

  std::vector<prompt_image> images_;
  picture_cache* cache_ = nullptr;
  conversation_owner owner_;

  std::size_t next_ = 0;  ///< The first picture that is not yet wholly placed.
  bool is_encoding_ = false;
  encoded_picture embeddings_;  ///< That picture's, which may be needed for several spans.
  int placed_to_ = 0;           ///< The position before which every picture token is placed.
  int encoded_ = 0;
  double seconds_ = 0;
};

}  // namespace strata::detail
