#pragma once

#include <atomic>
#include <set>

#include "selftest/workbench.hpp"

namespace strata::detail::selftest {

/// The buffers of a MoE layer on a workbench, and a fake host that answers its mailbox. No expert is run: the
/// device's outputs and the host's are different random values, so the combined sum shows where each term
/// came from.
template <class Backend>
struct routed_window {
  static constexpr std::uint32_t first_ticket = 7;

  /// About `cached_percent` of the experts are cached.
  routed_window(workbench<Backend>& on, pass kind, int row_count, const expert_shape& shape,
                int cached_percent, std::uint64_t seed)
      : bench(on),
        rows(on.window_of(kind, row_count)),
        selection_count(row_count * shape.top_k),
        random(seed) {
    const std::size_t row_values = static_cast<std::size_t>(row_count) * shape.width;
    const std::size_t selection_values = row_values * shape.top_k;
    // Routing never reads a cached expert's weights, so each slot is a single byte.
    const std::byte* cache = bench.template zeros<std::byte>(shape.count);
    for (int expert = 0; expert < shape.count; ++expert) {
      residency.push_back(random.below(100) < cached_percent ? cache + expert : nullptr);
    }
    input = random.floats(row_values);
    host_values = random.floats(selection_values);
    logits = bench.upload(random.floats(static_cast<std::size_t>(row_count) * shape.count, 4));
    ticket = bench.upload(std::vector{first_ticket});
    host_outputs = bench.pinned(selection_values);
    layer = {.shape = shape,
             .input = bench.upload(input),
             .logits = logits,
             .residency = bench.upload(residency),
             .selections = bench.template poisoned<std::int32_t>(selection_count),
             .weights = bench.poisoned(selection_count),
             .outputs = bench.upload(random.floats(selection_values)),
             .work_list = bench.template poisoned<std::byte>(Backend::work_list_bytes(shape)),
             .mailbox = bench.template pinned<expert_mailbox>(1),
             .ticket = ticket,
             .alarm = bench.template pinned<step_alarm>(1),
             .host_inputs = bench.pinned(row_values),
             .host_outputs = host_outputs};
    sum = {layer, bench.upload(random.floats(row_values)), bench.upload(random.floats(row_count)),
           bench.poisoned(row_values)};
  }

  /// Creates `count` packed experts in pinned memory for the host to offer, and as many empty cache slots.
  void provide_slots(int count) {
    slot_count = count;
    const std::size_t bytes = count * layer.shape.packed_bytes();
    sources = bench.template pinned<std::byte>(bytes);
    std::generate_n(sources, bytes, [&] { return static_cast<std::byte>(random.bits()); });
    slots = bench.template zeros<std::byte>(bytes);
  }

  /// The uncached experts among the selections that were posted to the mailbox.
  std::set<int> missed_experts() const {
    std::set<int> missed;
    for (int selection = 0; selection < selection_count; ++selection) {
      if (const int expert = layer.mailbox->selections[selection]; expert >= 0 && !residency[expert])
        missed.insert(expert);
    }
    return missed;
  }

  /// Plays the host's part for ticket `number`: plans a fetch for as many misses as there are slots, and
  /// supplies outputs for the rest. It sets only the flags that the device is allowed to wait for.
  void answer(std::uint32_t number) {
    expert_mailbox& mailbox = *layer.mailbox;
    const std::set<int> missed = missed_experts();
    if (missed.empty()) return;
    mailbox.fetch_count = std::min(slot_count, static_cast<int>(missed.size()));
    auto expert = missed.rbegin();
    for (int i = 0; i < mailbox.fetch_count; ++i) {
      const std::size_t offset = i * layer.shape.packed_bytes();
      mailbox.fetches[i] = {sources + offset, slots + offset, *expert++};
    }
    std::atomic_ref(mailbox.planned).store(number, std::memory_order_release);
    if (expert == missed.rend()) return;
    std::copy(host_values.begin(), host_values.end(), host_outputs);
    std::atomic_ref(mailbox.served).store(number, std::memory_order_release);
  }

  /// Queues the two operations that wait for the host.
  void fetch_and_combine() {
    bench.backend.run(rows, fetch_op{layer});
    bench.backend.run(rows, sum);
  }

  std::vector<std::int32_t> selections() { return bench.download(layer.selections, selection_count); }
  std::vector<float> weights() { return bench.download(layer.weights, selection_count); }
  std::vector<float> sums() { return bench.download(sum.out, input.size()); }
  std::vector<std::byte> slot_bytes() {
    return bench.download(slots, slot_count * layer.shape.packed_bytes());
  }

  workbench<Backend>& bench;
  window rows;
  int selection_count;
  random_source random;
  std::vector<const std::byte*> residency;
  std::vector<float> input, host_values;
  float* logits;
  float* host_outputs;
  std::uint32_t* ticket;
  routed_layer layer;
  combine_op sum;
  int slot_count = 0;
  std::byte* sources = nullptr;
  std::byte* slots = nullptr;
};

}  // namespace strata::detail::selftest
