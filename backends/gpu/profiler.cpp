#include "gpu/profiler.hpp"

#include <algorithm>

namespace strata::detail::gpu {

void profiler::begin(const stream& on, std::string_view name) {
  constexpr std::size_t most_spans = 4096;
  if (spans_.size() == most_spans) count_oldest();
  spans_.push_back({name, signalled(on), nullptr});
}

void profiler::end(const stream& on) { spans_.back().stop = signalled(on); }

profile profiler::finish() {
  while (!spans_.empty()) count_oldest();
  profile result(seconds_.begin(), seconds_.end());
  std::sort(result.begin(), result.end(), [](const auto& a, const auto& b) { return a.second > b.second; });
  return result;
}

vendor::handle profiler::signalled(const stream& on) {
  if (spare_.empty()) spare_.push_back(vendor::create_event(true));
  vendor::handle event = std::move(spare_.back());
  spare_.pop_back();
  vendor::signal(on, event);
  return event;
}

void profiler::count_oldest() {
  // If the operation threw, its stop event was never recorded.
  if (const span& oldest = spans_.front(); oldest.stop) {
    vendor::wait(oldest.stop);
    seconds_[oldest.name] += vendor::seconds_between(oldest.start, oldest.stop);
    spare_.insert(spare_.end(), {oldest.start, oldest.stop});
  }
  spans_.pop_front();
}

}  // namespace strata::detail::gpu
