#include "strata/moe/trace.hpp"

#include <algorithm>

#include "strata/core/fail.hpp"
#include "strata/core/parse.hpp"
#include "strata/core/sizes.hpp"
#include "strata/core/strings.hpp"
#include "strata/moe/expert_usage.hpp"
#include "strata/text/text_file.hpp"

namespace strata {
namespace {

using detail::fail;

constexpr std::string_view first_line = "strata-routing 1";
constexpr std::uint64_t largest_trace = 256 * detail::mib;
constexpr std::size_t longest_line = 8192;
constexpr int most_layers = 1024, most_experts = 4096;

std::string_view take_line(std::string_view& text) { return detail::trimmed(detail::take_until(text, '\n')); }

void add_step(std::string_view line, routing_trace& trace) {
  if (line.size() > longest_line) fail("it is longer than {} bytes; record the trace again", longest_line);
  std::vector<std::string_view> words = detail::split(line, ' ');
  std::erase(words, "");
  if (words.size() < 2) fail("it names no experts; write LAYER EXPERT,EXPERT");
  layer_trace& layer = trace.layers[static_cast<int>(detail::parse_integer(words[0], 0, most_layers - 1))];
  layer_trace::step step{.first = static_cast<int>(layer.experts.size())};
  for (const std::string_view token : std::span(words).subspan(1)) {
    const std::vector<std::string_view> experts = detail::split(token, ',');
    if (step.size > 0 && step.top_k != std::ssize(experts))
      fail("its tokens differ in their number of experts; record the trace again");
    step.top_k = static_cast<int>(experts.size());
    step.size += step.top_k;
    for (const std::string_view selection : experts) {
      const bool skipped = selection.starts_with('~');
      const auto expert =
          static_cast<int>(detail::parse_integer(selection.substr(skipped ? 1 : 0), 0, most_experts - 1));
      layer.experts.push_back(skipped ? ~expert : expert);
      trace.experts = std::max(trace.experts, expert + 1);
    }
  }
  layer.steps.push_back(step);
}

}  // namespace

trace_writer::trace_writer(const std::filesystem::path& path)
    : out_(detail::replaceable(path, first_line, "a routing trace"), detail::staged_file::mode::fresh),
      pending_(std::string(first_line) + '\n') {}

void trace_writer::add(int layer, std::span<const std::int32_t> experts, int top_k) {
  const std::scoped_lock lock(mutex_);
  pending_ += std::to_string(layer);
  for (std::size_t i = 0; i < experts.size(); ++i) {
    pending_ += i % top_k == 0 ? ' ' : ',';
    if (experts[i] < 0) pending_ += '~';
    pending_ += std::to_string(detail::expert_of(experts[i]));
  }
  pending_ += '\n';
  if (pending_.size() >= 64 * detail::kib) flush();
}

void trace_writer::flush() {
  out_.append(std::as_bytes(std::span(pending_)));
  pending_.clear();
}

void trace_writer::finish() {
  const std::scoped_lock lock(mutex_);
  flush();
  out_.commit();
}

routing_trace read_trace(const std::filesystem::path& path) {
  const std::string whole = detail::read_text_file(path, largest_trace);
  std::string_view text = whole;
  if (take_line(text) != first_line)
    fail("{} does not begin with \"{}\"; record a routing trace and give that", path.string(), first_line);
  routing_trace trace;
  for (int number = 2; !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    try {
      if (!line.empty() && !line.starts_with('#')) add_step(line, trace);
    } catch (const error& problem) {
      fail("{}, line {}: {}", path.string(), number, problem.what());
    }
  }
  if (trace.layers.empty())
    fail(
        "{} holds no decode step; record some tokens of a model with routed experts, through decode and not "
        "prefill",
        path.string());
  return trace;
}

}  // namespace strata
