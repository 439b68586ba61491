#include "pattern.hpp"

#include <algorithm>
#include <charconv>
#include <exception>

#include "../unicode.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail {
namespace {

constexpr std::string_view inner_anchor = "an anchor that is not at either end";
constexpr int max_depth = 32;
constexpr std::uint64_t max_count = 100'000;

struct unsupported : std::exception {
  explicit unsupported(std::string_view why) : cause(why) {}

  std::string_view cause;
};

/// An atom of a regular expression (a character class or a group) with its quantifier.
struct term {
  rule unit = grammar::empty;
  count_range unit_length{1, 1};
  count_range times{1, 1};

  count_range length() const {
    return {saturating_product(unit_length.min, times.min), saturating_product(unit_length.max, times.max)};
  }
};

count_range length_of(const std::vector<term>& terms) {
  count_range total{0, 0};
  for (const term& each : terms) {
    total = {saturating_sum(total.min, each.length().min), saturating_sum(total.max, each.length().max)};
  }
  return total;
}

/// Tightens a quantifier so that the total length of `terms` lies within `wanted`. That is possible only if
/// exactly one term varies in length, and it repeats a single character. Returns whether the bounds now hold.
bool fit_length(std::vector<term>& terms, count_range wanted) {
  const count_range natural = length_of(terms);
  if (natural.min >= wanted.min && natural.max <= wanted.max) return true;
  const auto varies = [](const term& each) { return each.length().min != each.length().max; };
  if (std::count_if(terms.begin(), terms.end(), varies) != 1) return false;
  term& elastic = *std::find_if(terms.begin(), terms.end(), varies);
  if (elastic.unit_length.min != 1 || elastic.unit_length.max != 1 || natural.min > wanted.max) return false;
  const std::uint64_t fixed = natural.min - elastic.times.min;
  elastic.times.min = std::max(natural.min, wanted.min) - fixed;
  if (wanted.max != grammar::unbounded) elastic.times.max = std::min(elastic.times.max, wanted.max - fixed);
  return true;
}

/// Returns the character class of `\d`, `\w` or `\s`, or an empty set for any other letter.
character_set named_class(std::int32_t letter) {
  if (letter == 'd') return {{'0', '9'}};
  if (letter == 'w') return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  if (letter != 's') return {};
  return {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
          {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
}

class pattern_parser {
 public:
  pattern_parser(character_rules& characters, std::string_view pattern, regex_options options = {})
      : characters_(characters), g_(characters.target()), rest_(pattern), options_(options) {}

  /// The text that has not been parsed yet.
  std::string_view rest() const { return rest_; }

  /// If `searches`, this is a schema's pattern: any text may surround a match, except at an anchor, and it
  /// may have assertions.
  pattern_rule whole(count_range length, bool searches) {
    searches_ = searches;
    const term anything{.unit = characters_.any(), .times = {}};
    std::vector<rule> branches;
    bool keeps_length = true;
    skip_flags("(?", ")");
    do {
      const bool anchored = skip_start_anchor();
      std::vector<term> terms = read_terms(0);
      if (!anchored && searches) terms.insert(terms.begin(), anything);
      if (!skip_end_anchor() && searches) terms.push_back(anything);
      keeps_length = fit_length(terms, length) && keeps_length;
      branches.push_back(joined(terms));
    } while (skip("|"));
    if (!rest_.empty()) throw unsupported(skip(")") ? "a ) without its (" : inner_anchor);
    return {g_.choice(std::move(branches)), keeps_length, has_assertions_};
  }

 private:
  bool skip(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  bool skip_start_anchor() { return skip("^") || skip("\\A"); }

  std::size_t end_anchor_size() const {
    if (rest_.starts_with("\\z") || rest_.starts_with("\\Z")) return 2;
    return rest_.starts_with('$') ? 1 : 0;
  }

  bool skip_end_anchor() {
    const std::size_t size = end_anchor_size();
    rest_.remove_prefix(size);
    return size > 0;
  }

  /// Whether `opener` comes next, and then one or more of `letters` and `closer`. Returns their total size,
  /// or else 0.
  std::size_t size_of(std::string_view opener, std::string_view letters, std::string_view closer) const {
    if (!rest_.starts_with(opener)) return 0;
    const std::size_t end = std::min(rest_.find_first_not_of(letters, opener.size()), rest_.size());
    return end > opener.size() && rest_.substr(end).starts_with(closer) ? end + closer.size() : 0;
  }

  bool skip_group_name() {
    const std::size_t size = size_of("?P<", word_letters, ">") + size_of("?<", word_letters, ">");
    rest_.remove_prefix(size);
    return size > 0;
  }

  /// In Python, a brace that starts no count is a character.
  bool has_count() const {
    return options_.is_javascript ? rest_.starts_with('{') : size_of("{", "0123456789,", "}") > 0;
  }

  /// Applies the flags between `opener` and `closer`, if those come next.
  bool skip_flags(std::string_view opener, std::string_view closer) {
    const std::string_view flags = rest_.substr(0, size_of(opener, "is", closer));
    options_.ignores_case = options_.ignores_case || flags.find('i') != std::string_view::npos;
    options_.dot_is_any = options_.dot_is_any || flags.find('s') != std::string_view::npos;
    rest_.remove_prefix(flags.size());
    return !flags.empty();
  }

  std::int32_t take() {
    if (rest_.empty()) throw unsupported("an unfinished class or escape");
    const character next = first_character(rest_);
    rest_.remove_prefix(next.size);
    return next.code;
  }

  /// Reads a number of exactly `digits` digits, or of any length if `digits` is 0.
  std::uint64_t take_number(int base, std::size_t digits = 0) {
    const std::string_view text = digits == 0 ? rest_ : rest_.substr(0, digits);
    std::uint64_t number = 0;
    const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), number, base);
    const auto used = static_cast<std::size_t>(end - text.data());
    if (problem != std::errc() || used < digits) throw unsupported("a malformed number");
    if (base == 16 && number > 0x10FFFF) throw unsupported("a malformed number");
    if (base == 10 && number > max_count) throw unsupported("a count above 100,000");
    rest_.remove_prefix(used);
    return number;
  }

  rule joined(const std::vector<term>& terms) {
    std::vector<rule> parts;
    parts.reserve(terms.size());
    for (const term& each : terms) parts.push_back(g_.repeat(each.unit, each.times.min, each.times.max));
    return g_.sequence(std::move(parts));
  }

  /// Whether the end anchor that comes next is left to the caller, and does not become an assertion.
  bool has_final_anchor(int depth) const {
    if (end_anchor_size() == 0) return false;
    const std::string_view after = rest_.substr(end_anchor_size());
    return !searches_ || (depth == 0 && (after.empty() || after.starts_with('|')));
  }

  /// Reads a look-ahead or an anchor, if one comes next.
  std::optional<rule> read_assertion(int depth) {
    const auto not_before = [&](rule part) {
      return g_.rest_is_not(g_.sequence({part, g_.repeat(characters_.any())}));
    };
    if (skip_start_anchor()) return g_.text_start();
    if (skip_end_anchor()) return not_before(characters_.any());
    if (skip("(?!")) return not_before(read_branches(depth + 1).unit);
    if (skip("(?=")) return not_before(not_before(read_branches(depth + 1).unit));
    return std::nullopt;
  }

  std::vector<term> read_terms(int depth) {
    std::vector<term> terms;
    while (!rest_.empty() && rest_.front() != '|' && rest_.front() != ')' && !has_final_anchor(depth)) {
      if (const auto assertion = searches_ ? read_assertion(depth) : std::nullopt) {
        terms.push_back({*assertion, {0, 0}});
        has_assertions_ = true;
        continue;
      }
      terms.push_back(skip("(") ? read_group(depth + 1) : term{characters_.one_of(read_characters())});
      if (const auto times = read_times()) {
        terms.back().times = *times;
        // A lazy quantifier changes which match is found, but not whether there is one.
        if (skip("?") && options_.is_terminal) throw unsupported("a lazy quantifier");
      }
    }
    return terms;
  }

  term read_group(int depth) {
    const regex_options outer = options_;
    if (!skip("?:") && !skip_flags("?", ":") && !skip_group_name() && skip("?"))
      throw unsupported("look-around or an unsupported flag");
    const term group = read_branches(depth);
    options_ = outer;
    return group;
  }

  /// Reads a group's alternatives and its closing parenthesis.
  term read_branches(int depth) {
    if (depth > max_depth) throw unsupported("groups nested more than 32 deep");
    std::vector<rule> branches;
    count_range length{grammar::unbounded, 0};
    do {
      const std::vector<term> terms = read_terms(depth);
      const count_range own = length_of(terms);
      length = {std::min(length.min, own.min), std::max(length.max, own.max)};
      branches.push_back(joined(terms));
    } while (skip("|"));
    if (!skip(")")) throw unsupported(skip_end_anchor() ? inner_anchor : "a ( without its )");
    return {g_.choice(std::move(branches)), length};
  }

  std::optional<count_range> read_times() {
    if (skip("*")) return count_range{};
    if (skip("+")) return count_range{.min = 1};
    if (skip("?")) return count_range{.max = 1};
    if (!has_count() || !skip("{")) return std::nullopt;
    count_range times;
    times.min = times.max = !options_.is_javascript && rest_.starts_with(',') ? 0 : take_number(10);
    if (skip(",")) times.max = rest_.starts_with('}') ? grammar::unbounded : take_number(10);
    if (!skip("}") || times.min > times.max) throw unsupported("a malformed count");
    return times;
  }

  character_set read_characters() {
    if (skip("^")) throw unsupported(inner_anchor);
    if (skip("*") || skip("+") || skip("?") || (has_count() && skip("{")))
      throw unsupported("a quantifier with nothing to repeat");
    if (skip(".")) return complement_of(not_matched_by_dot());
    if (!skip("[")) return cased(read_single());
    const bool negated = skip("^");
    character_set set;
    while ((set.empty() && !options_.is_javascript) || !skip("]")) {
      if (size_of("[:", word_letters, ":]") + size_of("[:^", word_letters, ":]") > 0)
        throw unsupported("a POSIX class");
      character_set item = read_single();
      if (is_one(item) && !rest_.starts_with("-]") && skip("-")) {
        const character_set last = read_single();
        if (!is_one(last) || last.front().first < item.front().first) throw unsupported("a malformed range");
        item.front().second = last.front().first;
      }
      set.insert(set.end(), item.begin(), item.end());
    }
    return negated ? complement_of(cased(std::move(set))) : cased(std::move(set));
  }

  character_set not_matched_by_dot() const {
    if (options_.dot_is_any) return {};
    if (options_.is_javascript) return {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
    return {{'\n', '\n'}};
  }

  character_set cased(character_set set) const {
    return options_.ignores_case ? in_either_case(std::move(set)) : set;
  }

  static bool is_one(const character_set& set) {
    return set.size() == 1 && set.front().first == set.front().second;
  }

  /// Reads one literal character or backslash escape.
  character_set read_single() {
    std::int32_t code = take();
    if (code != '\\') return {{code, code}};
    code = take();
    if (character_set named = named_class(code); !named.empty()) return named;
    if (code == 'D' || code == 'W' || code == 'S') return complement_of(named_class(code - 'A' + 'a'));
    if (code == 'p' || code == 'P') return code == 'p' ? read_category() : complement_of(read_category());
    code = escaped(code);
    return {{code, code}};
  }

  /// Reads the `{Lu}` of `\p{Lu}`.
  character_set read_category() {
    const std::size_t size = size_of("{", word_letters, "}");
    character_set set = size == 0 ? character_set{} : characters_in_category(rest_.substr(1, size - 2));
    if (set.empty()) throw unsupported("a Unicode property that is not a general category");
    if (!g_.spend_on_patterns(16 * set.size())) throw unsupported("too many Unicode properties");
    rest_.remove_prefix(size);
    return set;
  }

  std::int32_t escaped(std::int32_t letter) {
    if (!options_.is_javascript) {
      if (letter == 'U') return static_cast<std::int32_t>(take_number(16, 8));
      if (letter == '0' && rest_.substr(0, 1).find_first_of("01234567") != 0) return 0;
    }
    if (letter == 'x' || letter == 'u')
      return static_cast<std::int32_t>(take_number(16, letter == 'x' ? 2 : 4));
    if (letter > 'z') return letter;
    const std::size_t control = std::string_view("tnvfr").find(static_cast<char>(letter));
    if (control != std::string_view::npos) return '\t' + static_cast<std::int32_t>(control);
    if (letter >= 'a' || (letter >= 'A' && letter <= 'Z') || (letter >= '0' && letter <= '9')) {
      throw unsupported("an unsupported escape");
    }
    return letter;
  }

  character_rules& characters_;
  grammar& g_;
  std::string_view rest_;
  regex_options options_;
  bool searches_ = false;
  bool has_assertions_ = false;
};

}  // namespace

std::optional<pattern_rule> compile_pattern(character_rules& characters, std::string_view pattern,
                                            count_range length) {
  try {
    return pattern_parser(characters, pattern).whole(length, true);
  } catch (const unsupported&) {
    return std::nullopt;
  }
}

rule compile_regex(character_rules& characters, std::string_view regex, regex_options options) {
  pattern_parser parser(characters, regex, options);
  try {
    return parser.whole({}, false).characters;
  } catch (const unsupported& problem) {
    fail<usage_error>("the regex has {} at character {}; see docs/text.md for its syntax", problem.cause,
                      count_characters(regex.substr(0, regex.size() - parser.rest().size())));
  }
}

std::string pattern_of_format(std::string_view format) {
  const std::string leap_year = R"((\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00))";
  const std::string day =
      R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
  const std::string date = R"((([1-9]\d{3}|0[1-9]\d\d)-)" + day + "|" + leap_year + "-02-29)";
  const std::string minute = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = minute + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + minute + ")";
  const std::string label = R"([a-zA-Z\d]([a-zA-Z\d-]{0,40}[a-zA-Z\d])?)";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string group = R"([\da-fA-F]{1,4})";
  const std::string few_groups = "(" + group + "(:" + group + "){0,2})?";
  const std::string clock = R"(T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S))";
  const std::string host = label + "(\\." + label + "){0,4}";
  const std::string email = R"([\w%+-]{1,20}(\.[\w%+-]{1,20}){0,2}@)" + label + "(\\." + label + "){1,3}";
  const std::string ipv4 = octet + "(\\." + octet + "){3}";
  const std::string ipv6 =
      group + "(:" + group + "){7}|" + few_groups + "::(" + group + "(:" + group + "){0,3})?";
  const std::string path = R"(([\w.~!$&'()*+,;=:@/?-]|%[\da-fA-F]{2})*)";
  const std::string uri = R"([a-z][a-z\d+.-]*:(//()" + host + R"((:\d{1,5})?)?([/?])" + path + R"()?|\w)" +
                          path + ")(#" + path + ")?";
  const auto uuid = [](const std::string& version, const std::string& variant) {
    return R"([\da-fA-F]{8}-[\da-fA-F]{4}-)" + version + R"([\da-fA-F]{3}-)" + variant +
           R"([\da-fA-F]{3}-[\da-fA-F]{12})";
  };
  // Pydantic uses the same format name for base64 text and base64 bytes, and text must decode as UTF-8. So
  // this pattern allows only encodings of ASCII, in which the top bit of each byte is clear.
  const auto ascii_in_base64 = [](const std::string& digit_62, const std::string& digit_63) {
    const std::string first = "[A-Za-f]";
    const std::string second = "[A-HQ-Xg-nw-z0-3]";
    const std::string third = "[ABEFIJMNQRUVYZcdghklopstwx014589]";
    return "(" + first + second + third + "[A-Za-z0-9" + digit_62 + digit_63 + "])*(" + first + "[AQgw]==|" +
           first + second + "[AEIMQUYcgkosw048]=)?";
  };
  const std::map<std::string_view, std::string> patterns = {
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"duration", R"(P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)()" + clock + ")?|" + clock + R"(|\d+W))"},
      {"email", email},
      {"idn-email", email},
      {"hostname", host},
      {"idn-hostname", host},
      {"ipv4", ipv4},
      {"ipv6", ipv6},
      {"ipvanyaddress", ipv4 + "|" + ipv6},
      {"uri", uri},
      {"iri", uri},
      {"uuid", uuid(R"([\da-fA-F])", R"([\da-fA-F])")},
      {"base64", ascii_in_base64("+", "/")},
      {"base64url", ascii_in_base64("\\-", "_")}};
  if (format.size() == 5 && format >= "uuid1" && format <= "uuid8")
    return "^" + uuid({format.back()}, "[89abAB]") + "$";
  const auto found = patterns.find(format);
  return found == patterns.end() ? "" : "^(" + found->second + ")$";
}

}  // namespace strata::detail
