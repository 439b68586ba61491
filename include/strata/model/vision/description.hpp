#pragma once

// A model's vision tower as plain data. The tower turns a picture into one embedding for each of its tokens.
// It is published apart from the model, as `mmproj-*.gguf`. Only that file's header is needed here.

#include <memory>
#include <vector>

#include "strata/backend/tower_operations.hpp"
#include "strata/core/ids.hpp"
#include "strata/gguf/model_file.hpp"
#include "strata/options.hpp"

namespace strata::detail {

/// A matmul's matrix or a LayerNorm's gain, and the bias that is added after it.
struct biased_tensor {
  const tensor_info *weight = nullptr, *bias = nullptr;
};

struct tower_block {
  biased_tensor attention_norm, qkv, attention_out, feed_forward_norm, up, down;
};

struct vision_description {
  token_id pad_token = 0;  ///< A prompt has it once for each of a picture's tokens.
  /// Pictures should be resized to between these numbers of tokens. The memory plan is made for `max_tokens`,
  /// and the engine refuses a larger picture.
  int min_tokens = 0, max_tokens = 0;

  std::shared_ptr<const model_file> file;
  /// A hash of the file, so that what is cached for a picture is never used with another tower.
  std::uint64_t digest = 0;

  tower_shape shape;
  biased_tensor patch;
  const tensor_info* second_frame = nullptr;  ///< The patch matrix for the second frame of a video.
  const tensor_info* position_table = nullptr;
  std::vector<tower_block> blocks;
  biased_tensor final_norm, merger_up, merger_down;
};

struct model_description;

/// Reads and checks the header of `options.mmproj_file` for `model`. Throws `error`, naming the cause, if it
/// is another kind of tower or belongs to another model.
vision_description describe_vision(const model_description& model, const engine_options& options);

/// Whether Strata runs a vision tower for models of this kind.
bool takes_pictures(const model_description& model);

}  // namespace strata::detail
