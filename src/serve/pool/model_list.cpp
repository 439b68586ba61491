#include "pool/model_list.hpp"

#include <algorithm>

#include "strata/core/fail.hpp"
#include "strata/core/wording.hpp"
#include "strata/hub/selection.hpp"
#include "strata/model/pooling.hpp"

namespace strata::detail::serve {
namespace {

namespace fs = std::filesystem;

/// Deep enough for PUBLISHER/MODEL/QUANT/FILE.
constexpr int deepest_model_folder = 3;
/// The longest context of an embedding model that shares the server, so that its KV cache stays small.
constexpr int shared_embedding_context = 8192;

model_use use_of(const model_description& model) {
  const pooling_type pooling = pooling_of(model);
  if (pooling == pooling_type::none) return model_use::chat;
  return pooling == pooling_type::rank ? model_use::reranking : model_use::embedding;
}

metadata without_lists(const metadata& keys) {
  metadata::entries kept;
  for (const auto& [key, value] : keys.all())
    if (std::holds_alternative<bool>(value) || std::holds_alternative<std::int64_t>(value) ||
        std::holds_alternative<double>(value) || std::holds_alternative<std::string>(value))
      kept.emplace(key, value);
  return {keys.origin(), std::move(kept)};
}

/// Keeps an embedding model small. Left alone, its plan would take memory for a batch of full contexts.
void make_modest(found_model& model) {
  model.options.batch = 1;
  model.options.max_context =
      std::min({model.description.context, model.description.trained_length, shared_embedding_context});
  model.description = describe_model(model.path, model.options);
}

listed_model read_listing(const std::string& spec, engine_options engine, const server_options& options) {
  listed_model model{.spec = spec, .found = found_model(spec, std::move(engine), options.log)};
  model.use = use_of(model.found.description);
  if (model.use != model_use::chat && (!options.models.empty() || !options.models_folder.empty()))
    make_modest(model.found);
  const model_description& description = model.found.description;
  const model_file& source = *description.files.front();
  for (int shard = 0; shard < source.shard_count(); ++shard) {
    model.files.push_back(source.shard(shard).path());
    model.bytes += source.shard(shard).size();
  }
  for (const tensor_info& tensor : source.tensors())
    model.parameters += tensor.shape[0] * tensor.shape[1] * tensor.shape[2] * tensor.shape[3];
  const fs::path& first = model.files.front();
  const shard_name shard(first.filename().string());
  model.name = shard.extension.empty() ? first.stem().string() : shard.stem;
  std::error_code unknown;
  if (const fs::file_time_type written = fs::last_write_time(first, unknown); !unknown)
    model.modified =
        std::time(nullptr) -
        std::chrono::round<std::chrono::seconds>(fs::file_time_type::clock::now() - written).count();
  model.context = description.context;
  model.vocabulary = description.shape.vocabulary;
  model.keys = without_lists(source.keys());
  return model;
}

/// The engine's options without those that can suit only one model.
engine_options for_any_model(engine_options options) {
  options.draft_file.clear();
  options.layer_split.clear();
  if (lower_case(options.mmproj_file.string()) != "none") options.mmproj_file.clear();
  if (lower_case(options.expert_profile.string()) != "none") options.expert_profile.clear();
  return options;
}

/// The first shard of each model under `folder`, relative to it and sorted. Hidden folders are skipped.
std::vector<std::string> ggufs_under(const fs::path& folder) {
  std::error_code problem;
  std::vector<std::string> paths;
  fs::recursive_directory_iterator next(
      folder, fs::directory_options::follow_directory_symlink | fs::directory_options::skip_permission_denied,
      problem);
  for (; !problem && next != fs::end(next); next.increment(problem)) {
    if (next.depth() == deepest_model_folder || next->path().filename().string().starts_with('.'))
      next.disable_recursion_pending();
    if (std::error_code ignored; next->is_regular_file(ignored))
      paths.push_back(next->path().lexically_relative(folder).generic_string());
  }
  if (problem)
    fail<usage_error>("cannot read the folder {} ({}); check {}", folder.string(), problem.message(),
                      option_name("models_dir"));
  std::vector<std::string> firsts;
  for (const gguf_offer& offer : offers_among(paths)) firsts.push_back(offer.paths.front());
  std::ranges::sort(firsts);
  return firsts;
}

bool is_taken(const std::vector<listed_model>& list, std::string_view name) {
  return std::ranges::any_of(list, [&](const listed_model& other) { return other.answers_to(name); });
}

/// Appends `model`, unless its file is listed already. If its name is taken, its folder's name goes in front.
void add_listing(std::vector<listed_model>& list, listed_model model) {
  std::error_code ignored;
  for (const listed_model& other : list)
    if (fs::equivalent(other.files.front(), model.files.front(), ignored)) return;
  if (is_taken(list, model.name))
    model.name = fs::absolute(model.files.front()).parent_path().filename().string() + "/" + model.name;
  if (is_taken(list, model.name))
    fail<usage_error>("two models would be called {}; rename {}", quote(model.name),
                      model.files.front().string());
  if (!list.empty()) model.found.description = {};
  list.push_back(std::move(model));
}

}  // namespace

bool listed_model::answers_to(std::string_view wanted) const {
  const std::string lower = lower_case(wanted);
  const auto matches = [&](const std::string& known) {
    const std::string own = lower_case(known);
    return lower == own || lower == own + ".gguf" || lower == own + ":latest";
  };
  return wanted == spec || matches(name) || std::ranges::any_of(aliases, matches);
}

std::vector<listed_model> list_models(const server_options& options) {
  std::vector<listed_model> list;
  if (!options.model.empty() || (options.models.empty() && options.models_folder.empty())) {
    listed_model& first = list.emplace_back(read_listing(options.model, options.engine, options));
    if (!options.model_name.empty()) first.name = options.model_name;
    first.aliases = options.aliases;
    first.chat_template = options.chat_template;
  }
  const engine_options common = for_any_model(options.engine);
  for (const std::string& spec : options.models) add_listing(list, read_listing(spec, common, options));
  if (options.models_folder.empty()) return list;

  for (const std::string& path : ggufs_under(options.models_folder)) {
    try {
      add_listing(list, read_listing((options.models_folder / path).string(), common, options));
    } catch (const error& problem) {
      options.log(fmt::format("Warning: {} is left out: {}", path, problem.what()));
    }
  }
  if (list.empty())
    fail<usage_error>("{} holds no GGUF model that can be run; put one there, or check {}",
                      options.models_folder.string(), option_name("models_dir"));
  return list;
}

}  // namespace strata::detail::serve
