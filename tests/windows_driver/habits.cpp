// The engine on an emulated GPU whose driver has the habits of Windows' driver (WDDM): limits on pinned RAM
// and VRAM, delayed launches and a watchdog. Linking this file turns them all on for every engine test; the
// cases here test one at a time.

#include <doctest/doctest.h>

#include <algorithm>

#include "emulator/driver.hpp"
#include "engine/decode_fixture.hpp"
#include "gpu/backend.hpp"
#include "strata/core/sizes.hpp"
#include "strata/engine.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

using namespace detail::gpu::emulator;
using detail::gib;
using detail::kib;
using detail::mib;

/// The tiny models' experts take about a megabyte, so under this limit only some of them are pinned.
const driver_habits all_habits = driver = {.is_wddm = true,
                                           .pin_budget = 2 * gib,
                                           .untold_pin_limit = 400 * kib,
                                           .vram_budget = 2 * gib,
                                           .holds_launches = true,
                                           .has_watchdog = true};

/// Pretends that every other expert is on disk. One read in `reads_per_stall` stalls until the GPU is idle.
struct stalling_drive : storage::resident {
  using resident::resident;

  static bool ready(expert_id id) { return id.index % 2 == 0; }
  expert_lease take(expert_id id, read_purpose why) {
    if (why == read_purpose::decode && !ready(id) && ++reads % reads_per_stall == 0) await_idle_card();
    return resident::take(id, why);
  }

  static inline int reads, reads_per_stall;
};

/// The expected logits are those of the same GPU with every expert in VRAM, under a driver with no habits.
struct windows_gpu : decode_fixture {
  windows_gpu() : decode_fixture(5) {
    driver = {};
    static const logit_rows in_vram = [&] {
      any_engine engine = open_engine(model.model, options);
      return logits_of(engine, tokens, logits_path::decode);
    }();
    expected = in_vram;
    driver.is_wddm = true;
    options.expert_cache = 24;
  }
  ~windows_gpu() { driver = all_habits; }
};

}  // namespace

TEST_CASE_FIXTURE(windows_gpu, "habit: VRAM and RAM together keep within the commit charge") {
  options.max_context = 1 << 16;
  options.batch = 8;
  const auto plan_with = [&](std::optional<std::uint64_t> commit_left) {
    const detail::opened_card card{
        {}, {.total_bytes = 8 * gib, .free_bytes = 8 * gib, .commit_left = commit_left}};
    return detail::plan_engine(detail::describe_model(model.model, options), options, {&card, 1}, 16 * gib,
                               detail::backend_sizes::of<backends::gpu>(), nullptr);
  };
  constexpr std::uint64_t commit = 900 * mib;
  const detail::engine_plan free = plan_with(std::nullopt), bound = plan_with(commit);
  CHECK(free.device_bytes() > commit / 2);
  CHECK(bound.device_bytes() <= commit / 2);
  CHECK(bound.device_bytes() + bound.store.available_ram == commit);
}

TEST_CASE_FIXTURE(windows_gpu, "habit: a driver that stops pinning, and then allocating, changes no bit") {
  driver.untold_pin_limit = 200 * kib;
  any_engine engine = open_engine(model.model, options);
  CHECK(is_exact(engine));
  REQUIRE(engine.warnings().size() == 1);
  CHECK(engine.warnings().front().starts_with("the driver would pin only 1"));
}

TEST_CASE_FIXTURE(windows_gpu, "habit: the plan keeps within a budget of pinned RAM, with no warning") {
  const std::uint64_t buffers = [&] {
    const any_engine roomy = open_engine(model.model, options);
    return roomy.detail_runner().plan().pinned_bytes;
  }();
  const std::uint64_t of_backend = [] { return detail::gpu::backend({.threads = 1}), pinned_bytes(); }();
  // A quarter of the budget is left to the driver.
  driver.pin_budget = of_backend + (buffers + 200 * kib) * 4 / 3;
  any_engine engine = open_engine(model.model, options);
  CHECK(is_exact(engine));
  CHECK(engine.warnings().empty());
  CHECK(pinned_bytes() - of_backend - buffers > 100 * kib);
  CHECK(pinned_bytes() - of_backend - buffers <= 200 * kib);
}

TEST_CASE_FIXTURE(windows_gpu, "habit: a step starts although the driver holds launches back") {
  driver.holds_launches = true;
  options.look_ahead = false;
  options.pcie_fraction = 0;
  options.expert_cache = 0;  // With nothing to prefetch, the host has no other reason to call the driver.
  any_engine engine = open_engine(model.model, options);
  CHECK(is_exact(engine));
}

TEST_CASE_FIXTURE(windows_gpu,
                  "habit: the plan keeps within the VRAM's budget, whatever the driver reports as free") {
  // The KV cache for eight long contexts grows to fill whatever VRAM the plan allows.
  constexpr std::uint64_t budget = 560 * mib;
  options.max_context = 1 << 16;
  options.kv_resident = options.max_context;
  options.batch = 8;
  REQUIRE((open_engine(model.model, options), vram_bytes()) > budget);
  driver.vram_budget = budget;
  CHECK_NOTHROW(open_engine(model.model, options));
  options.vram_limit = 3 * gib;
  CHECK_NOTHROW(open_engine(model.model, options));
}

TEST_CASE_FIXTURE(windows_gpu, "habit: a drive that stalls sets off no watchdog, and changes no bit") {
  driver.has_watchdog = true;
  options.pcie_fraction = 0.5;
  stalling_drive::reads = 0;
  stalling_drive::reads_per_stall = 11;
  any_engine engine = strata::engine<stalling_drive, routing::exact, backends::gpu>(model.model, options);
  CHECK(is_exact(engine));
  CHECK(stalling_drive::reads >= 2 * stalling_drive::reads_per_stall);
}

}  // namespace strata::test
