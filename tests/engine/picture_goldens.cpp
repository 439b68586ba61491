// Vision towers and pictures in the language model, against transformers.

#include <doctest/doctest.h>

#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>

#include "engine/jobs.hpp"
#include "engine/minimal_backend.hpp"
#include "engine/pictures.hpp"
#include "gguf/edited_gguf.hpp"
#include "strata/core/error.hpp"

namespace strata::test {
namespace {

constexpr token_id pad = 501;

/// The elements of a NumPy .npy file.
template <class T>
std::vector<T> elements_of(const std::filesystem::path& path) {
  const std::string bytes = read_file(path);
  const std::size_t start = bytes.find('\n', 10) + 1;
  std::vector<T> elements((bytes.size() - start) / sizeof(T));
  std::memcpy(elements.data(), &bytes[start], bytes.size() - start);
  return elements;
}

vision_golden read_golden(const nlohmann::json& entry) {
  const auto path = [](const nlohmann::json& name) { return data_path("vision/" + name.get<std::string>()); };
  vision_golden result{{entry.at("name"),
                        path(entry.at("model")),
                        {},
                        read_logits(path(entry.at("logits")), entry.at("vocabulary")),
                        entry.at("threshold").at("median_kl"),
                        entry.at("threshold").at("mean_kl")},
                       path(entry.at("mmproj"))};
  std::vector<std::string> names = entry.at("images");
  names.push_back(result.name + "-exif.jpg");
  for (const std::string& name : names) {
    const nlohmann::json& listed = entry.at("pictures").at(name);
    const int rows = listed.at("grid").at(0), columns = listed.at("grid").at(1);
    result.pictures.push_back({std::make_shared<image>(columns * image::token_side, rows * image::token_side,
                                                       elements_of<std::uint8_t>(path(listed.at("pixels")))),
                               elements_of<float>(path(listed.at("tower")))});
  }
  for (const token_id token :
       nlohmann::json::parse('[' + read_file(path(entry.at("tokens"))) + ']').get<token_list>()) {
    if (token == pad)
      result.images.push_back(
          {static_cast<int>(result.tokens.size()), result.pictures.at(result.images.size()).picture});
    result.tokens.insert(result.tokens.end(), token == pad ? result.images.back().picture->tokens() : 1,
                         token);
  }
  return result;
}

/// Returns the greatest |row - expected| / |expected| among a picture's embeddings.
double tower_error(any_engine& engine, const golden_picture& expected) {
  ask(engine, {.prompt = token_list(expected.picture->tokens(), pad),
               .max_new_tokens = 1,
               .images = {{0, expected.picture}}});
  const detail::encoded_picture actual = engine.detail_runner().pictures().find(*expected.picture, {});
  REQUIRE(actual != nullptr);
  REQUIRE(actual->size() == expected.embeddings.size());
  const std::size_t width = actual->size() / expected.picture->tokens();
  double worst = 0;
  for (std::size_t row = 0; row < actual->size(); row += width) {
    double error = 0, norm = 0;
    for (std::size_t i = row; i < row + width; ++i) {
      error += std::pow((*actual)[i] - expected.embeddings[i], 2);
      norm += std::pow(expected.embeddings[i], 2);
    }
    REQUIRE(std::isfinite(error));
    worst = std::max(worst, std::sqrt(error / norm));
  }
  return worst;
}

/// The weights are rounded to BF16, and on a GPU the activations are too. The goldens' own limit is 0.06.
constexpr double tower_limit = 0.03;

edited_gguf tower_file() { return edited_gguf("../vision/mmproj-qwen4exp.gguf"); }

/// Turns the one-headed tower into a wider one with several heads and the same results. The residual holds
/// one copy of the old one for each head, and every matrix is block-diagonal.
class widened_tower {
 public:
  static constexpr int heads = 4;
  edited_gguf file = tower_file();

  widened_tower() {
    for (const char* key : {"embedding_length", "feed_forward_length", "attention.head_count"})
      std::get<std::int64_t>(file.keys.at(std::string("clip.vision.") + key)) *= heads;
    for (auto& [name, tensor] : file.tensors) {
      const auto has = [&whole = name](std::string_view part) {
        return whole.find(part) != std::string::npos;
      };
      if (name == "mm.2.bias") continue;
      const bool is_vector = tensor.shape[1] == 1, is_patch = has("patch_embd.weight");
      const int row_groups = has("position") || has("mm.2") ? 0 : has("qkv") ? 3 : 1;
      const int column_groups = is_vector || is_patch ? 0 : has("mm.0") ? 4 : 1;
      const int row_axis = is_vector ? 0 : is_patch ? 3 : 1;
      // Each head's queries, keys and values have scales of their own, which cancel only within that head.
      widen(tensor, row_axis, row_groups, column_groups, [&](int group, int head) {
        if (has("qkv")) return std::pow(std::array{2.0, 0.5, -2.0}[group], head);
        if (has("attn_out.weight")) return std::pow(-0.5, head);
        return has("mm.2") ? 1.0 / heads : 1.0;
      });
    }
  }

 private:
  /// The rows and the columns each consist of equal groups, and each group is repeated once for each head.
  /// With zero groups, that side is not repeated.
  static void widen(edited_gguf::tensor& tensor, int row_axis, int row_groups, int column_groups,
                    const std::function<double(int row_group, int head)>& scale) {
    const auto count =
        static_cast<int>(tensor.shape[0] * tensor.shape[1] * tensor.shape[2] * tensor.shape[3]);
    const auto rows = static_cast<int>(tensor.shape[row_axis]);
    const int columns = count / rows;
    std::vector<float> old(count);
    detail::decode_row(tensor.format, reinterpret_cast<const std::byte*>(tensor.bytes.data()), count,
                       old.data());
    const auto place = [](int index, int size, int groups, int head) {
      if (groups == 0) return index;
      const int each = size / groups;
      return (index / each * heads + head) * each + index % each;
    };
    const int row_copies = row_groups > 0 ? heads : 1, column_copies = column_groups > 0 ? heads : 1;
    std::vector<float> wide(count * row_copies * column_copies);
    for (int head = 0; head < heads; ++head) {
      for (int row = 0; row < rows; ++row) {
        const auto factor = static_cast<float>(scale(row * row_groups / rows, head));
        float* to = &wide[place(row, rows, row_groups, head) * columns * column_copies];
        for (int column = 0; column < columns; ++column)
          to[place(column, columns, column_groups, head)] = factor * old[row * columns + column];
      }
    }
    tensor.shape[row_axis] *= row_copies;
    tensor.shape[0] *= column_copies;
    tensor.format = detail::weight_format::f32;
    tensor.bytes.assign(reinterpret_cast<const char*>(wide.data()), sizeof(float) * wide.size());
  }
};

}  // namespace

const std::vector<vision_golden>& vision_goldens() {
  static const std::vector<vision_golden> goldens = [] {
    const auto index = nlohmann::json::parse(read_file(data_path("vision/cases.json")));
    std::vector<vision_golden> all;
    for (const nlohmann::json& entry : index.at("cases")) all.push_back(read_golden(entry));
    return all;
  }();
  return goldens;
}

engine_options vision_golden::options() const {
  engine_options result = test_options();
  result.mmproj_file = tower;
  return result;
}

logit_rows vision_golden::logits_on(any_engine& engine, logits_path path) const {
  logit_rows rows;
  engine.logits(tokens, images, path,
                [&](std::span<const float> row) { rows.emplace_back(row.begin(), row.end()); });
  return rows;
}

TEST_CASE("pictures: the tower gives transformers' embeddings") {
  REQUIRE(vision_goldens().size() == 2);
  for (const vision_golden& model : vision_goldens()) {
    CAPTURE(model.name);
    any_engine engine = open_engine(model.model, model.options());
    for (const golden_picture& each : model.pictures) CHECK(tower_error(engine, each) <= tower_limit);
  }
}

TEST_CASE("smoke: pictures: one goes through the tower") {
  const vision_golden& model = vision_goldens().back();
  any_engine engine = open_engine(model.model, model.options());
  CHECK(tower_error(engine, model.pictures.back()) <= tower_limit);
}

TEST_CASE("pictures: a tower with several heads gives transformers' embeddings") {
  const vision_golden& model = vision_goldens().front();
  const scratch_folder folder;
  engine_options options = model.options();
  options.mmproj_file = widened_tower().file.save(folder / "mmproj.gguf");
  any_engine engine = open_engine(model.model, options);
  CHECK(tower_error(engine, model.pictures[1]) <= tower_limit);
}

TEST_CASE("pictures: prefill and decode give transformers' logits") {
  for (const vision_golden& model : vision_goldens()) {
    any_engine engine = open_engine(model.model, model.options());
    for (const logits_path path : {logits_path::prompt, logits_path::decode}) {
      INFO(model.name, path == logits_path::prompt ? " by prefill" : " by decode");
      const logit_rows actual = model.logits_on(engine, path);
      REQUIRE(actual.size() == model.logits.size());
      const divergence kl = divergence_of(model.logits, actual);
      CHECK(kl.median <= model.median_limit);
      CHECK(kl.mean <= model.mean_limit);
    }
  }
}

TEST_CASE("pictures: a tower changes no bit of text, even of pad tokens") {
  const vision_golden& model = vision_goldens().front();
  any_engine seeing = open_engine(model.model, model.options());
  any_engine blind = open_engine(model.model, test_options());
  for (const logits_path path : {logits_path::prompt, logits_path::decode})
    CHECK(first_difference(logits_of(blind, model.tokens, path), logits_of(seeing, model.tokens, path)) ==
          -1);
}

TEST_CASE("pictures: a tower of another kind or another model is refused by name") {
  const vision_golden& model = vision_goldens().front();
  const scratch_folder folder;
  edited_gguf file = tower_file();
  std::filesystem::path text_model = model.model;
  const char* cause = "";
  SUBCASE("projector") { file.keys["clip.projector_type"] = std::string(cause = "gemma3"); }
  SUBCASE("deepstack key") {
    file.keys["clip.vision.is_deepstack_layers"] = std::vector<std::int64_t>{0, 1};
    cause = "deepstack";
  }
  SUBCASE("deepstack tensor") {
    file.tensors["v.deepstack.0.norm.weight"] = {};
    cause = "deepstack";
  }
  SUBCASE("width") {
    file.keys["clip.vision.projection_dim"] = std::int64_t{2048};
    cause = "2048 wide, but the model's are 256";
  }
  SUBCASE("patch") { file.keys[cause = "clip.vision.patch_size"] = std::int64_t{14}; }
  SUBCASE("missing tensor") { file.tensors.erase(cause = "v.blk.1.ffn_up.bias"); }
  SUBCASE("shape") { file.tensors[cause = "mm.0.weight"] = {}; }
  SUBCASE("architecture") {
    text_model = golden_named("llama").model;
    cause = "no vision tower for this llama model";
  }
  engine_options options = model.options();
  options.mmproj_file = file.save(folder / "mmproj.gguf");
  CHECK_THROWS_WITH_AS(open_engine(text_model, options), doctest::Contains(cause), error);
}

TEST_CASE("pictures: a request whose pictures do not fit its prompt or the engine is refused") {
  const vision_golden& model = vision_goldens().front();
  generation_request request{.prompt = model.tokens, .max_new_tokens = 1, .images = model.images};
  engine_options options = model.options();
  const char* cause = "pad tokens of its own";
  SUBCASE("shifted") { request.images[0].position += 1; }
  SUBCASE("out of order") { std::swap(request.images[0], request.images[1]); }
  SUBCASE("before the start") { request.images[0].position = -1; }
  SUBCASE("past the end") { request.images[1].position = std::numeric_limits<int>::max(); }
  SUBCASE("null") {
    request.images[1].picture = nullptr;
    cause = "is null";
  }
  SUBCASE("too large") {
    options.image_tokens = 20;
    cause = "image_tokens";
  }
  SUBCASE("no tower") {
    options.mmproj_file.clear();
    cause = "mmproj_file";
  }
  any_engine engine = open_engine(model.model, options);
  CHECK_THROWS_WITH_AS(engine.generate(request), doctest::Contains(cause), usage_error);
}

TEST_CASE("pictures: an image must be whole tokens, and its hash covers its shape") {
  const std::vector<std::uint8_t> pixels(3 * 64 * 32);
  CHECK_THROWS_AS(image(128, 16, pixels), usage_error);
  CHECK_THROWS_AS(image(64, 64, pixels), usage_error);
  CHECK(image(64, 32, pixels).hash() == image(64, 32, pixels).hash());
  CHECK(image(64, 32, pixels).hash() != image(32, 64, pixels).hash());
}

TEST_CASE("pictures: a back end without the tower's operations refuses a tower") {
  static_assert(!api::vision_backend<minimal_backend> && api::vision_backend<backends::cpu>);
  const vision_golden& model = vision_goldens().front();
  const auto describe = [&] {
    return detail::plan_memory(detail::describe_model(model.model, model.options()), model.options(), {},
                               detail::backend_sizes::of<minimal_backend>());
  };
  CHECK_THROWS_WITH_AS(describe(), doctest::Contains("cannot run a vision tower"), usage_error);
}

}  // namespace strata::test
