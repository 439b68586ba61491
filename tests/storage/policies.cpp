#include <doctest/doctest.h>

#include <numeric>

#include "storage/rigged_queue.hpp"
#include "strata/core/error.hpp"
#include "strata/storage/cached_overlapped.hpp"
#include "strata/storage/conformance.hpp"
#include "strata/storage/mmap.hpp"
#include "strata/storage/resident.hpp"
#include "strata/storage/sample_experts.hpp"
#include "strata/storage/unbuffered.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

using namespace detail;
using doctest::Contains;

std::string lines_of(const std::vector<std::string>& failures) {
  std::string text;
  for (const std::string& line : failures) text += line + '\n';
  return text;
}

/// A minimal storage policy, written as a fork would write one.
struct plain_reads {
  explicit plain_reads(const storage_context& context) : catalogue(context.catalogue) {}

  static void submit(std::span<const expert_id> /*batch*/, read_purpose /*why*/) {}
  static bool ready(expert_id /*id*/) { return false; }
  expert_lease take(expert_id id, read_purpose /*why*/) const {
    const layer_experts& moe_layer = catalogue[id.layer];
    const auto room = std::make_shared<std::vector<std::byte>>(moe_layer.shape.packed_bytes());
    expert_lease lease{.hold = room};
    for (std::size_t i = 0; i < lease.parts.size(); ++i) {
      const expert_part& part = moe_layer.parts[i];
      const std::span bytes = std::span(*room).subspan(part.packed_offset, part.bytes);
      part.source->read_at(part.offset_of(id.index), bytes);
      lease.parts[i] = bytes.data();
    }
    return lease;
  }

  const expert_catalogue& catalogue;
};

struct off_by_one : plain_reads {
  using plain_reads::plain_reads;

  expert_lease take(expert_id id, read_purpose why) const {
    return plain_reads::take({id.layer, id.index ^ 1}, why);
  }
};

/// A fixture with RAM for a third of the experts and a disk that counts its reads. Lower indices have higher
/// worth.
struct short_of_ram {
  short_of_ram() {
    for (int expert = 0; expert < sample_experts::count; ++expert) worth.push_back(1 - 0.01F * expert);
    context.worth.assign(sample_experts::layers, worth);
    context.warn = [this](std::string_view text) { warnings += text; };
    context.open_queue = rigged_queue::opener([this](const read_request& read, read_outcome& outcome) {
      ++reads;
      if (meddle) meddle(read, outcome);
    });
  }

  static std::vector<expert_id> experts(int layer, int first, int end) {
    std::vector<expert_id> ids;
    for (int expert = first; expert < end; ++expert) ids.push_back({layer, expert});
    return ids;
  }

  void use(auto& storage, const std::vector<expert_id>& batch, read_purpose why) {
    storage.submit(batch, why);
    for (const expert_id id : batch) CHECK(sample.matches(id, storage.take(id, why)));
  }

  /// Goes through every layer as a prefill does, which leaves no expert of layer 0 in a transit slot.
  void sweep(auto& storage) {
    for (int layer = 0; layer < sample_experts::layers; ++layer)
      use(storage, experts(layer, 0, sample_experts::count), read_purpose::prompt);
  }

  /// A letter for each expert of layer 0: R if it is in RAM.
  static std::string residents(auto& storage) {
    std::string marks;
    for (int expert = 0; expert < sample_experts::count; ++expert)
      marks += storage.ready({0, expert}) ? 'R' : '.';
    return marks;
  }

  scratch_folder folder;
  sample_experts sample{folder.path()};
  storage_context context = sample.context(total_bytes(sample.catalogue()) / 3);
  std::vector<float> worth;
  rigged_queue::meddler meddle;
  int reads = 0;
  std::string warnings;
};

}  // namespace

TEST_CASE_TEMPLATE("a policy conforms", Policy, storage::mmap, storage::unbuffered,
                   storage::cached_overlapped, storage::resident) {
  const scratch_folder folder;
  CHECK(lines_of(strata::check_conformance<Policy>(folder.path())) == "");
}

TEST_CASE("policies conform where the system has no queue of its own, and with no slots for transit") {
  const scratch_folder folder;
  const auto with_threads = [](storage_context& context) { context.open_queue = open_threaded_queue; };
  CHECK(lines_of(detail::check_conformance(make_storage<storage::unbuffered>, folder.path(), with_threads)) ==
        "");
  const auto without_transit = [](storage_context& context) { context.transit_slots = 0; };
  CHECK(lines_of(detail::check_conformance(make_storage<storage::mmap>, folder.path(), without_transit)) ==
        "");
}

TEST_CASE("the conformance suite finds wrong bytes") {
  const scratch_folder folder;
  CHECK(lines_of(strata::check_conformance<off_by_one>(folder.path())).find("a lease has the file's bytes") !=
        std::string::npos);
  // This policy conforms, except that it does not notice a file being overwritten.
  for (const std::string& failure : strata::check_conformance<plain_reads>(folder.path()))
    CHECK(failure.starts_with("a rewritten file"));
}

TEST_CASE_FIXTURE(short_of_ram, "RAM starts with the experts of highest worth, except those in VRAM") {
  context.worth[0][1] = context.worth[0][2] = kept_by_device;
  context.worth[0][20] = 5;
  storage::unbuffered storage(context);
  CHECK(residents(storage) == "R..RRRRRR...........R...");
}

TEST_CASE_FIXTURE(short_of_ram, "RAM follows decode, and prefill never evicts what decode uses") {
  storage::unbuffered storage(context);
  use(storage, experts(0, 20, 23), read_purpose::decode);
  use(storage, experts(0, 0, 4), read_purpose::decode);
  CHECK(residents(storage) == "RRRRR...............RRR.");
  sweep(storage);
  CHECK(residents(storage) == "RRRRR...............RRR.");

  std::fill_n(worth.begin() + 10, 5, 100.0F);
  worth[12] = 1000;
  storage.rank(0, worth);
  sweep(storage);
  CHECK(residents(storage) == "RRRR........R.......RRR.");
}

TEST_CASE_FIXTURE(short_of_ram, "resident evicts only experts that the device now keeps") {
  storage::resident storage(context);
  use(storage, experts(0, 20, 23), read_purpose::decode);
  sweep(storage);
  CHECK(residents(storage) == "RRRRRRRR................");
  worth[3] = kept_by_device;
  storage.rank(0, worth);
  use(storage, experts(0, 20, 21), read_purpose::decode);
  CHECK(residents(storage) == "RRR.RRRR............R...");
}

TEST_CASE_FIXTURE(short_of_ram, "predicted experts are prefetched in the background, and read once") {
  storage::unbuffered storage(context);
  storage.anticipate(experts(1, 8, 12), read_purpose::prompt);
  while (storage.poll()) {
  }
  CHECK(storage.ready({1, 11}));
  CHECK(storage.count_drive_bytes() > 0);
  reads = 0;
  use(storage, experts(1, 0, 12), read_purpose::prompt);
  CHECK(reads == 0);
  CHECK(storage.count_drive_bytes() == 0);
}

TEST_CASE_FIXTURE(short_of_ram, "an I/O error fails one take with its cause, and the next succeeds") {
  storage::unbuffered storage(context);
  meddle = [](const read_request&, read_outcome& outcome) { outcome = failure(std::errc::io_error); };
  storage.submit(experts(0, 10, 14), read_purpose::decode);
  CHECK_THROWS_WITH_AS(storage.take({0, 10}, read_purpose::decode), Contains("sample-0.bin at byte"), error);
  CHECK_THROWS_WITH_AS(storage::resident{context}, Contains("check the disk"), error);
  while (storage.poll()) {
  }
  meddle = {};
  use(storage, experts(0, 10, 14), read_purpose::decode);
}

TEST_CASE_FIXTURE(short_of_ram, "if pinning is refused, the bytes are still there") {
  context.pin = [](std::byte*, std::size_t) { return nullptr; };
  storage::resident storage(context);
  const expert_lease lease = storage.take({0, 0}, read_purpose::decode);
  CHECK(lease.packed == nullptr);
  CHECK(sample.matches({0, 0}, lease));
}

TEST_CASE_FIXTURE(short_of_ram, "a limit on pinning leaves every layer its most used experts pinned") {
  const int count = context.catalogue.front().shape.count;
  const auto layers = static_cast<int>(context.catalogue.size());
  context.budget = UINT64_MAX;
  context.worth.assign(layers, std::vector<float>(count));
  for (std::vector<float>& layer : context.worth) std::iota(layer.begin(), layer.end(), 0.0F);
  context.pin = [grant = context.pin, left = total_bytes(context.catalogue) / 2](std::byte* pages,
                                                                                 std::size_t bytes) mutable {
    return bytes <= left ? (left -= bytes, grant(pages, bytes)) : nullptr;
  };
  storage::resident storage(context);
  for (int layer = 0; layer < layers; ++layer) {
    for (int expert = 0; expert < count; ++expert) {
      const expert_lease lease = storage.take({layer, expert}, read_purpose::decode);
      CHECK(sample.matches({layer, expert}, lease));
      CHECK(storage.is_pinned({layer, expert}) == (lease.packed != nullptr));
      if (8 * std::abs(expert - count / 2) > count) CHECK((lease.packed != nullptr) == (expert > count / 2));
    }
  }
}

TEST_CASE_FIXTURE(short_of_ram, "cached-overlapped stays unbuffered if the page cache returns other bytes") {
  {
    const storage::cached_overlapped sound(context);
  }
  CHECK(warnings == "");
  const auto harmless = context.open_queue;
  const auto harmful =
      rigged_queue::opener([](const read_request& read, read_outcome&) { read.out.back() ^= std::byte{1}; });
  int opened = 0;  // Queue 1 does the initial load, queue 2 direct reads, and queue 3 cached reads.
  context.open_queue = [&](int depth) { return ++opened == 3 ? harmful(depth) : harmless(depth); };
  storage::cached_overlapped storage(context);
  CHECK(warnings.find("stay unbuffered") != std::string::npos);
  sweep(storage);
}

}  // namespace strata::test
