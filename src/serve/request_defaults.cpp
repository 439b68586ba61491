#include "strata/serve/request_defaults.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "strata/core/fail.hpp"
#include "strata/core/json_bounds.hpp"
#include "strata/core/parse.hpp"
#include "strata/core/wording.hpp"
#include "strata/serve/thinking.hpp"

namespace strata::detail::serve {
namespace {

constexpr std::string_view real = "X", whole = "N", flag = "true|false", strings = "JSON";
constexpr double most_tokens = 1 << 30;

struct setting : default_setting {
  double least = 0, most = 0;  ///< The allowed range. If both are equal, any value is allowed.
  /// Other servers' names for the setting, separated by '|'. If a request has several, the first counts. The
  /// setting's own name comes before them all, unless it is listed.
  std::string_view spellings;
  std::string_view initially = "null";
};

constexpr std::string_view variables = "OBJECT";

constexpr auto settings = std::to_array<setting>({
    {{"temperature", real, "0 is greedy"}, 0, 100},
    {{"top_p", real, "Sample among the likeliest tokens that add up to this"}, 0, 1},
    {{"top_k", whole, "Sample among this many of the likeliest tokens; 0: all"}, -1, most_tokens},
    {{"min_p", real, "Drop tokens less likely than this share of the best"}, 0, 1},
    {{"repetition_penalty", real, "Divides the logits of recent tokens"}, 0.01, 100, "repeat_penalty"},
    {{"presence_penalty", real, "Subtracted from the logit of each recent token"}, -100, 100},
    {{"frequency_penalty", real, "Subtracted from a logit for each recent use of its token"}, -100, 100},
    {{"penalty_last_n", whole, "The tokens that count as recent; -1: all"}, -1, most_tokens, "repeat_last_n"},
    {{"typical_p", real, "Sample among the most typical tokens that add up to this"}, 0, 1, "typ_p"},
    {{"xtc_probability", real, "How often XTC drops the likeliest tokens"}, 0, 1},
    {{"xtc_threshold", real, "XTC drops all but the last of the tokens this likely"}, 0, 1},
    {{"dry_multiplier", real, "DRY's penalty for extending a repeat; 0: none"}, 0, 100},
    {{"dry_base", real, "Multiplies DRY's penalty for each further token"}, 0, 100},
    {{"dry_allowed_length", whole, "The longest repeat that DRY allows"}, 0, most_tokens},
    {{"dry_penalty_last_n", whole, "The recent tokens that DRY searches; -1: all"}, -1, most_tokens},
    {{"dry_sequence_breakers", strings, "A list of the strings that end a repeat for DRY"}},
    {{"seed", whole, "-1: a new one for each request"}},
    {{"max_tokens", whole, "The longest reply; 0: the rest of the context"},
     -2,
     0x1p53,
     "max_completion_tokens|max_output_tokens|max_tokens|n_predict|max_new_tokens"},
    {{"reasoning_effort", effort_names, "How much the model thinks"}},
    {{"reasoning_budget_tokens", whole, "End the thinking after this many tokens; 0: no limit"},
     -1,
     most_tokens,
     "thinking_token_budget|thinking_budget|thinking_budget_tokens"},
    {{"reasoning_loop_recovery", flag, "End thinking that has fallen into a loop"}, 0, 0, "", "true"},
    {{"chat_template_kwargs", variables, "Variables for the chat template, as a JSON object"}},
    {{"effort_position", "start|end", "Where the prompt states the effort"}, 0, 0, "", R"("start")"},
    {{"anthropic_thinking", "model|on_request",
      "Whether /v1/messages thinks when a request does not ask for it"},
     0,
     0,
     "",
     R"("model")"},
    {{"fit_max_tokens", flag, "Lower a max_tokens that the context has no room for"}, 0, 0, "", "true"},
    {{"repeat_stop_tokens", whole, "End a reply after this many equal tokens in a row; 0: never"},
     0,
     most_tokens,
     "",
     "256"},
});

std::vector<std::string_view> names_of(const setting& entry) {
  if (entry.spellings.empty()) return {entry.name};
  std::vector<std::string_view> names = split(entry.spellings, '|');
  if (!is_among(entry.name, entry.spellings)) names.insert(names.begin(), entry.name);
  return names;
}

const setting* find_setting(std::string_view name) {
  for (const setting& entry : settings)
    for (const std::string_view known : names_of(entry))
      if (known == name) return &entry;
  return nullptr;
}

/// A flag gives the list as JSON text, and so do some clients.
json checked_strings(const field& given) {
  constexpr std::size_t most_strings = 64, most_bytes = 1 << 16;
  const bool is_text = given.is_text() && given.text().size() <= most_bytes;
  const json parsed = is_text ? json::parse(given.text(), nullptr, false) : json();
  const json& list = is_text ? parsed : given.value();
  if (!list.is_array() || list.size() > most_strings ||
      !std::all_of(list.begin(), list.end(), [](const json& item) { return item.is_string(); }))
    given.refuse(fmt::format(R"(a list of at most {} strings, such as ["\n", ":"])", most_strings));
  return list;
}

json checked(const setting& entry, const field& given) {
  if (!given) return json::parse(entry.initially);
  if (entry.values == effort_names) return effort_in(given).empty() ? json() : json(effort_in(given));
  if (entry.values == strings) return checked_strings(given);
  if (entry.values == real) return given.real(entry.least, entry.most).value_or(0);
  if (entry.values == whole && entry.least == entry.most) return given.integer().value_or(0);
  if (entry.values == whole)
    return given.integer(static_cast<std::int64_t>(entry.least), static_cast<std::int64_t>(entry.most))
        .value_or(0);
  if (entry.values == variables) {  // A flag gives the object as JSON text.
    const bool is_text = given.is_text() && json_bounds{.depth = 32, .values = 1000}.admit(given.text());
    json object = is_text ? json::parse(given.text(), nullptr, false) : given.value();
    if (!object.is_object()) given.refuse("an object");
    return object;
  }
  if (entry.values != flag) return split(entry.values, '|')[given.choice(entry.values).value_or(0)];
  // We read the config files of Niko1221/Strata, another engine (see docs/switching.md). They give this
  // setting as "stop" or "recover", and both mean on.
  if (entry.name == "reasoning_loop_recovery" && (given.is("stop") || given.is("recover"))) return true;
  return given.flag().value_or(false);
}

void assign(json& values, const std::string& name, const field& given) {
  const setting* entry = find_setting(name);
  if (entry == nullptr) fail<usage_error>("there is no setting called {:.80}; see docs/api.md", name);
  values[entry->name] = checked(*entry, given);
}

}  // namespace

std::span<const default_setting> default_settings() {
  static const std::vector<default_setting> offered(settings.begin(), settings.end());
  return offered;
}

request_defaults::request_defaults() {
  auto values = std::make_shared<json>();
  for (const setting& entry : settings) (*values)[entry.name] = checked(entry, {});
  values_ = std::move(values);
}

bool request_defaults::knows(std::string_view name) {
  return name == "sampling" || find_setting(name) != nullptr;
}

std::string_view request_defaults::key_of(std::string_view name) {
  std::string folded = lower_case(name);
  std::ranges::replace(folded, '-', '_');
  const setting* entry = find_setting(folded);
  return entry ? entry->name : "";
}

field request_defaults::given_in(const field& body, std::string_view name) {
  field given;
  for (const std::string_view spelling : names_of(*find_setting(name)))
    given = given.otherwise(body[spelling]);
  return given;
}

void request_defaults::set(std::string_view name, std::string_view text) {
  json one;
  one[name] = text;
  const setting* entry = find_setting(name);
  if (entry != nullptr && entry->values == whole && (text.ends_with('k') || text.ends_with('K')))
    one[name] = parse_count(text, 0, 1 << 30);
  update(one);
}

void request_defaults::update(const json& changes) {
  auto values = std::make_shared<json>(*values_);
  for (const auto& [name, given] : field(changes).members()) {
    if (name != "sampling") {
      assign(*values, name, given);
    } else {
      for (const auto& [inner_name, inner] : given.members()) assign(*values, inner_name, inner);
    }
  }
  thinking_in(field(*values));  // Refuses a bad control among the template's variables.
  values_ = std::move(values);
}

request_defaults request_defaults::overridden_by(const field& body) const {
  auto values = std::make_shared<json>(*values_);
  for (const setting& entry : settings) {
    const field given = given_in(body, entry.name);
    if (given) (*values)[entry.name] = checked(entry, given);
  }
  // A request's template variables add to the defaults.
  for (const auto& [name, value] : (*this)["chat_template_kwargs"].members())
    (*values)["chat_template_kwargs"].emplace(name, json(value.value()));
  request_defaults result = *this;
  result.values_ = std::move(values);
  return result;
}

}  // namespace strata::detail::serve
