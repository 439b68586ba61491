#include "metrics/request_log.hpp"

#include <fmt/core.h>

#include <utility>

namespace strata::detail::serve {
namespace {

constexpr std::size_t most_records = 200;
constexpr std::size_t most_unprinted = 10'000;

/// Describes the prefix cache hit for the log. The token at which the prompt diverged from the cached one is
/// shown only if less than half of the prompt was reused.
std::string reuse_of(const reuse_report& reuse) {
  std::string text = fmt::format("{} reused", reuse.reused);
  if (reuse.reused > 0) text += fmt::format(" from {}", name_of(reuse.source));
  if (reuse.shared > 0 && reuse.shared < reuse.prompt_tokens && reuse.reused < reuse.prompt_tokens / 2)
    text += fmt::format(", diverged at token {}", reuse.shared);
  return text;
}

std::string line_of(const request_record& record) {
  const generation_timings& timings = record.timings;
  std::string line = fmt::format("#{} {} {}: prompt {} ({})", record.id, record.label.route,
                                 name_of(record.end), record.reuse.prompt_tokens, reuse_of(record.reuse));
  if (record.queue_seconds >= 0.1) line += fmt::format(", queued {:.1f} s", record.queue_seconds);
  if (record.new_tokens > 0) line += fmt::format(", first token at {:.2f} s", record.first_token_seconds);
  line += fmt::format(", {} new", record.new_tokens);
  if (timings.decoded_tokens > 0 && timings.decode_seconds > 0)
    line += fmt::format(" at {:.1f} a second", timings.decoded_tokens / timings.decode_seconds);
  for (const std::string& more : {record.label.remark, record.problem})
    if (!more.empty()) line += "; " + more;
  return line;
}

/// Replaces the quoted part of an error message with "...". A message about bad input quotes that input,
/// which may be private conversation text.
std::string without_quotations(std::string_view message) {
  const std::size_t first = std::min(message.find('"'), message.find(" '"));
  if (first == std::string_view::npos) return std::string(message);
  const std::size_t opening = message.find_first_of("\"'", first), last = message.find_last_of("\"'");
  return fmt::format("{}\"...\"{}", message.substr(0, opening),
                     last > opening ? message.substr(last + 1) : "");
}

}  // namespace

std::string_view name_of(outcome end) {
  constexpr std::array names{"stop", "length", "cancelled", "failed"};
  return names.at(static_cast<std::size_t>(end));
}

std::string_view name_of(reuse_source source) {
  constexpr std::array names{"none", "device", "ram", "disk"};
  return names.at(static_cast<std::size_t>(source));
}

void histogram::add(double seconds) {
  for (std::size_t i = 0; i < bounds.size(); ++i) at_most[i] += seconds <= bounds[i] ? 1 : 0;
  ++count;
  sum += seconds;
}

request_log::request_log(log_callback output)
    : output_(std::move(output)), printer_([this] { print_lines(); }) {}

request_log::~request_log() {
  const std::lock_guard lock(mutex_);
  closing_ = true;
  more_to_print_.notify_one();
}

void request_log::add(request_record record) {
  print(line_of(record) + (names_models ? "; by " + record.model : ""));
  const generation_timings& timings = record.timings;
  const std::lock_guard lock(mutex_);
  ++totals_.requests;
  ++totals_.ends.at(static_cast<std::size_t>(record.end));
  totals_.prompt_tokens += record.reuse.prompt_tokens;
  totals_.reused_tokens += record.reuse.reused;
  totals_.new_tokens += record.new_tokens;
  totals_.drafted += timings.drafted;
  totals_.accepted += timings.accepted;
  totals_.queue.add(record.queue_seconds);
  totals_.whole.add(record.total_seconds);
  if (record.new_tokens > 0) totals_.first_token.add(record.first_token_seconds);
  if (timings.decoded_tokens > 0) totals_.per_token.add(timings.decode_seconds / timings.decoded_tokens);
  std::deque<request_record>& records = recent_[record.label.key];
  if (records.size() == most_records) records.pop_back();
  records.push_front(std::move(record));
}

void request_log::add_refusal(const http_request& request, const http_error& problem) {
  const std::string what =
      request.path.empty() ? "A connection" : fmt::format("{:.10} {:.100}", request.method, request.path);
  print(fmt::format("{} refused with {}: {:.500}", what, problem.status(),
                    problem.status() == 400 ? without_quotations(problem.what()) : problem.what()));
  const std::lock_guard lock(mutex_);
  ++totals_.refused;
}

void request_log::print(std::string line) {
  // The line may contain a client's text, whose control characters could forge log lines or drive the
  // terminal.
  for (char& letter : line)
    if (static_cast<unsigned char>(letter) < ' ') letter = ' ';
  const std::lock_guard lock(mutex_);
  if (unprinted_.size() < most_unprinted) unprinted_.push_back(std::move(line));
  more_to_print_.notify_one();
}

request_totals request_log::totals() const {
  const std::lock_guard lock(mutex_);
  return totals_;
}

std::deque<request_record> request_log::recent(const std::string& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = recent_.find(key);
  return found == recent_.end() ? std::deque<request_record>() : found->second;
}

void request_log::reset(const std::string& key) {
  const std::lock_guard lock(mutex_);
  totals_ = {};
  recent_.erase(key);
}

void request_log::print_lines() {
  std::unique_lock lock(mutex_);
  while (true) {
    more_to_print_.wait(lock, [this] { return !unprinted_.empty() || closing_; });
    if (unprinted_.empty()) return;
    const std::vector<std::string> lines = std::exchange(unprinted_, {});
    lock.unlock();
    try {
      for (const std::string& line : lines) output_(line);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a full disk must not stop replies.
    }
    lock.lock();
  }
}

}  // namespace strata::detail::serve
