#include "reply_grammar.hpp"

#include <algorithm>
#include <utility>

#include "../grammar/gbnf.hpp"
#include "../grammar/json_text.hpp"
#include "../grammar/pattern.hpp"
#include "../grammar/schema_rules.hpp"
#include "../grammar/value_rules.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "tags.hpp"

namespace strata::detail {
namespace {

constexpr std::string_view no_match =
    "no text matches the grammar or regex; look for an empty class, or endless recursion";

bool needs_grammar(const reply_rules& rules) {
  if (rules.answer || rules.pattern || rules.calls == call_policy::required || !rules.only_tool.empty())
    return true;
  if (rules.tools.empty()) return false;
  return rules.calls == call_policy::none || !rules.parallel_calls || rules.forbids_other_tools ||
         std::any_of(rules.tools.begin(), rules.tools.end(),
                     [](const callable_tool& tool) { return tool.parameters.strict; });
}

class reply_grammar_builder {
 public:
  reply_grammar_builder(grammar& target, const reply_rules& rules) : g_(target), rules_(rules) {}

  rule reply() {
    if (rules_.syntax == call_syntax::harmony) return harmony_reply();
    const rule rest = answer();
    if (rules_.thinking == thinking_state::closed) return rest;
    // The line breaks after the thinking are not part of the answer, so a pattern does not cover them.
    const rule breaks = rules_.pattern ? g_.repeat(g_.literal("\n"), 0, 4) : grammar::empty;
    const rule thinking =
        g_.sequence({text_without(markup_.think_end), g_.literal(markup_.think_end), breaks});
    if (rules_.thinking == thinking_state::open) return g_.sequence({thinking, rest});
    return g_.sequence({g_.optional(g_.sequence({gap_, g_.literal(markup_.think), thinking})), rest});
  }

  /// Call it once the grammar is finished.
  void refuse_impossible_inputs() const {
    for (const auto& [tool, call] : custom_calls_)
      if (!g_[call].is_possible) fail<usage_error>("tool {}: {}", json_quoted(tool->name), no_match);
  }

 private:
  /// Messages of thinking and of remarks, and then either one call or the answer.
  rule harmony_reply() {
    const rule text = text_without(tags::end), next = g_.literal(markup_.think_end);
    const bool must_call = rules_.calls == call_policy::required;
    const rule call = rules_.calls == call_policy::none ? grammar::nothing : any_call();
    rule body = text;
    if (rules_.answer) body = g_.sequence({gap_, answer_rule(g_, *rules_.answer), gap_});
    if (rules_.pattern) body = matches_of(*rules_.pattern);
    if (must_call) body = grammar::nothing;
    if (rules_.thinking == thinking_state::closed) return g_.choice({body, g_.sequence({next, call})});

    const rule answer = g_.sequence({channel("final"), content_type(), g_.literal(tags::message), body});
    const rule thinking = g_.sequence({g_.literal(markup_.think), text, next});
    const rule remark = g_.sequence({channel("commentary"), g_.literal(tags::message), text, next});
    const bool is_open = rules_.thinking == thinking_state::open;
    // A reply that must call thinks only once, since a second thinking would be closed by forcing the answer.
    const rule before = must_call ? g_.repeat(thinking, 0, is_open ? 0 : 1)
                                  : g_.repeat(body == text ? g_.choice({thinking, remark}) : thinking);
    return g_.sequence(
        {is_open ? g_.sequence({text, next}) : grammar::empty, before, g_.choice({call, answer})});
  }

  rule channel(std::string_view name) { return g_.sequence({g_.literal(tags::channel), g_.literal(name)}); }

  rule content_type() {
    const rule space = g_.literal(" "), constrain = g_.literal(tags::constrain);
    const rule name = g_.choice({g_.literal("json"), g_.literal("code")});
    return g_.optional(g_.sequence({g_.choice({space, constrain, g_.sequence({space, constrain})}), name}));
  }

  /// The recipient may come before the channel or after it. gpt-oss makes some calls on the thinking's
  /// channel.
  rule harmony_call(const callable_tool& tool) {
    const rule to = g_.literal(fmt::format("{}{}{}", tags::recipient, tags::functions, tool.name));
    const rule on = g_.choice({channel("commentary"), channel("analysis")});
    return g_.sequence({g_.choice({g_.sequence({to, on}), g_.sequence({on, to})}), content_type(),
                        g_.literal(tags::message), arguments_rule(g_, tool, rules_.syntax)});
  }

  rule answer() {
    const rule calls = rules_.calls == call_policy::none ? grammar::nothing : all_calls();
    if (rules_.calls == call_policy::required) return g_.sequence({gap_, calls, gap_});
    if (rules_.answer) return g_.sequence({gap_, g_.choice({calls, answer_rule(g_, *rules_.answer)}), gap_});
    if (rules_.pattern) return g_.choice({g_.sequence({gap_, calls, gap_}), matches_of(*rules_.pattern)});
    const rule text = text_without(markup_.call);
    if (rules_.syntax != call_syntax::bare_json) {
      return g_.sequence({text, g_.optional(g_.sequence({calls, gap_}))});
    }
    // In `bare_json` a leading `{` starts a tool call, so plain text must start with something else.
    const rule prose = g_.sequence({g_.bytes(~bytes_in(white_space) & ~bytes_in("{")), text});
    return g_.sequence({g_.repeat(g_.bytes(bytes_in(white_space))),
                        g_.choice({grammar::empty, prose, g_.sequence({calls, gap_})})});
  }

  rule matches_of(const answer_pattern& pattern) {
    const bool is_regex = pattern.in == answer_pattern::notation::regex;
    if (pattern.text.size() > mib)
      fail<usage_error>("the {} is longer than 1 MiB; shorten it", is_regex ? "regex" : "grammar");
    character_rules characters(g_, character_rules::style::raw, 0);
    return is_regex ? compile_regex(characters, pattern.text) : compile_gbnf(characters, pattern.text);
  }

  rule text_without(std::string_view tag) { return g_.repeat(g_.bytes(byte_set().set(), g_.delimiter(tag))); }

  rule all_calls() {
    const rule call = any_call();
    const rule opener = g_.literal(markup_.call);
    const rule space = json_.space();
    switch (rules_.syntax) {
      case call_syntax::bare_json:
        return g_.sequence({g_.optional(opener), call});
      case call_syntax::json_list:
        return g_.sequence({opener, space, json_.enclosed('[', several(call, json_.comma()), ']')});
      case call_syntax::tagged_json:
        return several(g_.sequence({opener, space, call, space, g_.literal(tags::call_end)}), gap_);
      case call_syntax::key_value:
      case call_syntax::gemma:
        return several(g_.sequence({opener, call, g_.literal(markup_.call_end)}), gap_);
      default:
        const rule line = g_.literal("\n");
        return several(g_.sequence({opener, line, call, line, g_.literal(tags::call_end)}), gap_);
    }
  }

  rule several(rule call, rule separator) {
    return rules_.parallel_calls ? g_.sequence({call, g_.repeat(g_.sequence({separator, call}))}) : call;
  }

  rule any_call() {
    std::vector<rule> calls;
    // Strict tools go first, since all share one limit of work, and the others can do without their patterns.
    for (const bool strict : {true, false}) {
      for (const callable_tool& tool : rules_.tools) {
        if (tool.parameters.strict != strict || (!rules_.only_tool.empty() && tool.name != rules_.only_tool))
          continue;
        calls.push_back(call_of(tool));
        if (tool.input) custom_calls_.emplace_back(&tool, calls.back());
      }
    }
    if (calls.empty() && !rules_.only_tool.empty()) {
      fail<usage_error>("tool_choice names {}, which is not among the tools; add it, or choose another",
                        json_quoted(rules_.only_tool));
    }
    if (calls.empty() && rules_.calls == call_policy::required) {
      fail<usage_error>("tool_choice requires a call, but there are no tools; give at least one");
    }
    return g_.choice(std::move(calls));
  }

  rule call_of(const callable_tool& tool) {
    if (rules_.syntax == call_syntax::harmony) return harmony_call(tool);
    const rule arguments = arguments_rule(g_, tool, rules_.syntax);
    if (rules_.syntax == call_syntax::tagged_parameters) {
      return g_.sequence({g_.literal(tags::function), g_.literal(tool.name + ">\n"), arguments,
                          g_.literal(tags::function_end)});
    }
    if (rules_.syntax == call_syntax::key_value)
      return g_.sequence({g_.literal(tool.name), g_.optional(g_.literal("\n")), arguments});
    if (rules_.syntax == call_syntax::gemma)
      return g_.sequence({g_.literal(tags::call_name), g_.literal(tool.name), arguments});
    const rule key =
        g_.literal(rules_.syntax == call_syntax::bare_json ? R"("parameters")" : R"("arguments")");
    const rule name = json_.member(g_.literal(R"("name")"), g_.literal(json_quoted(tool.name)));
    return json_.enclosed('{', g_.sequence({name, json_.comma(), json_.member(key, arguments)}), '}');
  }

  grammar& g_;
  const reply_rules& rules_;
  const reply_markup& markup_ = markup_of(rules_.syntax);
  json_punctuation json_{g_};
  std::vector<std::pair<const callable_tool*, rule>> custom_calls_;
  /// Up to four spaces or newlines between the parts of a reply.
  rule gap_ = g_.repeat(g_.bytes(bytes_in(" \n")), 0, 4);
};

}  // namespace

std::optional<grammar> reply_grammar(const reply_rules& rules) {
  if (!needs_grammar(rules)) return std::nullopt;
  grammar made;
  reply_grammar_builder builder(made, rules);
  const bool is_possible = made.finish(builder.reply());
  builder.refuse_impossible_inputs();
  if (!is_possible) {
    if (rules.pattern) fail<usage_error>("{}", no_match);
    const std::string subject = made.impossible_subject();
    fail<usage_error>(
        "the schema of {} allows no value; look for bounds that cross, or endless required nesting",
        subject.empty() ? "each tool that may be called" : subject);
  }
  return made;
}

}  // namespace strata::detail
