// Fuzzes the reply parser. The input is one byte of options followed by a reply.

#include "../reply/replies.hpp"
#include "target.hpp"

namespace strata::test {

void fuzz(std::string_view input) {
  if (input.empty()) return;
  const unsigned options = static_cast<unsigned char>(input.front());
  input.remove_prefix(1);
  const detail::reply_rules rules{
      .syntax = static_cast<detail::call_syntax>(((options & 3) | (options >> 4 & 4)) % 7),
      .thinking = static_cast<detail::thinking_state>((options >> 2 & 3) % 3),
      .tools =
          {{"f",
            {R"({"properties": {"s": {"type": "string"}, "n": {"type": "number"}}, "required": ["s"]})"}}},
      .parallel_calls = (options & 16) == 0,
      .stop_strings = {"STOP", "é\n\n"},
      .max_repeats = 0};
  const bool whole = (options & 32) == 0;
  const auto pieces = read_reply(rules, byte_tokens(input), whole);
  require(is_well_formed(pieces, rules.syntax));
  require(pieces == read_reply(rules, long_tokens(input), whole));
}

}  // namespace strata::test
