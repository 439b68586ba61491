#include "strata/storage/conformance.hpp"

#include <algorithm>
#include <fstream>
#include <random>
#include <thread>

#include "strata/core/fail.hpp"
#include "strata/storage/sample_experts.hpp"

namespace strata::detail {
namespace {

namespace fs = std::filesystem;

/// A violation of the storage contract. It is not an `error`, because a policy may legitimately throw that
/// when its files are damaged.
struct broken_promise : std::logic_error {
  using std::logic_error::logic_error;
};

void require(bool holds, const char* promise) {
  if (!holds) throw broken_promise(promise);
}

struct trial_setup {
  storage_factory make;
  const fs::path& folder;
  const std::function<void(storage_context&)>& adjust;
  int budget_percent;
  bool pins;
};

/// One test case: a new instance of the policy on freshly written sample files.
class trial {
 public:
  explicit trial(const trial_setup& setup) : sample_(setup.folder) {
    storage_context context = sample_.context(total_bytes(sample_.catalogue()) * setup.budget_percent / 100);
    context.pin = [this, pins = setup.pins, grant = context.pin](std::byte* pages, std::size_t bytes) {
      require(!storage_, "it pins only in its constructor");
      if (pins) pinned_.emplace_back(pages, bytes);
      return pins ? grant(pages, bytes) : nullptr;
    };
    context.for_each = [this, share = context.for_each](int count, const std::function<void(int)>& task) {
      require(!storage_, "it shares tasks only in its constructor");
      share(count, task);
    };
    for (int layer = 0; layer < sample_experts::layers; ++layer) context.worth.push_back(some_worth());
    if (setup.adjust) setup.adjust(context);
    storage_ = setup.make(context);
  }

  /// Holds a lease on every expert at once, even if that exceeds the policy's budget.
  void take_all() {
    for (int layer = 0; layer < sample_experts::layers; ++layer)
      for (int expert = 0; expert < sample_experts::count; ++expert) take({layer, expert}, some_purpose());
    drop_leases(0);
  }

  void call_at_random() {
    for (int round = 0; round < 200; ++round) {
      const int layer = below(sample_experts::layers);
      const read_purpose why = some_purpose();
      const std::vector<expert_id> batch = some_experts(layer);
      if (below(2) == 0) storage_->rank(layer, some_worth());
      if (below(4) > 0) storage_->submit(batch, why);
      if (below(2) == 0) storage_->anticipate(some_experts(below(sample_experts::layers)), why);
      for (const expert_id id : batch) {
        if (below(2) == 0) storage_->poll();
        if (below(2) == 0) storage_->ready(id);
        if (below(5) > 0) take(id, why);
      }
      drop_leases(below(6));
      storage_->count_drive_bytes();
    }
    // A policy may be destroyed with reads in flight.
    storage_->submit(some_experts(0), read_purpose::prompt);
  }

  /// Damages a file, and expects the original bytes or an error. The OS may block the damage, as Windows
  /// does, and then the bytes must simply be correct.
  void survive(void (*harm)(const fs::path&)) {
    take({0, 0}, read_purpose::decode);
    harm(sample_.path(0));
    const bool stayed = sample_.matches(held_[0].first, held_[0].second);
    held_.clear();
    expect_right_or_error([&] { return stayed; });
    for (int layer = 0; layer < sample_experts::layers; ++layer) {
      const read_purpose why = layer == 0 ? read_purpose::prompt : read_purpose::decode;
      const std::vector<expert_id> batch = some_experts(layer);
      storage_->submit(batch, why);
      for (const expert_id id : batch)
        expect_right_or_error([&] { return sample_.matches(id, storage_->take(id, why)); });
    }
  }

 private:
  int below(int limit) { return static_cast<int>(random_() % limit); }
  read_purpose some_purpose() { return static_cast<read_purpose>(below(3)); }

  std::vector<float> some_worth() {
    std::vector<float> worth(sample_experts::count);
    for (float& each : worth) each = below(8) == 0 ? kept_by_device : static_cast<float>(below(100)) / 100;
    return worth;
  }

  std::vector<expert_id> some_experts(int layer) {
    std::vector<expert_id> batch;
    const int odds = 1 + below(6);
    for (int expert = 0; expert < sample_experts::count; ++expert)
      if (below(odds) == 0) batch.push_back({layer, expert});
    if (below(2) == 0) std::ranges::reverse(batch);
    return batch;
  }

  void take(expert_id id, read_purpose why) {
    const expert_lease& lease = held_.emplace_back(id, storage_->take(id, why)).second;
    const std::size_t bytes = sample_.catalogue()[id.layer].shape.packed_bytes();
    const auto holds_it = [&](std::span<const std::byte> pages) {
      return std::greater_equal{}(lease.packed, pages.data()) &&
             std::less_equal{}(lease.packed + bytes, pages.data() + pages.size());
    };
    require(!lease.packed || std::ranges::any_of(pinned_, holds_it), "a packed expert lies in pinned memory");
    require(sample_.matches(id, lease), "a lease has the file's bytes");
  }

  /// Checks all leases, then drops all but the newest `left`. Occasionally it drops them on another thread.
  void drop_leases(std::size_t left) {
    for (const auto& [id, lease] : held_) require(sample_.matches(id, lease), "a lease keeps its bytes");
    storage_->verify();
    const auto drop = [&] { held_.erase(held_.begin(), held_.end() - std::min(left, held_.size())); };
    if (below(32) > 0) return drop();
    std::thread(drop).join();
  }

  void expect_right_or_error(const std::function<bool()>& is_right) {
    try {
      if (is_right()) return;
      storage_->verify();
    } catch (const error&) {
      return;
    }
    require(false, "a wrong byte comes with an error");
  }

  sample_experts sample_;
  std::mt19937 random_{7};
  std::vector<std::span<const std::byte>> pinned_;
  std::unique_ptr<any_storage> storage_;
  std::vector<std::pair<expert_id, expert_lease>> held_;
};

void write_zeros(const fs::path& path, std::size_t bytes, std::ios::openmode mode) {
  std::ofstream(path, std::ios::binary | mode) << std::string(bytes, '\0');
}

void cut_short(const fs::path& path) {
  std::error_code refusal;
  fs::resize_file(path, 1000, refusal);
}

void rewrite(const fs::path& path) { write_zeros(path, fs::file_size(path), std::ios::in); }

void replace(const fs::path& path) {
  const fs::path other = fs::path(path) += ".new";
  write_zeros(other, fs::file_size(path), std::ios::trunc);
  std::error_code refusal;
  fs::rename(other, path, refusal);
}

}  // namespace

std::vector<std::string> check_conformance(storage_factory make, const fs::path& folder,
                                           const std::function<void(storage_context&)>& adjust) {
  const std::pair<const char*, void (*)(trial&)> cases[] = {
      {"holding every expert", [](trial& one) { one.take_all(); }},
      {"calls in any order", [](trial& one) { one.call_at_random(); }},
      {"a truncated file", [](trial& one) { one.survive(cut_short); }},
      {"a rewritten file", [](trial& one) { one.survive(rewrite); }},
      {"a replaced file", [](trial& one) { one.survive(replace); }}};
  std::vector<std::string> failures;
  for (const auto& [percent, pins] : {std::pair{0, true}, {30, true}, {70, false}, {100, true}}) {
    for (const auto& [name, run] : cases) {
      try {
        trial one({make, folder, adjust, percent, pins});
        run(one);
      } catch (const std::exception& failure) {
        failures.push_back(fmt::format(
            "{}, with RAM for {}%{}: {}{}", name, percent, pins ? "" : " and no pinning",
            dynamic_cast<const broken_promise*>(&failure) ? "it is not true that " : "", failure.what()));
      }
    }
  }
  return failures;
}

}  // namespace strata::detail
