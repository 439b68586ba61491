#include "gpu/backend.hpp"

#include <algorithm>

#include "cpu/backend.hpp"
#include "gpu/card_choice.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/os/memory.hpp"

namespace strata::detail::gpu {

backend::backend(const backend_options& options)
    : device_(choose_card(vendor::list_cards(), options.device)),
      card_(vendor::open(device_)),
      compute_(card_),
      transfer_(card_),
      host_(std::make_unique<cpu::backend>(options)),
      relay_(transfer_, *host_) {}

backend::~backend() = default;

device_info backend::info() const {
  vendor::select(device_);
  const device_info host = host_->info();
  device_info found{.name = card_.name,
                    .total_bytes = card_.total_bytes,
                    .free_bytes = vendor::free_bytes(),
                    .overhead_bytes = card_.overhead_bytes,
                    .threads = host.threads,
                    .isa = host.isa};
  if (!card_.is_wddm) return found;
  // WSL2 does not report its budgets, so they are estimated: Windows lets a GPU map half of the RAM.
  const card_budgets left = vendor::budgets(card_).value_or(
      card_budgets{left_of(found.free_bytes, display_reserve), total_memory() / 2});
  found.vram_budget = left.vram;
  found.pin_budget = left.pinned;
  found.commit_left = commit_left();
  return found;
}

memory backend::allocate(std::size_t bytes) {
  refuse_if_capturing("allocate");
  const stream& on = compute_stream();
  memory result = vendor::allocate(bytes);
  vendor::clear(on, result.get(), bytes);
  vendor::drain(on);
  return result;
}

memory backend::allocate_pinned(std::size_t bytes) const {
  vendor::select(device_);
  memory result = vendor::allocate_pinned(bytes);
  std::memset(result.get(), 0, bytes);
  return result;
}

memory backend::pin(std::byte* pages, std::size_t bytes) const {
  vendor::select(device_);
  return vendor::pin(pages, bytes);
}

void backend::load_matrix(const matrix& weights, const std::byte* from) {
  upload(weights.data, from, weights.row_bytes() * weights.rows);
}

void backend::upload(void* to, const void* from, std::size_t bytes) {
  hold(queue::transfer, mark(queue::compute));
  relay_.upload(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes);
}

void backend::download(void* to, const void* from, std::size_t bytes) {
  hold(queue::transfer, mark(queue::compute));
  relay_.download(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes);
}

void backend::copy(queue in, void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  // A kernel does the copy, so that it never waits in a copy engine behind the transfer queue.
  if (in == queue::compute) return enqueue("copy", copy_by_kernel, to, from, bytes);
  refuse_if_capturing("a copy in the transfer queue");
  vendor::copy(queue_of(in).on(), to, from, bytes);
}

void backend::clear(void* to, std::size_t bytes) {
  if (bytes > 0) enqueue("clear", is_capturing_ ? clear_by_kernel : vendor::clear, to, bytes);
}

fence backend::mark(queue in) {
  refuse_if_capturing("mark");
  if (in == queue::compute) {
    compute_stream();
    has_unflushed_work_ = false;
  }
  return {in, queue_of(in).mark()};
}

void backend::hold(queue in, fence point) {
  refuse_if_capturing("hold");
  queue_of(point.in).hold(in == queue::compute ? compute_stream() : queue_of(in).on(), point.serial);
}

void backend::run(const window& rows, const project_op& op) {
  if (rows.kind == pass::prefill) {
    enqueue("project (prefill)", project_prefill, rows, op);
  } else {
    enqueue_fused("project (decode)", [&](const stream& on) { fuser_.project(on, rows, op); });
  }
  if (std::any_of(op.targets, op.targets + op.count,
                  [](const projection& each) { return each.bias || each.weights.scale != 1; }))
    enqueue("biases", add_biases, rows, op);
}

void backend::run(const window& rows, const hyper_connection_op& op) {
  if (rows.kind == pass::prefill)
    return enqueue("hyper-connection (prefill)", hyper_connection_prefill, rows, op);
  enqueue_fused("hyper-connection (decode)",
                [&](const stream& on) { fuser_.hyper_connection(on, rows, op); });
}

void backend::run(const window& rows, const add_residual_op& op) {
  enqueue_fused("add residual", [&](const stream& on) { fuser_.add_residual(on, rows, op); });
}

void backend::run(const window& rows, const norm_op& op) {
  enqueue_fused("norm", [&](const stream& on) { fuser_.norm(on, rows, op); });
}

void backend::run(const window& rows, const combine_op& op) {
  if (rows.kind == pass::prefill) return enqueue("combine", combine, rows, op, fused_add{});
  enqueue_fused("combine", [&](const stream& on) { fuser_.combine(on, rows, op); });
}

void backend::run(const window& rows, const experts_op& op) {
  enqueue_fused("experts", [&](const stream& on) { fuser_.run_experts(on, rows, op); });
}

void backend::run(const window& rows, const fetch_op& op) {
#ifdef STRATA_SEGMENTED_STEPS
  // Kernels cannot read pinned experts here, but the host's plan is complete. So the copy engine fetches
  // them, and the kernel finds that they have arrived.
  expert_mailbox& mailbox = *op.layer.mailbox;
  for (expert_fetch& one : std::span(mailbox.fetches, mailbox.fetch_count)) {
    if (const std::byte* source = std::exchange(one.source, nullptr))
      enqueue("fetch", vendor::copy, one.slot, source, op.layer.shape.packed_bytes());
  }
#endif
  run_as("fetch", rows, op);
}

void backend::run_on_host(const host_experts_op& op, const std::function<void()>& meanwhile) {
  if (std::exchange(has_unflushed_work_, false)) queue_of(queue::compute).flush();
  host_->run_on_host(op, meanwhile);
}

void backend::for_each(int count, const std::function<void(int)>& task) { host_->for_each(count, task); }

static_assert(vision_backend<backend> && dividing_backend<backend> && profiling_backend<backend>);

#ifndef STRATA_SEGMENTED_STEPS
static_assert(graph_backend<backend>);

backend::graph backend::capture(const std::function<void()>& work) {
  refuse_if_capturing("a capture");
  const stream& on = compute_stream();
  is_capturing_ = true;
  try {
    graph result{vendor::capture(on, [&] {
      work();
      fuser_.flush(on);
    })};
    is_capturing_ = false;
    return result;
  } catch (...) {
    is_capturing_ = false;
    fuser_.forget();
    throw;
  }
}

void backend::replay(const graph& work) {
  enqueue("replay", vendor::replay, work.executable);
  compute_.flush();
  has_unflushed_work_ = false;
}
#endif

profile backend::finish_profile() {
  profile result = profiler_ ? profiler_->finish() : profile{};
  profiler_.reset();
  return result;
}

const stream& backend::compute_stream() {
  const stream& on = queue_of(queue::compute).on();
  fuser_.flush(on);
  return on;
}

work_queue& backend::queue_of(queue in) {
  vendor::select(device_);
  return in == queue::compute ? compute_ : transfer_;
}

void backend::refuse_if_capturing(std::string_view call) const {
  if (is_capturing_) fail("{} cannot be captured in a graph; do it before or after the capture", call);
}

}  // namespace strata::detail::gpu
