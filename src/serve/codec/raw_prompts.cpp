#include "codec/raw_prompts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace strata::detail::serve {
namespace {

bool has_item(const field& given, bool (json::*is_wanted)() const noexcept) {
  return given.is_list() && std::any_of(given.value().begin(), given.value().end(), std::mem_fn(is_wanted));
}

std::vector<token_id> mixed_prompt_in(const field& given, const job_builder& builder) {
  const tokenizer& vocabulary = builder.card().vocabulary;
  const std::vector<field> items = given.items();
  std::string all_text;
  for (const field& item : items)
    if (item.is_text()) all_text += item.text();
  builder.refuse_huge(all_text);
  std::vector<token_id> tokens;
  for (const field& item : items) {
    if (item.is_text()) {
      // Only a string at the very start gets a BOS token.
      std::ranges::copy(
          &item == &items.front() ? builder.raw_prompt(item.text()) : vocabulary.encode(item.text()),
          std::back_inserter(tokens));
    } else if (const auto id = item.integer(0, std::ssize(vocabulary) - 1)) {
      tokens.push_back(static_cast<token_id>(*id));
    } else {
      item.refuse("a string or a token id");
    }
  }
  return tokens;
}

std::vector<token_id> prompt_in(const field& given, const job_builder& builder) {
  if (given.is_object()) given.refuse("some text or tokens, and send pictures to /v1/chat/completions");
  std::vector<token_id> tokens = given.is_text() ? builder.raw_prompt(given.text())
                                 : has_item(given, &json::is_string)
                                     ? mixed_prompt_in(given, builder)
                                     : given.tokens(builder.card().vocabulary.size());
  if (tokens.empty()) given.refuse("some text or tokens");
  return tokens;
}

}  // namespace

std::vector<std::vector<token_id>> prompts_in(const field& given, int most, const job_builder& builder) {
  if (!given.is_list() || given.value().empty() || has_item(given, &json::is_number))
    return {prompt_in(given, builder)};
  if (std::cmp_greater(given.value().size(), most)) given.refuse(fmt::format("at most {} prompts", most));
  std::vector<std::vector<token_id>> prompts;
  for (const field& item : given.items()) prompts.push_back(prompt_in(item, builder));
  return prompts;
}

}  // namespace strata::detail::serve
