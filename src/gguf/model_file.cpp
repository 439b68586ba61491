#include "strata/gguf/model_file.hpp"

#include <algorithm>
#include <utility>

#include "header.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/wording.hpp"
#include "strata/gguf/names.hpp"

namespace strata::detail {
namespace {

namespace fs = std::filesystem;

/// Returns the path of some shard of the only model in `folder`. Throws if there is no model, or several.
fs::path model_in(const fs::path& folder) {
  std::error_code problem;
  // Keyed by the name of each model's first shard, even if that file is missing, so a model counts once.
  std::map<std::string, fs::path> models;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, problem)) {
    const std::string name = entry.path().filename().string();
    if (role_of(name) == gguf_role::model) models.emplace(shard_name(name).sibling(1), entry.path());
  }
  if (problem) fail("cannot list {}: {}; check the permissions", folder.string(), problem.message());
  if (models.size() > 1)
    std::erase_if(models, [](const auto& model) { return is_draft_model(model.second); });
  if (models.empty()) fail("{} holds no GGUF model; give the folder or the file that does", folder.string());
  if (models.size() > 1)
    fail("{} holds {} models, such as {} and {}; give the path of one", folder.string(), models.size(),
         quote(models.begin()->first), quote(models.rbegin()->first));
  return models.begin()->second;
}

fs::path shard_path(const fs::path& given, const shard_name& name, int number) {
  fs::path path = given.parent_path() / name.sibling(number);
  std::error_code problem;
  if (!fs::exists(path, problem) && !problem)
    fail("{} is missing; download all {} shards into the same folder", path.string(), name.count);
  return path;
}

void check_shard_position(const metadata& keys, int number, int count) {
  if (keys.integer("split.no", -1) != number - 1 || keys.integer("split.count", 0) != count)
    fail("{} is not shard {} of {}, by its own header; download it again and keep its name", keys.origin(),
         number, count);
}

/// Checks that a later shard belongs to the same model as the first. Most tools write the model's keys only
/// in the first shard, but some repeat them, and then the values must match. A key that the first shard lacks
/// must be descriptive (`general.` or `quantize.`), because only the first shard's keys are obeyed. `seen`
/// collects such keys, so that they must also match among the later shards.
void check_same_keys(const metadata& first, const metadata& later, metadata::entries& seen) {
  for (const auto& [key, value] : later.all()) {
    if (key.starts_with("split.") || key == "general.alignment") continue;
    const bool describes = key.starts_with("general.") || key.starts_with("quantize.");
    const bool agrees = first.contains(key)
                            ? first.all().at(key) == value
                            : describes && seen.try_emplace(key, value).first->second == value;
    if (!agrees)
      fail(
          "{} and an earlier shard differ in {}, so they belong to different models; download all shards "
          "from the same revision",
          later.origin(), quote(key));
  }
}

std::string_view name_at(const tensor_info* tensor) { return tensor->name; }

}  // namespace

bool is_draft_model(const fs::path& path) try {
  const model_file file = model_file::open(path);
  const std::string_view kind = file.keys().text("general.architecture");
  if (kind == "dflash" || kind == "dspark" || kind == "eagle3" || kind.ends_with("-assistant")) return true;
  // An MTP layer in a file of its own has its model's architecture, but none of that model's layers.
  const auto has = [&](std::string_view part) {
    return std::ranges::any_of(file.tensors(),
                               [&](const tensor_info& each) { return each.name.find(part) != part.npos; });
  };
  return has(".nextn.eh_proj.") && !has("blk.0.");
} catch (const error&) {
  return false;
}

model_file model_file::open(const fs::path& path) {
  std::error_code ignored;
  const fs::path given = fs::is_directory(path, ignored) ? model_in(path) : path;
  const shard_name name(given.filename().string());

  model_file model;
  file source(given);
  gguf_header header = read_gguf_header(source);
  const std::int64_t count = header.keys.integer("split.count", 0);
  if (count <= 1 && name.number == 1) {
    model.keys_ = std::move(header.keys);
    model.add_shard(std::move(source), header);
    model.index_names();
    return model;
  }
  if (name.extension.empty())
    fail(
        "{} is one of {} shards, but is not named like one; restore the names, which end like "
        "-00001-of-{:05}.gguf",
        given.string(), count, count);
  check_shard_position(header.keys, name.number, name.count);

  const std::int64_t total = header.keys.integer("split.tensors.count", -1);
  metadata::entries later_keys;
  for (int number = 1; number <= name.count; ++number) {
    file shard(shard_path(given, name, number));
    gguf_header part = number == name.number ? std::exchange(header, {}) : read_gguf_header(shard);
    check_shard_position(part.keys, number, name.count);
    if (part.keys.integer("split.tensors.count", -1) != total)
      fail("{} and {} belong to different models; download all shards from the same revision",
           shard.path().string(), given.filename().string());
    if (number > 1) check_same_keys(model.keys_, part.keys, later_keys);
    if (number == 1) model.keys_ = std::move(part.keys);
    model.add_shard(std::move(shard), part);
  }
  if (total >= 0 && total != std::ssize(model.tensors_))
    fail("the shards of {} hold {} tensors instead of {}; download all of them from the same revision",
         given.string(), model.tensors_.size(), total);
  model.index_names();
  return model;
}

void model_file::add_shard(file source, gguf_header& header) {
  is_header_only_ = is_header_only_ || header.is_header_only;
  for (tensor_info& tensor : header.tensors) {
    tensor.shard = shard_count();
    tensors_.push_back(std::move(tensor));
  }
  shards_.push_back(std::move(source));
}

void model_file::index_names() {
  for (const tensor_info& tensor : tensors_) by_name_.push_back(&tensor);
  std::ranges::sort(by_name_, {}, name_at);
  const auto twin = std::ranges::adjacent_find(by_name_, {}, name_at);
  if (twin != by_name_.end())
    fail("{} repeats the tensor {}; download the whole model again",
         shard(std::max(twin[0]->shard, twin[1]->shard)).path().string(), quote(twin[0]->name));
}

const tensor_info* model_file::find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(by_name_, name, {}, name_at);
  return found != by_name_.end() && (*found)->name == name ? *found : nullptr;
}

void model_file::read(const tensor_info& tensor, std::uint64_t offset_in_tensor,
                      std::span<std::byte> out) const {
  const file& source = shard(tensor.shard);
  if (offset_in_tensor > tensor.bytes || out.size() > tensor.bytes - offset_in_tensor)
    fail("tensor {} of {} is smaller than the model needs; download it again", quote(tensor.name),
         source.path().string());
  source.read_at(tensor.offset + offset_in_tensor, out);
}

}  // namespace strata::detail
