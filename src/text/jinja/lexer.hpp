#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace strata::detail::jinja {

enum class lexeme { text, output_start, statement_start, tag_end, name, string, integer, real, symbol, end };

struct token {
  lexeme type = lexeme::end;
  /// For a string literal, its decoded contents; for a number, its digits without underscores.
  std::string text;
  int line = 1;
};

/// Splits a template into tokens, ending with `lexeme::end`. It drops comments, normalises line endings to
/// "\n", and trims white space as Jinja does with `trim_blocks` and `lstrip_blocks`.
std::vector<token> lex(std::string_view source);

}  // namespace strata::detail::jinja
