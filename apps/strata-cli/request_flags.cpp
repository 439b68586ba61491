#include "request_flags.hpp"

#include <array>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>
#include <sstream>

#include "strata/chat/prompt.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/parse.hpp"
#include "strata/core/sizes.hpp"
#include "strata/core/strings.hpp"
#include "strata/core/wording.hpp"
#include "strata/os/file.hpp"
#include "strata/runtime/sampling/default_sampling.hpp"
#include "strata/text/sequence_breakers.hpp"
#include "strata/text/text_file.hpp"

namespace strata::app {
namespace {

token_id parse_token(std::string_view text, std::string_view flag) {
  try {
    return static_cast<token_id>(detail::parse_integer(text, 0, std::numeric_limits<token_id>::max()));
  } catch (const usage_error&) {
    detail::fail<usage_error>("{}: {} is not a token id; give whole numbers from 0", flag,
                              detail::quote(text));
  }
}

void choose_dry(sampling_options& options, const sampling_arguments& typed, const tokenizer& vocabulary) {
  options.dry_multiplier = typed.rare.dry_multiplier;
  if (options.dry_multiplier == 0) return;
  if (typed.rare.dry_base >= 1) options.dry_base = typed.rare.dry_base;
  options.dry_allowed_length = typed.rare.dry_allowed_length;
  if (typed.rare.dry_window != -1) options.dry_window = typed.rare.dry_window;
  std::vector<std::string> breakers = detail::default_breakers();
  try {
    if (typed.dry_breakers) nlohmann::json::parse(*typed.dry_breakers).get_to(breakers);
  } catch (const nlohmann::json::exception&) {
    detail::fail<usage_error>(R"(--dry-sequence-breakers: {} is not valid; give a list such as ["\n", ":"])",
                              detail::quote(*typed.dry_breakers));
  }
  options.dry_breakers = detail::breaker_sequences(breakers, vocabulary);
}

float parse_bias(std::string_view text) {
  try {
    return static_cast<float>(detail::parse_real(text, -100, 100));
  } catch (const usage_error& problem) {
    detail::fail<usage_error>("--logit-bias: {}", problem.what());
  }
}

const std::string& typed_prompt(const arguments& args) {
  if (!args.prompt) detail::fail<usage_error>("there is no prompt; give --prompt TEXT or --prompt-file FILE");
  return *args.prompt;
}

std::string read_pipe(std::istream& pipe, const std::filesystem::path& path) {
  std::string bytes;
  for (std::array<char, 4096> piece{}; pipe && bytes.size() <= detail::largest_text_file;) {
    pipe.read(piece.data(), piece.size());
    bytes.append(piece.data(), static_cast<std::size_t>(pipe.gcount()));
  }
  if (bytes.size() > detail::largest_text_file)
    detail::fail("{} gives more than the limit of {}; check what writes to it", path.string(),
                 detail::format_bytes(detail::largest_text_file));
  if (!pipe.eof()) detail::fail("cannot read {}; check the permissions", path.string());
  return bytes;
}

std::string prompt_text(const arguments& args) {
  if (args.prompt_file) return detail::decode_text(prompt_bytes(args), *args.prompt_file);
  return std::string(detail::without_byte_order_mark(typed_prompt(args)));
}

}  // namespace

std::string prompt_bytes(const arguments& args) {
  if (!args.prompt_file) return typed_prompt(args);
  if (std::error_code ignored; std::filesystem::is_fifo(*args.prompt_file, ignored)) {
    std::ifstream pipe(std::filesystem::path(*args.prompt_file), std::ios::binary);
    return read_pipe(pipe, *args.prompt_file);
  }
  return detail::read_whole_file(*args.prompt_file, detail::largest_text_file);
}

bool read_input_line(std::string& line) {
  // UTF-16 begins with a byte that UTF-8 never has. It comes from a file, so it can be read all at once.
  static const bool is_utf16 = std::cin.peek() >= 0xFE;
  static std::istringstream decoded(is_utf16 ? detail::decode_text(read_pipe(std::cin, "stdin"), "stdin")
                                             : "");
  if (!std::getline(is_utf16 ? decoded : std::cin, line)) return false;
  if (line.ends_with('\r')) line.pop_back();
  line = std::string(detail::without_byte_order_mark(line));
  return true;
}

std::string prompt_message(const arguments& args) {
  std::string message;
  for (const char next : prompt_text(args)) {
    if (next == '\n' && message.ends_with('\r')) message.pop_back();
    message += next;
  }
  return message;
}

std::vector<token_id> raw_prompt(const arguments& args, const tokenizer& vocabulary) {
  return detail::chat::raw_prompt(prompt_text(args), vocabulary);
}

std::vector<token_id> parse_tokens(std::string_view list) {
  std::vector<token_id> tokens;
  for (const std::string_view part : detail::split(list, ','))
    tokens.push_back(parse_token(part, "--tokens"));
  return tokens;
}

std::vector<strata::chat::picture> pictures_in(const std::vector<std::string>& paths,
                                               const detail::found_model& model) {
  const std::optional<detail::picture_input> input = model.pictures();
  std::vector<strata::chat::picture> pictures;
  for (const std::string& path : paths) {
    if (!input) detail::refuse_pictures();
    pictures.push_back({detail::read_whole_file(path, 512 * detail::mib)});
    measure_picture(pictures.back().file, input->budget, path);
  }
  return pictures;
}

std::vector<prompt_image> place_images(std::vector<token_id>& tokens, const arguments& args,
                                       const detail::found_model& model) {
  const std::vector<strata::chat::picture> files = pictures_in(args.images, model);
  const std::optional<detail::picture_input> input = model.pictures();
  if (files.empty() || !input) return {};
  std::vector<std::shared_ptr<const image>> pictures(files.size());
  for (std::size_t at = 0; at < files.size(); ++at)
    pictures[at] = std::make_shared<image>(read_picture(files[at].file, input->budget, args.images[at]));
  return place_pictures(tokens, input->pad_token, pictures);
}

sampling_options choose_sampling(const sampling_arguments& typed, const detail::sampling_advice& advised,
                                 const tokenizer& vocabulary, bool thinking_is_off) {
  sampling_options options = detail::default_sampling(advised, thinking_is_off, typed.temperature);
  options.top_k = typed.top_k == -1 ? 0 : typed.top_k.value_or(options.top_k);
  options.top_p = typed.top_p.value_or(options.top_p);
  options.min_p = typed.min_p.value_or(options.min_p);
  options.seed = typed.seed.value_or(std::random_device{}());
  options.repetition_penalty = typed.repetition_penalty.value_or(options.repetition_penalty);
  options.presence_penalty = typed.presence_penalty.value_or(options.presence_penalty);
  options.frequency_penalty = typed.frequency_penalty.value_or(options.frequency_penalty);
  options.penalty_window = typed.penalty_window == -1 ? 1 << 30 : typed.penalty_window;
  options.typical_p = typed.rare.typical_p;
  options.xtc_probability = typed.rare.xtc_probability;
  options.xtc_threshold = typed.rare.xtc_threshold;
  choose_dry(options, typed, vocabulary);
  for (const std::string& entry : typed.logit_bias) {
    const std::vector<std::string_view> parts = detail::split(entry, ':');
    if (parts.size() != 2)
      detail::fail<usage_error>("--logit-bias: {} is not valid; give TOKEN:BIAS", detail::quote(entry));
    options.logit_bias[parse_token(parts[0], "--logit-bias")] = parse_bias(parts[1]);
  }
  return options;
}

}  // namespace strata::app
