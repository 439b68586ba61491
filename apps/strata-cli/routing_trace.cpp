#include "routing_trace.hpp"

#include <algorithm>

#include "common/text_file.hpp"
#include "common/values.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/core/strings.hpp"
#include "strata/experts/heat.hpp"

namespace strata::app {
namespace {

using detail::fail;

constexpr std::string_view first_line = "strata-routing 1";
constexpr std::uint64_t largest_trace = 256 * detail::mib;
constexpr std::size_t longest_line = 8192;
constexpr int most_layers = 1024, most_experts = 4096;

std::string_view take_line(std::string_view& text) { return detail::trimmed(detail::take_until(text, '\n')); }

void add_window(std::string_view line, routing_trace& trace) {
  if (line.size() > longest_line) fail("it is longer than {} bytes; record the trace again", longest_line);
  std::vector<std::string_view> words = split(line, ' ');
  std::erase(words, "");
  if (words.size() < 2) fail("it has no picks; write LAYER PICK,PICK");
  layer_trace& layer = trace.layers[static_cast<int>(parse_integer(words[0], 0, most_layers - 1))];
  layer_trace::window rows{.first = static_cast<int>(layer.picks.size())};
  for (const std::string_view row : std::span(words).subspan(1)) {
    const std::vector<std::string_view> picks = split(row, ',');
    if (rows.size > 0 && rows.per_row != std::ssize(picks))
      fail("its rows differ in length; record the trace again");
    rows.per_row = static_cast<int>(picks.size());
    rows.size += rows.per_row;
    for (const std::string_view pick : picks) {
      const bool skipped = pick.starts_with('~');
      const auto expert = static_cast<int>(parse_integer(pick.substr(skipped ? 1 : 0), 0, most_experts - 1));
      layer.picks.push_back(skipped ? ~expert : expert);
      trace.experts = std::max(trace.experts, expert + 1);
    }
  }
  layer.windows.push_back(rows);
}

}  // namespace

trace_writer::trace_writer(const std::filesystem::path& path)
    : out_(detail::replaceable(path, first_line, "a routing trace"), detail::staged_file::mode::fresh),
      pending_(std::string(first_line) + '\n') {}

void trace_writer::add(int layer, std::span<const std::int32_t> picks, int per_row) {
  const std::scoped_lock lock(mutex_);
  pending_ += std::to_string(layer);
  for (std::size_t i = 0; i < picks.size(); ++i) {
    pending_ += i % per_row == 0 ? ' ' : ',';
    if (picks[i] < 0) pending_ += '~';
    pending_ += std::to_string(detail::expert_of(picks[i]));
  }
  pending_ += '\n';
  if (pending_.size() >= 64 * detail::kib) flush();
}

void trace_writer::flush() {
  out_.append(std::as_bytes(std::span(pending_)));
  pending_.clear();
}

void trace_writer::finish() {
  flush();
  out_.commit();
}

routing_trace read_trace(const std::filesystem::path& path) {
  const std::string whole = read_text_file(path, largest_trace);
  std::string_view text = whole;
  if (take_line(text) != first_line)
    fail("{} does not begin with \"{}\"; record a trace with --dump-routing", path.string(), first_line);
  routing_trace trace;
  for (int number = 2; !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    try {
      if (!line.empty() && !line.starts_with('#')) add_window(line, trace);
    } catch (const error& problem) {
      fail("{}, line {}: {}", path.string(), number, problem.what());
    }
  }
  if (trace.layers.empty())
    fail(
        "{} holds no decode window; record some tokens of a model with routed experts, and give logits "
        "--path decode",
        path.string());
  return trace;
}

}  // namespace strata::app
