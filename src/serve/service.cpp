#include "strata/serve/service.hpp"

#include <condition_variable>
#include <thread>
#include <utility>

#include "strata/os/cores.hpp"
#include "strata/routing/comparison.hpp"
#include "strata/runtime/schedule/scheduler.hpp"

namespace strata::detail {
namespace {

engine_facts facts_of(scheduler& jobs) {
  const engine_plan& plan = jobs.runner().plan();
  return {.summary = summary_of(plan),
          .device = plan.device.name,
          .storage = std::string(name_of(plan.store.storage)),
          .context = plan.model.context,
          .vocabulary = plan.model.shape.vocabulary,
          .layers = static_cast<int>(plan.model.experts.size()),
          .experts_per_layer = plan.model.shape.experts.count,
          .cache_slots = plan.slots,
          .dense_bytes = plan.dense_bytes,
          .cache_bytes = plan.cache_bytes,
          .device_bytes = plan.device_bytes(),
          .expert_bytes = plan.expert_bytes,
          .expert_ram_bytes = plan.store.ram_bytes,
          .format = jobs.conversations().format()};
}

}  // namespace

class service::worker {
 public:
  worker(any_engine engine, prefix_cache_options conversations)
      : engine_(std::move(engine)), jobs_(engine_.detail_scheduler()), facts_(facts_of(jobs_)) {
    jobs_.conversations().configure(std::move(conversations));
    status_ = jobs_.status();
    thread_ = std::thread([this] { run(); });
  }

  worker(const worker&) = delete;
  worker& operator=(const worker&) = delete;

  ~worker() {
    post([this](scheduler& jobs) {
      stopping_ = true;
      jobs.cancel_all();
    });
    thread_.join();
  }

  const engine_facts& facts() const { return facts_; }

  std::uint64_t submit(job work) {
    std::optional<routing::tunable>& routing = work.request.routing;
    if (same_routing(routing, jobs_.runner().options().routing.value_or(routing::tunable{}))) routing.reset();
    auto added = std::make_unique<task>(std::move(work), jobs_.runner().model());
    const std::lock_guard lock(mutex_);
    added->id = ++submitted_;
    arrivals_.push_back(std::move(added));
    woken_.notify_one();
    return submitted_;
  }

  void post(std::function<void(scheduler&)> command) {
    const std::lock_guard lock(mutex_);
    commands_.push_back(std::move(command));
    woken_.notify_one();
  }

  scheduler_status status() const {
    const std::lock_guard lock(mutex_);
    scheduler_status status = status_;
    status.queued += static_cast<int>(arrivals_.size());
    return status;
  }

 private:
  /// Publishes the status, waits until there is work, passes new jobs to the scheduler, and returns the
  /// commands that other threads have posted.
  std::vector<std::function<void(scheduler&)>> take_commands() {
    scheduler_status now = jobs_.status();
    std::unique_lock lock(mutex_);
    status_ = std::move(now);
    woken_.wait(lock, [&] { return jobs_.busy() || !arrivals_.empty() || !commands_.empty(); });
    status_.queued += static_cast<int>(arrivals_.size());
    for (std::unique_ptr<task>& each : std::exchange(arrivals_, {})) jobs_.add(std::move(each));
    return std::exchange(commands_, {});
  }

  void run() {
    const std::vector<int>& cores = jobs_.runner().options().cores;
    if (!cores.empty()) pin_this_thread(cores.front());
    while (!stopping_ || jobs_.busy()) {
      for (const auto& command : take_commands()) command(jobs_);
      jobs_.step();
    }
  }

  any_engine engine_;
  scheduler& jobs_;
  engine_facts facts_;
  bool stopping_ = false;

  mutable std::mutex mutex_;
  std::condition_variable woken_;
  std::uint64_t submitted_ = 0;
  std::vector<std::unique_ptr<task>> arrivals_;
  std::vector<std::function<void(scheduler&)>> commands_;
  scheduler_status status_;
  std::thread thread_;
};

service::service(any_engine engine, prefix_cache_options conversations)
    : worker_(std::make_unique<worker>(std::move(engine), std::move(conversations))) {}

service::~service() = default;

const engine_facts& service::facts() const { return worker_->facts(); }
std::uint64_t service::submit(job work) { return worker_->submit(std::move(work)); }
scheduler_status service::status() const { return worker_->status(); }

void service::map_experts(std::function<void(std::vector<expert_place>)> deliver) {
  worker_->post([to = std::move(deliver)](scheduler& jobs) { to(jobs.runner().map_experts()); });
}

void service::last_conversation(std::string key,
                                std::function<void(std::shared_ptr<const kv_snapshot>)> deliver) {
  worker_->post([whose = std::move(key), to = std::move(deliver)](scheduler& jobs) {
    std::shared_ptr<const kv_snapshot> last;
    jobs.when_idle([&] { last = jobs.conversations().last(whose); });
    to(std::move(last));
  });
}

void service::erase(std::uint64_t label, std::function<void(bool)> deliver) {
  worker_->post([label, to = std::move(deliver)](scheduler& jobs) {
    bool found = false;
    jobs.when_idle([&] { found = jobs.erase(label); });
    to(found);
  });
}

void service::offer(std::shared_ptr<const kv_snapshot> saved) {
  worker_->post([given = std::move(saved)](scheduler& jobs) {
    jobs.when_idle([&] { jobs.conversations().offer(given); });
  });
}

}  // namespace strata::detail
