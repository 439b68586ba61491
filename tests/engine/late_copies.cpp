// Law 1, on a device whose driver is slow to make its copies.

#include <doctest/doctest.h>

#include <cstring>
#include <deque>

#include "cpu/backend.hpp"
#include "engine/goldens.hpp"
#include "strata/engine.hpp"

namespace strata::test {
namespace {

using detail::fence;
using detail::queue;

/// A copy in the transfer queue spoils its target at once. It lands when it is waited for, or has been asked
/// after so many times.
class dawdling_backend : public backends::cpu {
 public:
  using backend::backend;

  void copy(queue in, void* to, const void* from, std::size_t bytes) {
    if (in == queue::compute) return backend::copy(in, to, from, bytes);
    std::memset(to, 0xFF, bytes);
    pending_.push_back({to, from, bytes});
  }
  fence mark(queue in) const { return {in, in == queue::transfer ? landed_ + pending_.size() : 0}; }
  bool reached(fence point) {
    if (point.serial > landed_ && ++askings_ % patience == 0) wait(point);
    return point.serial <= landed_;
  }
  void wait(fence point) {
    for (; landed_ < point.serial; ++landed_, pending_.pop_front())
      std::memcpy(pending_.front().to, pending_.front().from, pending_.front().bytes);
  }
  void hold(queue /*in*/, fence point) { wait(point); }

  static inline std::uint64_t patience = 1;

 private:
  struct transfer {
    void* to;
    const void* from;
    std::size_t bytes;
  };

  std::deque<transfer> pending_;
  std::uint64_t landed_ = 0, askings_ = 0;
};

}  // namespace

TEST_CASE("guesses that land late, or not while a step runs, do not change a bit") {
  const golden& model = golden_named("qwen4exp");
  const std::span tokens = std::span(model.tokens).first(40);
  engine_options options = test_options();
  options.device = device_kind::cpu;
  any_engine uncached = open_engine(model.model, options);
  const logit_rows expected = logits_of(uncached, tokens, logits_path::decode);
  options.expert_cache = uncached.detail_runner().plan().experts / 2;
  options.pcie_fraction = 0.5;
  for (const std::uint64_t patience : {std::uint64_t{3}, UINT64_MAX}) {
    INFO("patience ", patience);
    dawdling_backend::patience = patience;
    engine<storage::resident, routing::exact, dawdling_backend> late(model.model, options);
    engine_counters counters;
    CHECK(first_difference(expected, logits_of(late, tokens, logits_path::decode, &counters)) == -1);
    CHECK(counters.decode.prefetched > 0);
  }
}

}  // namespace strata::test
