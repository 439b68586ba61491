#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace strata::detail::jinja {

enum class lexeme { text, output_start, statement_start, tag_end, name, string, integer, real, symbol, end };

struct token {
  lexeme type = lexeme::end;
  std::string text;  ///< For a string, what it holds; for a number, its digits without underscores.
  int line = 1;
};

/// The tokens of a template, ending with `lexeme::end`. Comments are gone, line ends are "\n", and white
/// space is already trimmed, as with Jinja's `trim_blocks` and `lstrip_blocks`.
std::vector<token> lex(std::string_view source);

}  // namespace strata::detail::jinja
