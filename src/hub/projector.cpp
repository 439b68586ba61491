#include "projector.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <utility>

#include "strata/core/wording.hpp"
#include "strata/hub/selection.hpp"
#include "strata/model/description.hpp"

namespace strata::detail {
namespace {

namespace fs = std::filesystem;

constexpr int deepest_projector = 4;

const fs::path& first_file_of(const model_description& model) { return model.files.front()->shard(0).path(); }

gguf_offer offer_of(const fs::path& file) {
  const std::vector<std::string> paths{file.filename().string()};
  const std::vector<gguf_offer> offers = offers_among(paths);
  return offers.empty() ? gguf_offer{"", paths} : offers.front();
}

/// The words of a file's name that say which model it is, and not which quant or shard.
std::set<std::string> name_words(const gguf_offer& offer) {
  std::string name = lower_case(shard_name(fs::path(offer.paths.front()).filename().string()).stem);
  if (const std::size_t at = name.rfind(lower_case(offer.quant)); at != std::string::npos && at > 0)
    name.erase(at, offer.quant.size());
  std::set<std::string> words;
  std::string word;
  for (const char letter : name + '-') {
    if (std::isalnum(static_cast<unsigned char>(letter)) != 0) {
      word += letter;
    } else if (std::string whole = std::exchange(word, {}); !whole.empty() && whole != "gguf") {
      words.insert(std::move(whole));
    }
  }
  return words;
}

std::ptrdiff_t shared_words(const gguf_offer& one, const gguf_offer& other) {
  const std::set<std::string> words = name_words(other);
  return std::ranges::count_if(name_words(one),
                               [&](const std::string& word) { return words.contains(word); });
}

/// The towers among `paths`, the likeliest first: by how like the model's its name is, and then 16-bit files
/// before others. Fine-tunes of one model all fit each other's towers, so one that is named more like another
/// of the models in `paths` is left out.
std::vector<std::string> likely_projectors(const model_description& model,
                                           std::span<const std::string> paths) {
  const gguf_offer own = offer_of(first_file_of(model));
  const std::vector<gguf_offer> models = offers_among(paths);
  std::vector<gguf_offer> towers = offers_among(paths, gguf_role::projector);
  std::erase_if(towers, [&](const gguf_offer& tower) {
    return std::ranges::any_of(models, [&](const gguf_offer& other) {
      return shared_words(tower, other) > shared_words(tower, own);
    });
  });
  std::ranges::stable_sort(towers, {}, [&](const gguf_offer& tower) {
    return std::pair(-shared_words(tower, own), !lower_case(tower.quant).ends_with("f16"));
  });
  std::vector<std::string> firsts(towers.size());
  std::ranges::transform(towers, firsts.begin(), [](const gguf_offer& tower) { return tower.paths.front(); });
  return firsts;
}

/// Tries towers one by one, and remembers what was wrong with each.
class projector_trial {
 public:
  explicit projector_trial(const model_description& model) : model_(model) {}

  /// Returns the file that `obtain` gives for the tower called `name`, if it fits.
  std::optional<fs::path> check(const std::string& name, const std::function<fs::path()>& obtain) {
    try {
      engine_options options;
      options.mmproj_file = obtain();
      describe_vision(model_, options);
      return options.mmproj_file;
    } catch (const error& problem) {
      problems_.push_back(fmt::format("Not seeing pictures with {}: {}", name, problem.what()));
      return std::nullopt;
    }
  }

  /// Returns the first tower that fits in these folders, each searched to `depth`.
  std::optional<fs::path> search(std::span<const fs::path> folders, int depth, const log_callback& warn) {
    for (const fs::path& folder : folders)
      for (const std::string& path : likely_projectors(model_, files_under(folder, depth)))
        if (auto found = check(path, [&] { return folder / path; })) return found;
    return give_up(warn);
  }

  std::nullopt_t give_up(const log_callback& warn) const {
    for (const std::string& problem : problems_) warn(problem);
    return std::nullopt;
  }

 private:
  const model_description& model_;
  std::vector<std::string> problems_;
};

}  // namespace

std::optional<fs::path> projector_near(const model_description& model, const log_callback& warn) {
  const fs::path file = fs::absolute(first_file_of(model)).lexically_normal();
  std::vector<fs::path> folders{file.parent_path()};
  const std::string quant = lower_case(offer_of(file).quant);
  if (!quant.empty() && lower_case(folders[0].filename().string()).ends_with(quant))
    folders.push_back(folders[0].parent_path());
  return projector_trial(model).search(folders, 0, warn);
}

std::optional<fs::path> cached_projector(const model_description& model, const repository_cache& cache,
                                         const log_callback& warn) {
  return projector_trial(model).search(cache.snapshots(), deepest_projector, warn);
}

std::optional<fs::path> download_projector(const model_description& model, const repository& remote,
                                           const progress_callback& progress, const log_callback& warn,
                                           fetch what) {
  projector_trial trial(model);
  for (const std::string& path : likely_projectors(model, remote.paths())) {
    const std::vector<std::string> paths{path};
    std::optional<fs::path> header = trial.check(path, [&] { return remote.readable_headers(paths) / path; });
    if (!header) continue;
    if (what == fetch::headers) return header;
    remote.download(paths, progress);
    return remote.snapshot() / path;
  }
  return trial.give_up(warn);
}

}  // namespace strata::detail
