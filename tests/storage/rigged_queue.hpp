#pragma once

#include <algorithm>
#include <functional>

#include "strata/os/range_reader.hpp"

namespace strata::test {

/// A fake read queue that performs each read when it is submitted, lets a test alter the outcome, and reports
/// completions in reverse order.
class rigged_queue final : public detail::read_queue {
 public:
  using meddler = std::function<void(const detail::read_request&, detail::read_outcome&)>;

  explicit rigged_queue(meddler meddle) : meddle_(std::move(meddle)) {}

  static detail::queue_opener opener(const meddler& meddle) {
    return [meddle](int /*depth*/) { return std::make_unique<rigged_queue>(meddle); };
  }

  void submit(std::span<const detail::read_request> requests) override {
    for (const detail::read_request& request : requests) {
      detail::read_outcome outcome = request.source->read(request.offset, request.out);
      meddle_(request, outcome);
      // Poison the bytes that were not reported as read, so that using them fails the test.
      std::ranges::fill(request.out.subspan(outcome.bytes), std::byte{0xEE});
      done_.push_back({request.tag, outcome});
    }
  }

  void collect(std::vector<detail::finished_read>& finished, bool /*wait*/) override {
    finished.push_back(done_.back());
    done_.pop_back();
  }

 private:
  meddler meddle_;
  std::vector<detail::finished_read> done_;
};

inline detail::read_outcome failure(std::errc code) { return {0, std::make_error_code(code)}; }

}  // namespace strata::test
