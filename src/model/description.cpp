#include "strata/model/description.hpp"

#include <algorithm>

#include "parts.hpp"
#include "registry.hpp"
#include "rope.hpp"
#include "strata/core/fail.hpp"
#include "unused.hpp"

namespace strata::detail {
namespace {

constexpr int max_layers = 1024;
constexpr int max_vocabulary = 1 << 21;

const model_file& add_file(model_description& model, const std::filesystem::path& path) {
  return *model.files.emplace_back(std::make_shared<model_file>(model_file::open(path)));
}

/// The number of layers of the main model. `block_count` also counts the MTP draft layers.
int trunk_layers(const model_reader& file) {
  const int blocks = file.count("block_count", 1, max_layers);
  return blocks - file.count("nextn_predict_layers", 0, blocks - 1, 0);
}

/// Gives each MoE layer the routers of the later layers whose experts it predicts for prefetch.
void link_routers(std::vector<layer>& layers) {
  std::vector<routed_feed_forward*> routed;
  for (layer& each : layers)
    if (auto* part = std::get_if<routed_feed_forward>(&each.feed_forward)) routed.push_back(part);
  for (std::size_t moe_layer = 0; moe_layer < routed.size(); ++moe_layer)
    for (int prediction = 0; prediction < max_predictions; ++prediction)
      if (const std::size_t later = moe_layer + prediction_distances[prediction]; later < routed.size()) {
        routed[moe_layer]->later_routers[prediction] = routed[later]->router;
        routed[moe_layer]->later_router_biases[prediction] = routed[later]->router_bias;
      }
}

/// Reads what all layers share: the layout, the sizes, the embedding table and RoPE.
void read_common(const model_reader& file, const architecture& kind, const engine_options& options) {
  model_description& model = file.model();
  file.set_layout(kind.layout(model_keys(file)));
  stream_shape& streams = model.shape.streams;
  streams.width = file.count("embedding_length", 8, max_width);
  streams.epsilon = file.real("attention.layer_norm_rms_epsilon");
  model.embedding = file.table("token_embd", streams.width);
  const std::int64_t vocabulary = model.embedding.tensor->shape[1];
  file.require(vocabulary > 0 && vocabulary <= max_vocabulary, "its vocabulary is empty or absurdly large");
  model.shape.vocabulary = static_cast<int>(vocabulary);
  read_attention_shapes(file, options.kv);
  apply_layout(file);
  if (kind.read_extra_shape) kind.read_extra_shape(file);
  read_rope(file, options.max_context);
}

/// All MoE layers of a model have the same number of experts. So if the model was pruned and its draft layer
/// was not, the draft layer gets as many of its experts as the model has. That changes drafts, but no answer.
void match_draft_experts(const model_reader& file) {
  const int wanted = file.model().shape.experts.count;
  if (wanted == 0 || file.stored_experts() == wanted) return;
  if (file.stored_experts() < wanted)
    fail("{} has {} experts, fewer than the model's {}; use the model's own draft layer",
         file.source().keys().origin(), file.stored_experts(), wanted);
  file.model().warnings.push_back(
      fmt::format("the draft layer uses only {} of its {} experts, as many as the model has, so fewer drafts "
                  "may be accepted",
                  wanted, file.stored_experts()));
}

/// Reads the draft layer, which is block `index` of `file`.
void read_drafter(const model_reader& file, int index, const architecture& kind,
                  const engine_options& options) {
  model_description& model = file.model();
  match_draft_experts(file);
  const std::size_t state_offset = model.state_bytes;
  draft_layer drafter = kind.read_drafter(file, index);
  drafter.body.state = {state_offset, model.state_bytes - state_offset};
  const std::size_t tail_bytes = sizeof(float) * model.shape.streams.total();
  drafter.tail = {reserve_state(model, aligned(tail_bytes)), tail_bytes};
  drafter.norm_by_stream = options.draft_norm_scope == draft_norm::each_stream;
  const matrix& head = model.weights[model.head.index].shape;
  if (options.draft_vocabulary > 0 && head.rows > options.draft_vocabulary && head.columns % word_signs == 0)
    drafter.shortlist = sign_layout::of(head).buckets;
  model.drafter = drafter;
}

void read_sidecar(model_description& model, int index, const architecture& kind,
                  const engine_options& options) {
  if (model.files.size() == 1) add_file(model, options.draft_file);
  const model_reader file(*model.files.back(), model);
  if (!kind.read_drafter)
    fail("{} cannot draft, since Strata runs no draft layer for {}; leave out {}",
         file.source().keys().origin(), kind.name, option_name("draft_file"));
  if (!file.in_layer(index).has("nextn.eh_proj"))
    fail("{} holds no draft layer for this model; give {} the model's own sidecar, or pass {}",
         file.source().keys().origin(), option_name("draft_file"), option_name("window_rows", "1"));
  file.set_layout(kind.layout(model_keys(file)));
  read_drafter(file, index, kind, options);
}

/// Reads the draft layer in the model's own file, if it has one. The model runs without it, so one that
/// cannot be used is only a warning.
void read_own_drafter(const model_reader& file, int index, const architecture& kind,
                      const engine_options& options) {
  model_description& model = file.model();
  const auto has_tensor = [&](std::string_view prefix) {
    return std::ranges::any_of(file.source().tensors(),
                               [&](const tensor_info& each) { return each.name.starts_with(prefix); });
  };
  const auto skip = [&](std::string_view cause) {
    model.warnings.push_back(fmt::format("the model's draft layer is not used: {}", cause));
  };
  if (!has_tensor(fmt::format("blk.{}.", index))) {
    if (has_tensor("mtp.") || has_tensor("nextn."))
      skip(
          "its tensors are outside the numbered blocks, as in Ollama's layout; use a GGUF from llama.cpp's "
          "converter");
    else if (file.count("nextn_predict_layers", 0, max_layers, 0) > 0)
      skip("the header announces one, but the file has none of its tensors");
    return;
  }
  if (!kind.read_drafter) return skip(fmt::format("Strata does not run that of {}", kind.name));
  model_description without = model;
  try {
    read_drafter(file, index, kind, options);
  } catch (const error& problem) {
    model = std::move(without);
    skip(problem.what());
  }
}

/// Reads the layers in [`model.first_layer`, `end`). If they include the main model's last layer, it also
/// reads the final norm, the head and the draft layer.
void read_layers(model_description& model, const engine_options& options, int end) {
  const architecture& kind = architecture_of(*model.files.front());
  const model_reader file(*model.files.front(), model);
  read_common(file, kind, options);
  for (int index = model.first_layer; index < end; ++index) {
    const std::size_t state_offset = model.state_bytes;
    layer& added = model.layers.emplace_back(kind.read_layer(file, index));
    added.state = {state_offset, model.state_bytes - state_offset};
  }
  link_routers(model.layers);
  const bool is_last_stage = end >= trunk_layers(file);
  if (is_last_stage) {
    model.head_norm = kind.read_head_norm(file);
    model.head = file.matrix(file.has("output") ? "output" : "token_embd", model.shape.streams.width,
                             model.shape.vocabulary);
  }
  file.locate_stacked_parts();
  if (!is_last_stage) return;
  if (model.first_layer == 0) refuse_unused(file);
  if (options.window_rows <= 1) return;
  if (options.draft_file.empty()) return read_own_drafter(file, end, kind, options);
  read_sidecar(model, end, kind, options);
}

}  // namespace

std::vector<const routed_feed_forward*> model_description::routed_feed_forwards() const {
  std::vector<const routed_feed_forward*> all;
  all.reserve(layers.size() + 1);
  for (const layer& each : layers) all.push_back(std::get_if<routed_feed_forward>(&each.feed_forward));
  if (drafter) all.push_back(std::get_if<routed_feed_forward>(&drafter->body.feed_forward));
  std::erase(all, nullptr);
  return all;
}

model_description describe_model(const std::filesystem::path& path, const engine_options& options) {
  model_description model;
  const model_file& source = add_file(model, path);
  model.architecture = architecture_of(source).name;
  const auto is_in_first_layer = [](const tensor_info& tensor) { return tensor.name.starts_with("blk.0."); };
  if (std::ranges::none_of(source.tensors(), is_in_first_layer))
    fail("{} holds only a vocabulary or a draft layer; name the model's own file", source.keys().origin());
  read_layers(model, options, trunk_layers(model_reader(source, model)));
  if (!options.mmproj_file.empty()) model.vision = describe_vision(model, options);
  return model;
}

model_description describe_stage(const model_description& whole, const engine_options& options, int first,
                                 int end) {
  model_description model;
  model.files = whole.files;
  model.architecture = whole.architecture;
  model.first_layer = first;
  model.vision = whole.vision;
  read_layers(model, options, end);
  return model;
}

}  // namespace strata::detail
