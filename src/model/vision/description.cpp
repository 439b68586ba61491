#include "strata/model/vision/description.hpp"

#include <algorithm>
#include <cmath>

#include "strata/core/fail.hpp"
#include "strata/core/image.hpp"
#include "strata/core/wording.hpp"
#include "strata/model/description.hpp"
#include "strata/model/identity.hpp"

namespace strata::detail {
namespace {

/// The limits on a picture's tokens where the file has none. The model's own processor has the same minimum.
constexpr int default_min_tokens = 64;
constexpr int default_max_tokens = 1024;
/// The most that the models were trained on.
constexpr int most_picture_tokens = 16384;

/// Reads a tower's keys, which are named without `clip.vision.`, and its tensors' shapes.
class tower_reader {
 public:
  explicit tower_reader(const model_file& file) : file_(file) {}

  void require(bool holds, std::string_view what) const {
    if (!holds)
      fail("{}: {}; give {} the mmproj file that was published with this model", file_.keys().origin(), what,
           option_name("mmproj_file"));
  }

  int count(std::string_view key, int least, int most) const {
    const std::int64_t value = file_.keys().integer(full_name(key));
    require(value >= least && value <= most,
            fmt::format("{} is {}, outside {} to {}", full_name(key), value, least, most));
    return static_cast<int>(value);
  }

  /// Reads an optional limit on a picture's pixels, and returns it in tokens.
  int tokens_in(std::string_view key, int fallback) const {
    constexpr int token_pixels = image::token_side * image::token_side;
    const std::int64_t pixels = file_.keys().integer(full_name(key), std::int64_t{fallback} * token_pixels);
    return static_cast<int>(std::clamp<std::int64_t>(pixels / token_pixels, 1, most_picture_tokens));
  }

  std::array<float, 3> channels(std::string_view key) const {
    const std::span<const double> values = file_.keys().reals(full_name(key));
    require(
        values.size() == 3 && std::ranges::all_of(values, [](double value) { return std::abs(value) <= 1; }),
        fmt::format("{} is not three numbers from -1 to 1", full_name(key)));
    return {static_cast<float>(values[0]), static_cast<float>(values[1]), static_cast<float>(values[2])};
  }

  const tensor_info* tensor(const std::string& name, std::array<std::int64_t, 4> shape) const {
    const tensor_info* found = file_.find(name);
    require(found != nullptr, fmt::format("tensor {} is missing", name));
    require(found->shape == shape,
            fmt::format("tensor {} does not have the shape that the metadata give", name));
    return found;
  }

  biased_tensor linear(const std::string& name, int columns, int rows) const {
    return {tensor(name + ".weight", {columns, rows, 1, 1}), tensor(name + ".bias", {rows, 1, 1, 1})};
  }

  biased_tensor norm(const std::string& name, int width) const {
    return {tensor(name + ".weight", {width, 1, 1, 1}), tensor(name + ".bias", {width, 1, 1, 1})};
  }

 private:
  static std::string full_name(std::string_view key) { return fmt::format("clip.vision.{}", key); }

  const model_file& file_;
};

void check_kind(const tower_reader& reader, const model_file& file) {
  const metadata& keys = file.keys();
  reader.require(keys.text("general.architecture", "") == "clip", "it is not a vision tower");
  const std::string_view projector =
      keys.text("clip.projector_type", keys.text("clip.vision.projector_type", ""));
  reader.require(projector == "qwen3vl_merger",
                 fmt::format("its projector is {}, and Strata runs only qwen3vl_merger", quote(projector)));
  const std::string_view marks = "clip.vision.is_deepstack_layers";
  reader.require(
      (!keys.contains(marks) || std::ranges::count(keys.integers(marks), 1) == 0) &&
          std::ranges::none_of(file.tensors(),
                               [](const tensor_info& each) { return each.name.starts_with("v.deepstack"); }),
      "it has Qwen3-VL's deepstack layers, which Strata does not run");
  reader.count("patch_size", patch_side, patch_side);
  reader.count("spatial_merge_size", 2, 2);
}

void read_sizes(const tower_reader& reader, const metadata& keys, tower_shape& shape, int model_width) {
  shape.width = reader.count("embedding_length", 8, 8192);
  shape.heads = reader.count("attention.head_count", 1, shape.width);
  shape.inner = reader.count("feed_forward_length", 8, 1 << 16);
  shape.table_side = reader.count("image_size", patch_side, 4096) / patch_side;
  shape.output = reader.count("projection_dim", 8, 1 << 16);
  reader.require(
      shape.output == model_width,
      fmt::format("its embeddings are {} wide, but the model's are {}", shape.output, model_width));
  reader.require(shape.width % (8 * shape.heads) == 0 && shape.head_size() <= max_tower_head_size,
                 fmt::format("its heads' size is not a multiple of 8 up to {}", max_tower_head_size));
  reader.require(shape.inner % 8 == 0, "its feed-forward's size is not a multiple of 8");
  shape.epsilon = static_cast<float>(keys.real("clip.vision.attention.layer_norm_epsilon"));
  reader.require(shape.epsilon > 0 && shape.epsilon < 1, "its norms' epsilon is not between 0 and 1");
  std::ranges::copy(reader.channels("image_mean"), shape.mean);
  std::ranges::copy(reader.channels("image_std"), shape.deviation);
  reader.require(std::ranges::min(shape.deviation) > 0, "clip.vision.image_std is not positive");
}

void read_tensors(const tower_reader& reader, vision_description& tower) {
  const int width = tower.shape.width;
  tower.patch = {reader.tensor("v.patch_embd.weight", {patch_side, patch_side, 3, width}),
                 reader.tensor("v.patch_embd.bias", {width, 1, 1, 1})};
  tower.second_frame = reader.tensor("v.patch_embd.weight.1", {patch_side, patch_side, 3, width});
  tower.position_table =
      reader.tensor("v.position_embd.weight", {width, tower.shape.table_side * tower.shape.table_side, 1, 1});
  for (int index = 0, blocks = reader.count("block_count", 1, 256); index < blocks; ++index) {
    const std::string prefix = fmt::format("v.blk.{}.", index);
    tower.blocks.push_back(
        {reader.norm(prefix + "ln1", width), reader.linear(prefix + "attn_qkv", width, 3 * width),
         reader.linear(prefix + "attn_out", width, width), reader.norm(prefix + "ln2", width),
         reader.linear(prefix + "ffn_up", width, tower.shape.inner),
         reader.linear(prefix + "ffn_down", tower.shape.inner, width)});
  }
  const int merged = patches_per_token * width;
  tower.final_norm = reader.norm("v.post_ln", width);
  tower.merger_up = reader.linear("mm.0", merged, merged);
  tower.merger_down = reader.linear("mm.2", merged, tower.shape.output);
}

token_id marker(const model_description& model, std::string_view text) {
  const metadata& keys = model.files.front()->keys();
  const std::span<const std::string> vocabulary = keys.texts("tokenizer.ggml.tokens");
  const auto id = std::ranges::find(vocabulary, text) - vocabulary.begin();
  if (id >= std::min<std::ptrdiff_t>(std::ssize(vocabulary), model.shape.vocabulary))
    fail("{} has no token {}, so it cannot see pictures; leave out {}", keys.origin(), text,
         option_name("mmproj_file"));
  return static_cast<token_id>(id);
}

}  // namespace

bool takes_pictures(const model_description& model) {
  // RoPE's pairs of dimensions must take the axes of time, row and column in turn. In these architectures the
  // key gives the number of pairs for each axis.
  const metadata& keys = model.files.front()->keys();
  const std::string key = model.architecture + ".rope.dimension_sections";
  if (!model.architecture.starts_with("qwen35") && model.architecture != "qwen4exp") return false;
  if (!keys.contains(key)) return false;
  const std::span<const std::int64_t> sections = keys.integers(key);
  const int pairs = model.shape.attention.rope_size / 2;
  return sections.size() >= 3 && sections[1] == (pairs + 1) / 3 && sections[2] == pairs / 3;
}

vision_description describe_vision(const model_description& model, const engine_options& options) {
  if (!takes_pictures(model))
    fail("Strata runs no vision tower for this {} model; leave out {}", model.architecture,
         option_name("mmproj_file"));
  if (options.image_tokens < 0 || options.image_tokens > most_picture_tokens)
    fail<usage_error>("a picture cannot have {} tokens; set {} to at most {}", options.image_tokens,
                      option_name("image_tokens"), most_picture_tokens);
  vision_description tower;
  tower.file = std::make_shared<model_file>(model_file::open(options.mmproj_file));
  const tower_reader reader(*tower.file);
  check_kind(reader, *tower.file);
  read_sizes(reader, tower.file->keys(), tower.shape, model.shape.streams.width);
  read_tensors(reader, tower);
  // The chat template puts these around a picture, so the vocabulary must have them too.
  for (const char* text : {"<|vision_start|>", "<|vision_end|>"}) marker(model, text);
  tower.pad_token = marker(model, "<|image_pad|>");
  const int by_default =
      std::min(default_max_tokens, reader.tokens_in("image_max_pixels", default_max_tokens));
  tower.max_tokens = options.image_tokens > 0 ? options.image_tokens : by_default;
  tower.min_tokens = std::min(tower.max_tokens, reader.tokens_in("image_min_pixels", default_min_tokens));
  if (!tower.file->is_header_only()) tower.digest = std::stoull(digest_of(*tower.file), nullptr, 16);
  return tower;
}

}  // namespace strata::detail
