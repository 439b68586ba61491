#include "output.hpp"

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "strata/bench/timing.hpp"
#include "strata/core/fail.hpp"
#include "terminal.hpp"

namespace strata::app {
namespace {

std::function<void(std::string_view)> diversion;

json as_json(const pick_counts& selections) {
  return {{"cache", selections.cache},
          {"prefetched", selections.prefetched},
          {"pcie", selections.pcie},
          {"cpu", selections.cpu},
          {"skipped", selections.skipped},
          {"pcie_bytes", selections.pcie_bytes},
          {"cpu_bytes", selections.cpu_bytes},
          {"fill_bytes", selections.fill_bytes},
          {"drive_bytes", selections.drive_bytes},
          {"cpu_seconds", selections.cpu_seconds},
          {"drive_seconds", selections.drive_seconds}};
}

}  // namespace

diverted_output::diverted_output(std::function<void(std::string_view)> sink) { diversion = std::move(sink); }
diverted_output::~diverted_output() { diversion = nullptr; }

std::string escape_controls(std::string_view text) {
  std::string shown;
  for (const char next : text) {
    const auto byte = static_cast<unsigned char>(next);
    // U+0080 to U+009F are controls too. UTF-8 writes each as 0xC2 and then its own number.
    const bool is_c1 = byte >= 0x80 && byte <= 0x9F && shown.ends_with('\xC2');
    if (is_c1) shown.pop_back();
    if (next == '\r') continue;
    if (is_c1 || byte == 0x7F || (byte < ' ' && next != '\n' && next != '\t')) {
      shown += fmt::format("\\u{:04x}", byte);
    } else {
      shown += next;
    }
  }
  return shown;
}

void print(std::string_view text) {
  if (diversion) return diversion(text);
  static const bool to_terminal = stdout_is_terminal();
  const std::string escaped = to_terminal ? escape_controls(text) : "";
  if (to_terminal) text = escaped;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    detail::fail("cannot write to stdout: {}; send it elsewhere", std::generic_category().message(errno));
}

void print_json(const json& result) {
  print(result.dump(-1, ' ', false, json::error_handler_t::replace) + '\n');
}

json json_of(const generation_timings& timings) {
  return {{"prompt_tokens", timings.prompt_tokens},
          {"reused_tokens", timings.reused_tokens},
          {"prompt_seconds", timings.prompt_seconds},
          {"prompt_per_second", detail::bench::ratio(timings.prompt_tokens, timings.prompt_seconds)},
          {"decoded_tokens", timings.decoded_tokens},
          {"decode_seconds", timings.decode_seconds},
          {"decode_per_second", detail::bench::ratio(timings.decoded_tokens, timings.decode_seconds)},
          {"draft_seconds", timings.draft_seconds},
          {"windows", timings.windows},
          {"drafted", timings.drafted},
          {"accepted", timings.accepted},
          {"encoded_images", timings.encoded_images},
          {"image_seconds", timings.image_seconds}};
}

json json_of(const engine_counters& counters) {
  return {{"prompt", as_json(counters.prompt)}, {"decode", as_json(counters.decode)}};
}

}  // namespace strata::app
