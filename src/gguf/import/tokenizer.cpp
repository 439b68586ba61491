#include "tokenizer.hpp"

#include <algorithm>
#include <optional>

#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/core/strings.hpp"
#include "strata/os/file.hpp"

namespace strata::detail {
namespace {

namespace fs = std::filesystem;

/// The values of `tokenizer.ggml.token_type`.
enum token_type : std::int32_t { normal = 1, control = 3, user_defined = 4, unused = 5 };

/// A GGUF identifies its pre-tokenizer only by a name (`tokenizer.ggml.pre`). This table pairs each name with
/// the string that `describe_splitting` returns for the corresponding tokenizer.json.
constexpr std::pair<std::string_view, std::string_view> pre_tokenizers[] = {
    {"gpt-2", "<words><bytes>"},
    {"smollm", "<digits><words><bytes>"},
    {"llama-bpe", R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
                  R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+<bytes>)"},
    {"qwen2", R"(<NFC>(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
              R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+<bytes>)"},
    {"qwen35", R"(<NFC>(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
               R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+<bytes>)"},
};

/// Returns the steps of one part of tokenizer.json's pipeline, such as the normalizer. The part may be
/// absent, a single step, or a "Sequence" whose steps are in the field `list`.
std::vector<json_node> steps_of(const json_node& stage, std::string_view list) {
  if (!stage.present()) return {};
  return stage["type"].text() == "Sequence" ? stage[list].elements() : std::vector{stage};
}

std::string describe_splitting(const json_node& tokenizer) {
  std::string steps;
  for (const json_node& step : steps_of(tokenizer["normalizer"], "normalizers"))
    steps += fmt::format("<{}>", step["type"].text());
  for (const json_node& step : steps_of(tokenizer["pre_tokenizer"], "pretokenizers")) {
    const std::string_view type = step["type"].text();
    if (type == "ByteLevel" && !step["add_prefix_space"].flag(false)) {
      steps += step["use_regex"].flag(true) ? "<words><bytes>" : "<bytes>";
    } else if (type == "Digits" && step["individual_digits"].flag(false)) {
      steps += "<digits>";
    } else if (type == "Split" && step["behavior"].text() == "Isolated" && !step["invert"].flag(false)) {
      steps += step["pattern"]["Regex"].text("<other>");
    } else {
      steps += "<other>";
    }
  }
  return steps;
}

std::string_view pre_tokenizer_of(const json_node& tokenizer) {
  const std::string steps = describe_splitting(tokenizer);
  if (tokenizer["model"]["type"].text("BPE") != "BPE" || !steps.ends_with("<bytes>"))
    fail("{} is not a byte-level BPE tokenizer, the only kind that Strata reads; use another model",
         tokenizer.origin());
  for (const auto& [name, known_steps] : pre_tokenizers)
    if (steps == known_steps) return name;
  fail("{} splits text in a way that Strata does not know; use a GGUF of this model", tokenizer.origin());
}

/// The text and type of every token, padded with unused tokens to the embedding table's number of rows.
struct token_table {
  std::vector<std::string> spellings;
  std::vector<std::int32_t> types;

  token_table(const json_node& tokenizer, std::int64_t size) : spellings(size), types(size, unused) {
    const json_node vocabulary = tokenizer["model"]["vocab"];
    if (!vocabulary.present()) vocabulary.reject("an object");
    for (const json_node& token : vocabulary.fields()) set(token, token.name(), normal);
    for (const json_node& token : tokenizer["added_tokens"].elements()) {
      const std::string_view spelling = token["content"].text();
      // Some publishers omit `special` on markers such as <|im_start|>. Treat them as control tokens anyway,
      // so that a user's text cannot tokenize to them.
      const bool special =
          token["special"].flag(false) || (spelling.starts_with("<|") && spelling.ends_with("|>"));
      set(token["id"], spelling, special ? control : user_defined);
    }
    for (std::size_t id = 0; id < types.size(); ++id)
      if (types[id] == unused) spellings[id] = fmt::format("[PAD{}]", id);
  }

  void set(const json_node& id, std::string_view spelling, token_type type) {
    const std::int64_t index = id.integer(0, std::ssize(types) - 1);
    spellings[index] = spelling;
    types[index] = type;
  }

  /// Returns the id of the token that a setting such as `eos_token` names, either as a string or in its
  /// "content" field.
  std::optional<std::uint32_t> id_of(const json_node& setting) const {
    if (!setting.present()) return std::nullopt;
    const auto found =
        std::ranges::find(spellings, setting.is_text() ? setting.text() : setting["content"].text());
    if (found == spellings.end()) return std::nullopt;
    return static_cast<std::uint32_t>(found - spellings.begin());
  }

  /// Appends to `ids` the token ids in `setting`, which holds one id or a list, skipping duplicates. Old
  /// configs use -1 for none.
  void append_ids(const json_node& setting, std::vector<std::uint32_t>& ids) const {
    if (!setting.present()) return;
    for (const json_node& element : setting.is_list() ? setting.elements() : std::vector{setting}) {
      const std::int64_t id = element.integer(-1, std::ssize(types) - 1);
      if (id >= 0 && ids.size() < 3 && std::ranges::find(ids, id) == ids.end())
        ids.push_back(static_cast<std::uint32_t>(id));
    }
  }
};

std::vector<std::string> merges_of(const json_node& tokenizer) {
  std::vector<std::string> merges;
  for (const json_node& merge : tokenizer["model"]["merges"].elements()) {
    if (merge.is_text()) {
      merges.emplace_back(merge.text());
      continue;
    }
    const std::vector<json_node> pair = merge.elements();
    if (pair.size() != 2) merge.reject("a list of pairs");
    merges.push_back(fmt::format("{} {}", pair[0].text(), pair[1].text()));
  }
  return merges;
}

/// Whether the tokenizer prepends a BOS token. Hugging Face's fast tokenizers follow the post-processor's
/// template and ignore `add_bos_token`, so we do too.
bool adds_bos(const json_node& tokenizer) {
  return std::ranges::any_of(steps_of(tokenizer["post_processor"], "processors"), [](const json_node& step) {
    const std::vector<json_node> pieces = step["single"].elements();
    return !pieces.empty() && pieces.front()["SpecialToken"].present();
  });
}

void describe_special_tokens(const fs::path& folder, const json_node& config, const json_node& settings,
                             const token_table& tokens, gguf_outline& outline) {
  const json_node old_settings = json_node::read_if_present(folder / "special_tokens_map.json");
  const json_node generation = json_node::read_if_present(folder / "generation_config.json");
  const auto describe = [&](const std::string& name, std::initializer_list<std::string_view> purposes) {
    std::vector<std::uint32_t> ids;
    if (const auto id = tokens.id_of(settings[name].or_else(old_settings[name]))) ids.push_back(*id);
    tokens.append_ids(generation[name + "_id"], ids);
    tokens.append_ids(config[name + "_id"], ids);
    for (std::size_t i = 0; i < std::min(ids.size(), purposes.size()); ++i)
      outline.add_count(fmt::format("tokenizer.ggml.{}_token_id", std::data(purposes)[i]), ids[i]);
  };
  describe("bos_token", {"bos"});
  describe("eos_token", {"eos", "eot", "eom"});  // A GGUF has three keys for stop tokens.
  describe("unk_token", {"unknown"});
  describe("pad_token", {"padding"});
}

/// Returns the checkpoint's chat template, or an empty string if it has none.
std::string chat_template_of(const fs::path& folder, const json_node& settings) {
  std::error_code ignored;
  if (const fs::path path = folder / "chat_template.jinja"; fs::exists(path, ignored)) {
    std::string source(without_byte_order_mark(read_whole_file(path, mib)));
    std::erase(source, '\r');
    return source;
  }
  const json_node entry = settings["chat_template"];
  if (!entry.is_list()) return std::string(entry.text(""));
  for (const json_node& named : entry.elements())
    if (named["name"].text() == "default") return std::string(named["template"].text());
  return {};
}

}  // namespace

void describe_tokenizer(const fs::path& folder, const checkpoint_config& config, gguf_outline& outline) {
  const json_node tokenizer = json_node::read_if_present(folder / "tokenizer.json");
  if (!tokenizer.present()) fail("{} is missing; download it with the weights", tokenizer.origin());
  const json_node settings = json_node::read_if_present(folder / "tokenizer_config.json");

  outline.add_text("tokenizer.ggml.model", "gpt2");
  outline.add_text("tokenizer.ggml.pre", pre_tokenizer_of(tokenizer));
  if (describe_splitting(tokenizer).starts_with("<NFC>"))
    outline.add_flag("tokenizer.ggml.normalizer.nfc", true);
  const token_table tokens(tokenizer, config.vocabulary);
  outline.add_texts("tokenizer.ggml.tokens", tokens.spellings);
  outline.add_integers("tokenizer.ggml.token_type", tokens.types);
  outline.add_texts("tokenizer.ggml.merges", merges_of(tokenizer));
  describe_special_tokens(folder, config.json, settings, tokens, outline);
  outline.add_flag("tokenizer.ggml.add_bos_token", adds_bos(tokenizer));
  if (const std::string source = chat_template_of(folder, settings); !source.empty())
    outline.add_text("tokenizer.chat_template", source);
}

}  // namespace strata::detail
