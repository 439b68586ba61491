// The steps of a routed feed-forward, with part of the host's RAM standing for a device's cache.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <span>

#include "cpu/backend.hpp"
#include "cpu/vectors.hpp"

namespace strata::detail::cpu {
namespace {

/// For each pick of a decode window, the slot that its expert runs from, if it was cached or has been
/// fetched.
struct ledger {
  const std::byte* slots[max_decode_picks];
};

ledger& ledger_of(const routed_layer& layer) { return *reinterpret_cast<ledger*>(layer.ledger); }

bool any_missed(const routed_layer& layer, int picks) {
  for (int pick = 0; pick < picks; ++pick)
    if (layer.picks[pick] >= 0 && !ledger_of(layer).slots[pick]) return true;
  return false;
}

const float* output_of(const window& rows, const routed_layer& layer, int pick) {
  int host_row = -1;
  if (rows.kind == pass::prompt) {
    if (layer.host_rows) host_row = layer.host_rows[pick];
  } else if (!ledger_of(layer).slots[pick]) {
    host_row = pick;
  }
  return host_row < 0 ? row_of(layer.outputs, pick, layer.shape.width)
                      : row_of(layer.host_outputs, host_row, layer.shape.width);
}

}  // namespace

std::size_t backend::ledger_bytes(const expert_shape& /*shape*/) { return aligned(sizeof(ledger)); }

void backend::post(const window& rows, const routed_layer& layer) {
  const int picks = rows.rows * layer.shape.picks;
  ledger& notes = ledger_of(layer) = {};
  for (int pick = 0; pick < picks; ++pick)
    if (layer.picks[pick] >= 0) notes.slots[pick] = layer.residency[layer.picks[pick]];
  if (!layer.mailbox) return;
  std::copy_n(layer.picks, picks, layer.mailbox->picks);
  std::copy_n(layer.input, rows.rows * layer.shape.width, layer.host_inputs);
  if (layer.host_logits)
    std::copy_n(layer.logits, (1 + layer.forecasts) * logits_stride(layer.shape, rows.rows),
                layer.host_logits);
  std::atomic_ref(layer.mailbox->posted).store(*layer.ticket, std::memory_order_release);
}

void backend::run(const window& rows, const fetch_op& op) {
  const routed_layer& layer = op.layer;
  const int picks = rows.rows * layer.shape.picks;
  if (!any_missed(layer, picks)) return;
  for (const expert_fetch& fetch : std::span(layer.mailbox->fetches, layer.mailbox->fetch_count)) {
    if (fetch.source) std::memcpy(fetch.slot, fetch.source, layer.shape.packed_bytes());
    for (int pick = 0; pick < picks; ++pick)
      if (layer.picks[pick] == fetch.expert) ledger_of(layer).slots[pick] = fetch.slot;
  }
}

void backend::run(const window& rows, const experts_op& op) {
  const auto& slots = ledger_of(op.layer).slots;
  const int picks = rows.rows * op.layer.shape.picks;
  std::vector<expert_group> groups;
  std::vector<std::int32_t> order;
  for (int pick = 0; pick < picks; ++pick) {
    if (!slots[pick] || std::find(slots, slots + pick, slots[pick]) != slots + pick) continue;
    const auto first = static_cast<std::int32_t>(order.size());
    for (int other = pick; other < picks; ++other)
      if (slots[other] == slots[pick]) order.push_back(other);
    groups.push_back({slots[pick], first, static_cast<std::int32_t>(order.size()) - first});
  }
  run(rows, grouped_experts_op{op.layer, groups.data(), order.data(), static_cast<int>(groups.size()),
                               static_cast<int>(order.size()), rows.rows});
}

void backend::run(const window& rows, const grouped_experts_op& op) {
  if (op.group_count == 0) return;
  const expert_shape& shape = op.layer.shape;
  std::vector<host_row> members(op.pick_count);
  std::vector<host_expert> experts;
  host_row* next = members.data();
  for (const expert_group& group : std::span(op.groups, op.group_count)) {
    const std::byte* gate = group.weights;
    experts.push_back({gate, gate + shape.up_offset(), gate + shape.down_offset(), next, group.count});
    for (const std::int32_t pick : std::span(op.order + group.first, group.count))
      *next++ = {pick / shape.picks, pick};
  }
  run_on_host({shape, experts.data(), op.group_count, op.layer.input, rows.rows, op.layer.outputs});
}

void backend::run(const window& rows, const combine_op& op) {
  const routed_layer& layer = op.layer;
  const int width = layer.shape.width;
  pool_.for_each(rows.rows, [&](int row) {
    float* out = row_of(op.out, row, width);
    std::fill_n(out, width, 0.0F);
    for (int pick = row * layer.shape.picks; pick < (row + 1) * layer.shape.picks; ++pick)
      if (layer.picks[pick] >= 0) add_scaled(out, layer.weights[pick], output_of(rows, layer, pick), width);
    if (op.shared) add_scaled(out, sigmoid(op.shared_gate[row]), row_of(op.shared, row, width), width);
  });
}

}  // namespace strata::detail::cpu
