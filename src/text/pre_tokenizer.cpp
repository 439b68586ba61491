#include "pre_tokenizer.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <new>
#include <span>
#include <string>

#include "strata/core/fail.hpp"
#include "strata/gguf/metadata.hpp"
#include "unicode.hpp"
#include "vocabulary.hpp"

namespace strata::detail {
namespace {

// The models' original patterns use \s, meaning Unicode's White_Space. PCRE2's \s also matches U+180E, so
// these patterns use \p{WSpace} instead.
constexpr std::string_view gpt2_words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\p{WSpace}\p{L}\p{N}]+)"
    R"(|\p{WSpace}+(?!\P{WSpace})|\p{WSpace}+)";
constexpr std::string_view llama3_words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\p{WSpace}\p{L}\p{N}]+[\r\n]*)"
    R"(|\p{WSpace}*[\r\n]+|\p{WSpace}+(?!\P{WSpace})|\p{WSpace}+)";
constexpr std::string_view qwen2_words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\p{WSpace}\p{L}\p{N}]+[\r\n]*)"
    R"(|\p{WSpace}*[\r\n]+|\p{WSpace}+(?!\P{WSpace})|\p{WSpace}+)";
constexpr std::string_view qwen35_words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\p{WSpace}\p{L}\p{M}\p{N}]+[\r\n]*|\p{WSpace}*[\r\n]+|\p{WSpace}+(?!\P{WSpace})|\p{WSpace}+)";
constexpr std::string_view gpt4o_words =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\p{WSpace}\p{L}\p{N}]+[\r\n/]*|\p{WSpace}*[\r\n]+|\p{WSpace}+(?!\P{WSpace})|\p{WSpace}+)";

/// The names and their settings are llama.cpp's. It never normalises text, so a name gets NFC here only where
/// the model's own tokenizer is known to be Qwen's.
const std::vector<tokenizer_family>& known_families() {
  static const std::vector<tokenizer_family> families = {
      {.names = {"qwen35"}, .patterns = {qwen35_words}, .normalises = true},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {qwen2_words}, .normalises = true},
      {.names = {"stablelm2", "kormo", "f2llmv2", "domyn-edge", "megrez", "hunyuan", "solar-open", "grok-2"},
       .patterns = {qwen2_words}},
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "jina-v5-nano",
                 "lfm2"},
       .patterns = {llama3_words},
       .ignores_merges = true,
       .adds_bos = true},
      {.names = {"glm4", "glm5"}, .patterns = {llama3_words}, .ignores_merges = true},
      // tiktoken, which defines this vocabulary, looks up a whole word before it merges.
      {.names = {"gpt-4o"}, .patterns = {gpt4o_words}, .ignores_merges = true},
      {.names = {"dbrx", "smaug-bpe", "chatglm-bpe"}, .patterns = {llama3_words}},
      {.names = {"smollm", "refact", "starcoder", "command-r", "codeshell", "exaone", "minerva-7b",
                 "mellum2"},
       .patterns = {R"(\p{N})", gpt2_words}},
      {.names = {"gpt-2", "phi-2", "jina-es", "jina-de", "gigachat", "jina-v2-es", "jina-v2-de", "a.x-4.0",
                 "mellum", "modern-bert", "jina-v1-en", "jina-v2-code", "roberta-bpe", "exaone4", "mpt",
                 "olmo", "jais", "trillion", "granite-docling"},
       .patterns = {gpt2_words}},
      {.names = {"default"}, .patterns = {R"([\p{P}$+<=>^~|]+)", gpt2_words, R"(\p{N}+)", "[0-9]{3}"}},
  };
  return families;
}

/// Returns the GGUF's `tokenizer.ggml.pre`, corrected for models that llama.cpp's converter is known to
/// mislabel.
std::string_view family_name_of(const metadata& keys) {
  const std::string_view name = keys.text("tokenizer.ggml.pre", "default");
  const auto has_token = [&](std::string_view spelling) {
    return std::ranges::count(keys.texts("tokenizer.ggml.tokens"), spelling) > 0;
  };
  // The converter identifies a tokenizer by how it tokenizes one sample text, on which Granite's and Refact's
  // agree. Granite 3.1 and later need the "gpt-2" family. Granite 3.0 does not, but has the same vocabulary,
  // so it is recognised by its shorter context length.
  if (name == "refact" && has_token("<|start_of_role|>")) {
    constexpr std::int64_t granite_3_0_context = 4096;
    const std::string context = fmt::format("{}.context_length", keys.text("general.architecture", ""));
    if (keys.integer(context, 0) > granite_3_0_context) return "gpt-2";
  }
  // The first GGUFs of Llama 3 predate the `tokenizer.ggml.pre` key.
  if (name == "default" && has_token("<|start_header_id|>")) return "llama-bpe";
  return name;
}

const tokenizer_family& family_of(const metadata& keys) {
  const std::string_view model = keys.text("tokenizer.ggml.model", "none");
  if (model == "none" || model == "no_vocab") {
    fail("{} has no tokenizer; use a GGUF that includes its vocabulary", keys.origin());
  }
  if (bpe_units_of(keys) == bpe_units::characters) {
    static const tokenizer_family without_words{.adds_bos = true};
    return without_words;
  }
  if (model != "gpt2") {
    fail("{} has a {} tokenizer, and Strata reads only byte-level BPE and Gemma 4's; use another model",
         keys.origin(), model == "llama" ? "SentencePiece" : fmt::format("{:?}", model.substr(0, 40)));
  }
  const std::string_view name = family_name_of(keys);
  std::string names;
  for (const tokenizer_family& family : known_families()) {
    if (std::ranges::count(family.names, name) > 0) return family;
    names.append(names.empty() ? "" : ", ").append(family.names.front());
  }
  fail("{} has the unknown pre-tokenizer {:?}; use a model with a known one, such as {}", keys.origin(),
       name.substr(0, 40), names);
}

template <class T>
using pcre2_pointer = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

class pre_tokenizer::pattern {
 public:
  explicit pattern(std::string_view source) {
    int problem = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(code_units(source), source.size(), PCRE2_UTF, &problem, &offset, nullptr));
    if (!code_) fail("PCRE2 refuses a tokenizer pattern (error {}); install PCRE2 10.40 or later", problem);
    if (!context_) throw std::bad_alloc();
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
    // The patterns run in linear time, but one very long word could exceed PCRE2's default match limit.
    pcre2_set_match_limit(context_.get(), std::numeric_limits<std::uint32_t>::max());
  }

  /// Returns the first match in `text`, which must be valid UTF-8, or else an empty view at the end of
  /// `text`.
  std::string_view find(std::string_view text, pcre2_match_data* match) const {
    const int result =
        pcre2_match(code_.get(), code_units(text), text.size(), 0, PCRE2_NO_UTF_CHECK, match, context_.get());
    if (result == PCRE2_ERROR_NOMATCH) return text.substr(text.size());
    if (result < 0) fail("PCRE2 cannot cut the text into words (error {}); shorten the text", result);
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match);
    return text.substr(bounds[0], bounds[1] - bounds[0]);
  }

 private:
  pcre2_pointer<pcre2_code> code_{nullptr, pcre2_code_free};
  pcre2_pointer<pcre2_match_context> context_{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

/// Applies the patterns to one text. It owns the PCRE2 match data, which threads cannot share.
class pre_tokenizer::cutter {
 public:
  explicit cutter(const word_handler& handle) : handle_(handle) {
    if (!match_) throw std::bad_alloc();
  }

  void cut(std::string_view text, std::span<const pattern> patterns) const {
    if (text.empty()) return;
    if (patterns.empty()) return handle_(text);
    while (!text.empty()) {
      const std::string_view found = patterns.front().find(text, match_.get());
      const std::string_view gap = text.substr(0, found.data() - text.data());
      cut(gap, patterns.subspan(1));
      cut(found, patterns.subspan(1));
      text.remove_prefix(gap.size() + found.size());
    }
  }

 private:
  const word_handler& handle_;
  pcre2_pointer<pcre2_match_data> match_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
};

pre_tokenizer::pre_tokenizer(const metadata& keys) : family_(family_of(keys)) {
  for (const std::string_view source : family_.patterns) patterns_.emplace_back(source);
}

pre_tokenizer::~pre_tokenizer() = default;

void pre_tokenizer::for_each_word(std::string_view text, const word_handler& handle) const {
  const cutter words(handle);
  while (!text.empty()) {
    const std::string_view valid = text.substr(0, valid_prefix(text));
    if (valid.empty()) {
      handle(text.substr(0, 1));
      text.remove_prefix(1);
    } else {
      words.cut(family_.normalises ? std::string_view(to_nfc(valid)) : valid, patterns_);
      text.remove_prefix(valid.size());
    }
  }
}

}  // namespace strata::detail
