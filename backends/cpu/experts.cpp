// The CPU's operations for a MoE layer. Part of the host's RAM stands in for a GPU's expert cache.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <span>

#include "cpu/backend.hpp"
#include "cpu/vectors.hpp"

namespace strata::detail::cpu {
namespace {

/// For each selection of a decode window, the cache slot that its expert runs from. Null if the expert was
/// neither cached nor fetched.
struct work_list {
  const std::byte* slots[max_decode_selections];
  bool has_run[max_decode_selections];
};

work_list& work_list_of(const routed_layer& layer) { return *reinterpret_cast<work_list*>(layer.work_list); }

bool any_missed(const routed_layer& layer, int selections) {
  for (int selection = 0; selection < selections; ++selection)
    if (layer.selections[selection] >= 0 && !work_list_of(layer).slots[selection]) return true;
  return false;
}

const float* output_of(const window& rows, const routed_layer& layer, int selection) {
  int host_row = -1;
  if (rows.kind == pass::prefill) {
    if (layer.host_rows) host_row = layer.host_rows[selection];
  } else if (!work_list_of(layer).slots[selection]) {
    host_row = selection;
  }
  return host_row < 0 ? row_of(layer.outputs, selection, layer.shape.width)
                      : row_of(layer.host_outputs, host_row, layer.shape.width);
}

}  // namespace

std::size_t backend::work_list_bytes(const expert_shape& /*shape*/) { return aligned(sizeof(work_list)); }

void backend::post(const window& rows, const routed_layer& layer) {
  const int selections = rows.rows * layer.shape.top_k;
  work_list& list = work_list_of(layer) = {};
  for (int selection = 0; selection < selections; ++selection)
    if (layer.selections[selection] >= 0)
      list.slots[selection] = layer.residency[layer.selections[selection]];
  if (!layer.mailbox) return;
  std::copy_n(layer.selections, selections, layer.mailbox->selections);
  std::copy_n(layer.input, rows.rows * layer.shape.width, layer.host_inputs);
  if (layer.host_logits)
    std::copy_n(layer.logits, (1 + layer.predictions) * logits_stride(layer.shape, rows.rows),
                layer.host_logits);
  std::atomic_ref(layer.mailbox->posted).store(*layer.ticket, std::memory_order_release);
}

void backend::run(const window& rows, const fetch_op& op) {
  const routed_layer& layer = op.layer;
  const int selections = rows.rows * layer.shape.top_k;
  if (!any_missed(layer, selections)) return;
  for (const expert_fetch& fetch : std::span(layer.mailbox->fetches, layer.mailbox->fetch_count)) {
    if (fetch.source) std::memcpy(fetch.slot, fetch.source, layer.shape.packed_bytes());
    for (int selection = 0; selection < selections; ++selection)
      if (layer.selections[selection] == fetch.expert) work_list_of(layer).slots[selection] = fetch.slot;
  }
}

void backend::run(const window& rows, const experts_op& op) {
  auto& [slots, has_run] = work_list_of(op.layer);
  const int selections = rows.rows * op.layer.shape.top_k;
  std::vector<expert_group> groups;
  std::vector<std::int32_t> order;
  for (int selection = 0; selection < selections; ++selection) {
    if (!slots[selection] || has_run[selection]) continue;
    const auto first = static_cast<std::int32_t>(order.size());
    for (int other = selection; other < selections; ++other) {
      if (slots[other] != slots[selection]) continue;
      order.push_back(other);
      has_run[other] = true;
    }
    groups.push_back({slots[selection], first, static_cast<std::int32_t>(order.size()) - first});
  }
  run(rows, grouped_experts_op{op.layer, groups.data(), order.data(), static_cast<int>(groups.size()),
                               static_cast<int>(order.size()), rows.rows});
}

void backend::run(const window& rows, const grouped_experts_op& op) {
  if (op.group_count == 0) return;
  const expert_shape& shape = op.layer.shape;
  std::vector<host_row> members(op.selection_count);
  std::vector<host_expert> experts;
  host_row* next = members.data();
  for (const expert_group& group : std::span(op.groups, op.group_count)) {
    const std::byte* gate = group.weights;
    experts.push_back({gate, gate + shape.up_offset(), gate + shape.down_offset(), next, group.count});
    if (op.layer.biases.any())
      experts.back().biases = op.layer.biases.from(op.layer.selections[op.order[group.first]], shape.inner);
    for (const std::int32_t selection : std::span(op.order + group.first, group.count))
      *next++ = {selection / shape.top_k, selection};
  }
  run_on_host({shape, experts.data(), op.group_count, op.layer.input, rows.rows, op.layer.outputs});
}

void backend::run(const window& rows, const combine_op& op) {
  const routed_layer& layer = op.layer;
  const int width = layer.shape.width;
  pool_.for_each(rows.rows, [&](int row) {
    float* out = row_of(op.out, row, width);
    std::fill_n(out, width, 0.0F);
    for (int selection = row * layer.shape.top_k; selection < (row + 1) * layer.shape.top_k; ++selection) {
      const int expert = layer.selections[selection];
      if (expert < 0) continue;
      const float weight =
          layer.weights[selection] * (op.expert_scales ? op.expert_scales[expert] : 1) * op.routed_scale;
      add_scaled(out, weight, output_of(rows, layer, selection), width);
      if (op.down_biases) add_scaled(out, weight, row_of(op.down_biases, expert, width), width);
    }
    if (op.shared)
      add_scaled(out, op.shared_gate ? sigmoid(op.shared_gate[row]) : 1, row_of(op.shared, row, width),
                 width);
  });
}

}  // namespace strata::detail::cpu
