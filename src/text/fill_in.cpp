#include "strata/text/fill_in.hpp"

#include <algorithm>

#include "strata/core/fail.hpp"
#include "strata/core/parse.hpp"
#include "strata/gguf/metadata.hpp"
#include "text_encoder.hpp"

namespace strata::detail {

fill_in_format::fill_in_format(const metadata& keys, const vocabulary& tokens) {
  const auto find = [&](std::string_view purposes, std::initializer_list<std::string_view> spellings) {
    for (const std::string_view purpose : split(purposes, ' ')) {
      const std::int64_t id = keys.integer(fmt::format("tokenizer.ggml.{}_token_id", purpose), no_token);
      if (tokens.contains(id)) return std::optional(static_cast<token_id>(id));
    }
    for (const special_token& special : tokens.specials())
      if (std::ranges::count(spellings, special.spelling) > 0) return std::optional(special.id);
    return std::optional<token_id>();
  };
  prefix_ = find("fim_pre prefix",
                 {"<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", "<|code_prefix|>"});
  suffix_ = find("fim_suf suffix",
                 {"<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "<|code_suffix|>"});
  middle_ = find("fim_mid middle",
                 {"<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", "<|code_middle|>"});
  repository_ = find("fim_rep", {"<|repo_name|>", "<|fim_repo|>", "<fim-repo>", "<reponame>"});
  file_ = find("fim_sep", {"<|file_sep|>"});
  for (const auto& token : {repository_, file_, find("fim_pad", {"<|fim_pad|>", "<fim_pad>", "<fim-pad>"})})
    if (token) ends_.push_back(*token);
}

const fill_in_format& fill_in_format::of(const tokenizer& source) { return source.encoder_->fill_in(); }

std::vector<token_id> fill_in_format::prompt(const fill_in_request& request, const tokenizer& source) const {
  if (!prefix_ || !suffix_ || !middle_)
    fail<usage_error>("this model has no fill-in-the-middle tokens; use a code model, or send no suffix");
  std::vector<token_id> tokens;
  const auto add = [&](std::optional<token_id> marker, std::string_view text) {
    if (marker) tokens.push_back(*marker);
    std::ranges::copy(source.encode(text, special_tokens::as_text), std::back_inserter(tokens));
  };
  add(source.bos(), "");
  if (request.other_files) {
    // The layout is from the Qwen2.5-Coder report, arXiv:2409.12186. Requests name neither the repository nor
    // the current file, so those have the names that llama.cpp gives them.
    if (repository_) add(repository_, "myproject\n");
    for (const fill_in_file& other : *request.other_files) {
      std::string name(other.name);
      std::ranges::replace(name, '\n', ' ');
      add(file_, file_ ? name + '\n' : "\n\n--- snippet ---\n\n");
      add({}, other.text);
    }
    if (file_) add(file_, "filename\n");
  }
  add(prefix_, request.prefix);
  add(suffix_, request.suffix);
  add(middle_, "");
  return tokens;
}

}  // namespace strata::detail
