#include "strata/kv/prefix_cache.hpp"

#ifdef __linux__
#include <sys/inotify.h>
#include <unistd.h>
#endif

#include <chrono>
#include <mutex>
#include <random>
#include <set>

#include "samples.hpp"
#include "support/files.hpp"
#include "support/latch.hpp"

using namespace strata::detail;
using namespace strata::test;
namespace fs = std::filesystem;

namespace {

constexpr std::uint64_t plenty = 1 << 30;

prefix_cache_options in_ram(std::uint64_t budget) {
  return {.ram_bytes = budget, .least_free_ram = 0, .least_free_disk = 0, .free_ram = [] { return plenty; }};
}

/// A folder, and the warnings of the caches that use it.
struct shared_folder {
  scratch_folder folder;
  std::mutex mutex;
  std::vector<std::string> warnings;

  prefix_cache_options options(std::uint64_t budget, std::uint64_t disk_bytes = plenty) {
    prefix_cache_options result = in_ram(budget);
    result.folder = folder.path();
    result.disk_bytes = disk_bytes;
    result.warn = [this](const std::string& line) {
      const std::scoped_lock lock(mutex);
      warnings.push_back(line);
    };
    return result;
  }

  void save(const shared_snapshot& finished) { prefix_cache(small_format(), options(plenty)).put(finished); }

  std::vector<fs::path> files() const {
    std::vector<fs::path> found;
    for (const auto& item : fs::directory_iterator(folder.path()))
      if (item.is_regular_file()) found.push_back(item.path());
    return found;
  }

  bool warned_once_of(const std::string& words) const {
    return warnings.size() == 1 && warnings[0].find(words) != std::string::npos;
  }
};

/// Whether `found` holds the same pages and state as a prefill of that much of `prompt` would produce.
bool resumes(const prefix_cache::match& found, const token_list& prompt) {
  if (!found.source || !found.source->checkpoints.contains(found.length)) return false;
  const auto fresh = snapshot_after({prompt.begin(), prompt.begin() + found.length}, {found.length});
  return std::ranges::mismatch(fresh->tokens, found.source->tokens).in1 == fresh->tokens.end() &&
         found.source->pages.size() >= fresh->pages.size() &&
         std::equal(fresh->pages.begin(), fresh->pages.begin() + found.length / 4,
                    found.source->pages.begin(), same_bytes) &&
         same_bytes(fresh->checkpoints.at(found.length).state,
                    found.source->checkpoints.at(found.length).state);
}

shared_snapshot owned_by(conversation_owner owner, const shared_snapshot& whole) {
  auto copy = std::make_shared<kv_snapshot>(*whole);
  copy->owner = std::move(owner);
  return copy;
}

/// A cache with no RAM budget, whose writer thread is blocked in mid-write until `resume` is counted down.
struct stuck_cache {
  strata::test::latch stuck{1}, resume{1};
  prefix_cache cache;

  stuck_cache(shared_folder& disk, const snapshot_format& format) : cache(format, options_for(disk)) {
    cache.put(std::make_shared<kv_snapshot>(kv_snapshot{{999}, {}, snapshot_after({999}, {1})->checkpoints}));
    // The snapshot lacks its pages, so its write ends in the warning callback, which blocks.
    stuck.wait();
  }

  prefix_cache_options options_for(shared_folder& disk) {
    prefix_cache_options options = disk.options(0);
    options.warn = [this](const std::string&) {
      stuck.count_down();
      resume.wait();
    };
    return options;
  }
};

int reuse(prefix_cache& cache, const token_list& prompt, const conversation_owner& owner = {}) {
  const auto found = cache.find(prompt, 0, owner);
  if (found.source) CHECK(resumes(found, prompt));
  return found.length;
}

}  // namespace

TEST_CASE("a prompt resumes from the last checkpoint that it shares, short of its last token") {
  prefix_cache cache(small_format(), in_ram(plenty));
  cache.put(snapshot_after(run_of(1, 30), {8, 20, 30}));
  CHECK(reuse(cache, run_of(1, 31)) == 30);
  CHECK(reuse(cache, run_of(1, 30)) == 20);
  CHECK(reuse(cache, run_of(2, 30)) == 0);
  CHECK(reuse(cache, {}) == 0);

  const token_list edited = run_of(500, 9, run_of(1, 19));
  CHECK(cache.find(edited, 7).length == 8);
  CHECK(!cache.find(edited, 8).source);
  CHECK(cache.find(edited, 8).shared == 19);
}

TEST_CASE("a model without recurrent state resumes at any token, in RAM and from disk") {
  snapshot_format format = small_format();
  format.any_length = true;
  format.state_bytes = 0;
  shared_folder disk;
  for (const bool restarted : {false, true}) {
    prefix_cache cache(format, disk.options(plenty));
    if (!restarted) cache.put(snapshot_after(run_of(1, 30), {}, format));
    const auto found = cache.find(run_of(500, 3, run_of(1, 13)), 0);
    CHECK(found.length == 13);
    CHECK(found.from_disk == restarted);
    CHECK(found.source->pages.size() == (restarted ? 4 : 8));
    CHECK(cache.find(run_of(1, 30), 0).length == 29);
  }
  CHECK(disk.files().size() == 1);
}

TEST_CASE("shared pages and checkpoints are counted once") {
  prefix_cache cache(small_format(), in_ram(plenty));
  const auto first = snapshot_after(run_of(100, 8, run_of(1, 16)), {16, 24});
  cache.put(first);
  cache.put(snapshot_after(run_of(200, 8, run_of(1, 16)), {16, 24}, small_format(), first));
  CHECK(cache.status().in_ram == 2);
  CHECK(cache.status().ram_bytes == (4 + 2 + 2) * 100 + 3 * 1000);
}

TEST_CASE("a later turn replaces an earlier one, and takes over its checkpoints") {
  prefix_cache cache(small_format(), in_ram(plenty));
  cache.put(snapshot_after(run_of(500, 2, run_of(1, 20)), {8, 20}));
  cache.put(snapshot_after(run_of(1, 40), {40}));
  CHECK(cache.status().in_ram == 1);
  CHECK(cache.status().ram_bytes == 10 * 100 + 3 * 1000);
  CHECK(reuse(cache, run_of(1, 12)) == 8);
}

TEST_CASE("checkpoints are thinned before snapshots are evicted, and the oldest is evicted first") {
  prefix_cache cache(small_format(), in_ram(11'000));
  const token_list old = run_of(1, 80), other = run_of(200, 4);
  cache.put(snapshot_after(old, {8, 10, 30, 50, 60, 70, 80}));
  cache.put(snapshot_after(other, {4}));
  const auto places = [&] { return places_of(*cache.find(run_of(1, 81), 0).source); };
  CHECK(cache.make_room(1000));
  CHECK(places() == std::vector{8, 30, 50, 60, 70, 80});
  CHECK(cache.make_room(3900));
  CHECK(places() == std::vector{8, 60, 70, 80});
  CHECK(cache.status().in_ram == 2);
  CHECK(cache.make_room(4000));
  CHECK(reuse(cache, run_of(200, 5)) == 0);
  CHECK(reuse(cache, run_of(1, 81)) == 80);
  CHECK(!cache.make_room(11'001));
  CHECK(cache.status().in_ram == 1);
}

TEST_CASE("a conversation too large for the budget is thinned or dropped, and spares the others") {
  prefix_cache cache(small_format(), in_ram(3000));
  cache.put(snapshot_after(run_of(500, 4), {4}));
  cache.put(snapshot_after(run_of(1, 200), {200}));
  CHECK(reuse(cache, run_of(500, 5)) == 4);
  CHECK(reuse(cache, run_of(1, 201)) == 0);
  cache.put(snapshot_after(run_of(1, 40), {8, 20, 30, 40}));
  CHECK(places_of(*cache.find(run_of(1, 41), 0).source) == std::vector{8, 40});
}

TEST_CASE("short conversations are not kept, nor any without room") {
  prefix_cache_options options = in_ram(plenty);
  options.least_tokens = 10;
  prefix_cache cache(small_format(), options);
  CHECK(!cache.wants(9));
  CHECK(cache.wants(10));
  cache.put(snapshot_after(run_of(1, 9), {9}));
  CHECK(cache.status().in_ram == 0);
  CHECK(!prefix_cache(small_format(), in_ram(0)).wants(10));
}

TEST_CASE("the cache leaves the minimum of RAM free") {
  prefix_cache_options options{.least_free_ram = 5000};
  std::uint64_t machine = 30'000;
  const prefix_cache* holder = nullptr;
  options.free_ram = [&] { return machine - (holder != nullptr ? holder->status().ram_bytes : 0); };
  prefix_cache cache(small_format(), options);
  holder = &cache;
  CHECK(cache.status().ram_budget == 10'000);
  for (const int first : {100, 200, 300}) cache.put(snapshot_after(run_of(first, 4), {4}));

  machine = 9000;
  CHECK(!cache.make_room(4001));
  CHECK(cache.status().in_ram == 3);
  CHECK(cache.make_room(1000));
  CHECK(cache.status().in_ram == 2);
  CHECK(reuse(cache, run_of(100, 5)) == 0);
}

TEST_CASE("too little RAM for snapshots gives one warning") {
  shared_folder disk;
  prefix_cache_options options = disk.options(5000);
  options.least_free_ram = plenty - 1000;
  prefix_cache cache(small_format(), options);
  CHECK(cache.make_room(1000));
  CHECK(disk.warnings.empty());
  CHECK(!cache.make_room(1001));
  CHECK(!cache.make_room(2000));
  CHECK(disk.warned_once_of("least_free_ram"));

  disk.warnings.clear();
  CHECK(!prefix_cache(small_format(),
                      {.least_free_ram = plenty, .warn = options.warn, .free_ram = options.free_ram})
             .wants(10));
  CHECK(disk.warned_once_of("least_free_ram"));
}

TEST_CASE("the current conversation may exceed the default budget, and is written only when another starts") {
  shared_folder disk;
  prefix_cache_options options = disk.options(0);
  options.ram_bytes.reset();
  options.most_default_bytes = 1500;
  prefix_cache cache(small_format(), options);
  const auto written = [&] {
    cache.flush();
    return disk.files().size();
  };
  shared_snapshot last;
  for (std::vector<int> places; places.size() < 6;) {
    places.push_back(8 * static_cast<int>(places.size() + 1));
    last = snapshot_after(run_of(100, places.back()), places, small_format(), last);
    CHECK(cache.make_room(1200, *last));
    cache.put(last);
    CHECK(cache.status().in_ram == 1);
    CHECK(written() == 0);
  }
  CHECK(cache.make_room(1200, *snapshot_after(run_of(500, 8), {})));
  CHECK(cache.status().in_ram == 0);
  CHECK(written() == 1);
  CHECK(reuse(cache, run_of(100, 60)) == 48);
}

TEST_CASE("when RAM is short, the turn that is being superseded is dropped, and another owner's is written") {
  for (const std::string key : {"", "another"}) {
    shared_folder disk;
    prefix_cache_options options = disk.options(plenty);
    const shared_snapshot next = snapshot_after(run_of(500, 8, run_of(100, 38)), {38});
    std::weak_ptr<const kv_snapshot> earlier;
    options.free_ram = [&] { return earlier.expired() ? 1000 : 0; };
    prefix_cache cache(small_format(), options);
    {
      const auto first =
          owned_by({.key = key}, snapshot_after(run_of(100, 40), {38, 40}, small_format(), next));
      earlier = first;
      cache.put(first);
    }
    CHECK(cache.make_room(1000, *next));
    cache.flush();
    CHECK(disk.files().size() == (key.empty() ? 0 : 1));
  }
}

TEST_CASE("what leaves RAM comes back from disk, with only the parts that the prompt can use") {
  shared_folder disk;
  prefix_cache cache(small_format(), disk.options(5000));
  cache.put(snapshot_after(run_of(1, 40), {8, 22, 40}));
  cache.put(snapshot_after(run_of(100, 40), {40}));
  cache.flush();
  CHECK(cache.status().in_ram == 1);
  CHECK(cache.status().on_disk == 1);
  CHECK(cache.status().disk_bytes == fs::file_size(disk.files().at(0)));

  const token_list prompt = run_of(1, 30);
  CHECK(cache.cached_tokens(prompt) == 22);
  const auto found = cache.find(prompt, 0);
  CHECK(found.from_disk);  // Counting the tokens has not brought the snapshot into RAM.
  CHECK(resumes(found, prompt));
  CHECK(found.shared == 30);
  CHECK(places_of(*found.source) == std::vector{22});
  CHECK(found.source->pages.size() == 6);
  CHECK(found.source->usage == std::vector<float>{1, 2});
  CHECK(!cache.find(prompt, 0).from_disk);
  CHECK(disk.warnings.empty());
}

TEST_CASE("put does not wait for the disk, and a queued snapshot can be found by its owner, or erased") {
  shared_folder disk;
  stuck_cache slow(disk, small_format());
  prefix_cache& cache = slow.cache;
  CHECK(cache.make_room(2000));
  cache.put(snapshot_after(run_of(1, 40), {40}));
  cache.put(owned_by({.labels = {7}}, snapshot_after(run_of(100, 40), {40})));
  CHECK(reuse(cache, run_of(1, 41)) == 40);
  CHECK(reuse(cache, run_of(1, 41), {.key = "b"}) == 0);
  CHECK(cache.erase(7));
  CHECK(disk.files().empty());
  slow.resume.count_down();
  cache.flush();
  CHECK(cache.find(run_of(1, 41), 0).from_disk);
  CHECK(disk.files().size() == 1);
}

TEST_CASE("a slow disk drops the oldest queued snapshots, and neither blocks nor grows RAM") {
  snapshot_format format = small_format();
  format.state_bytes = 1 << 20;
  shared_folder disk;
  stuck_cache slow(disk, format);
  std::vector<blob::weak_type> given;
  for (int first = 0; first < 100; ++first) {
    CHECK(slow.cache.make_room(format.state_bytes));
    const shared_snapshot next = snapshot_after(run_of(first, 4), {4}, format);
    given.push_back(next->checkpoints.at(4).state);
    slow.cache.put(next);
  }
  // The write queue may hold 32 MiB, and each snapshot takes a little over 1 MiB.
  CHECK(std::ranges::count_if(given, [](const auto& each) { return !each.expired(); }) == 31);
  CHECK(!given.back().expired());
  slow.resume.count_down();
}

TEST_CASE("another key or salt finds nothing, in RAM or on disk, and replaces nothing") {
  shared_folder disk;
  const conversation_owner first{.key = "a"}, salted{.key = "a", .salt = "s"}, second{.key = "b"};
  for (const bool restarted : {false, true}) {
    prefix_cache cache(small_format(), disk.options(plenty));
    if (!restarted) {
      cache.put(owned_by(first, snapshot_after(run_of(1, 20), {20})));
      cache.put(owned_by(second, snapshot_after(run_of(1, 40), {20, 40})));
    }
    CHECK(cache.find(run_of(1, 41), 0, salted).shared == 0);
    CHECK(cache.find(run_of(1, 41), 0).shared == 0);
    CHECK(cache.find(run_of(1, 41), 0, first).shared == 20);
    CHECK(reuse(cache, run_of(1, 41), first) == 20);
    CHECK(reuse(cache, run_of(1, 41), second) == 40);
  }
}

TEST_CASE("a temporary snapshot goes to an unnamed file, and replaces no persistent one") {
  shared_folder disk;
  for (const std::uint64_t budget : {plenty, std::uint64_t{0}}) {
    const int first = budget == 0 ? 100 : 1;
    {
      prefix_cache cache(small_format(), disk.options(budget));
      cache.put(snapshot_after(run_of(first, 20), {20}));
      cache.put(owned_by({.lasting = false}, snapshot_after(run_of(first, 40), {20, 40})));
      cache.flush();
      CHECK(cache.find(run_of(first, 41), 0).from_disk == (budget == 0));
      CHECK(reuse(cache, run_of(first, 41)) == 40);
    }
    prefix_cache later(small_format(), disk.options(0));
    CHECK(reuse(later, run_of(first, 41)) == 20);
  }
  CHECK(disk.files().size() == 2);
  CHECK(disk.warnings.empty());
}

TEST_CASE("a disk tier of unnamed files outlives its caches, and limits its open files") {
  shared_folder disk;
  prefix_cache_options options = disk.options(plenty);
  options.keeps_files = false;
  options.disk = open_disk_tier(options);
  {
    prefix_cache cache(small_format(), options);
    for (int first = 0; first < 300; ++first) cache.put(snapshot_after(run_of(first, 4), {4}));
  }
  prefix_cache cache(small_format(), options);
  CHECK(cache.status().on_disk == 256);
  CHECK(reuse(cache, run_of(299, 5)) == 4);
  CHECK(reuse(cache, run_of(0, 5)) == 0);
#ifndef _WIN32  // Some of its file systems list a deleted file until it is closed.
  CHECK(fs::is_empty(disk.folder.path()));
#endif
}

TEST_CASE("a temporary file that a power cut left is removed, and no other") {
  shared_folder disk;
  for (const char* name : {"strata-0123456789abcdef.incomplete", "strata-model.incomplete"})
    write_file(disk.folder / name, "bytes");
  open_disk_tier(disk.options(0));
  CHECK(disk.files() == std::vector{disk.folder / "strata-model.incomplete"});
}

TEST_CASE("a label deletes its conversations from RAM, and from disk with no cache open") {
  shared_folder disk;
  {
    prefix_cache cache(small_format(), disk.options(plenty));
    for (const int first : {100, 200, 300})
      cache.put(owned_by({.labels = {1, static_cast<std::uint64_t>(first)}},
                         snapshot_after(run_of(first, 8), {8})));
    CHECK(cache.erase(100));
    CHECK(!cache.erase(100));
  }
  const auto tier = open_disk_tier(disk.options(0));
  CHECK(erase_from(*tier, 200));
  CHECK(!erase_from(*tier, 100));
  CHECK(disk.files().size() == 1);
  prefix_cache cache(small_format(), disk.options(0));
  CHECK(reuse(cache, run_of(300, 9)) == 8);
}

TEST_CASE("among many files, the lookup finds what a linear search would") {
  shared_folder disk;
  prefix_cache_options options = disk.options(0);
  options.keeps_files = false;
  prefix_cache cache(small_format(), options);
  std::mt19937 random(3);
  const auto some_tokens = [&] {
    token_list tokens(12);
    std::ranges::generate(tokens, [&] { return random() % 2; });
    return tokens;
  };
  // Each ends in tokens of its own, so that none replaces another.
  std::vector<std::pair<token_list, int>> saved;
  for (int number = 0; number < 60; ++number) {
    const auto& [tokens, place] = saved.emplace_back(run_of(10 + number, 8, some_tokens()), 2 + random() % 9);
    cache.put(snapshot_after(tokens, {place, 20}));
  }
  cache.flush();
  for (int round = 0; round < 200; ++round) {
    const token_list prompt = some_tokens();
    int length = 0, shared = 0;
    for (const auto& [tokens, place] : saved) {
      const auto common = static_cast<int>(std::ranges::mismatch(prompt, tokens).in1 - prompt.begin());
      shared = std::max(shared, common);
      if (place <= common) length = std::max(length, place);
    }
    const auto found = cache.find(prompt, 0);
    REQUIRE(std::pair(found.length, found.shared) == std::pair(length, shared));
  }
}

TEST_CASE("a file of version 1 is neither restored automatically nor deleted") {
  shared_folder disk;
  fs::copy(data_path("sessions/version-1.session"), disk.folder / "strata-0123456789abcdef.session");
  CHECK(!prefix_cache(small_format(), disk.options(plenty)).find(run_of(10, 11), 0).source);
  CHECK(disk.warned_once_of("version 1"));
  CHECK(disk.files().size() == 1);
}

TEST_CASE("a conversation that grows across restarts is one file, and keeps its system prompt") {
  shared_folder disk;
  disk.save(snapshot_after(run_of(1, 20), {8, 20}));
  for (int end = 40; end <= 100; end += 20) {
    prefix_cache cache(small_format(), disk.options(plenty));
    const auto found = cache.find(run_of(1, end), 0);
    CHECK(found.length == end - 20);
    cache.put(
        snapshot_after(run_of(1, end), {end - 20, end - 10, end - 5, end}, small_format(), found.source));
  }
  CHECK(disk.files().size() == 1);
  prefix_cache cache(small_format(), disk.options(0));
  CHECK(reuse(cache, run_of(500, 5, run_of(1, 8))) == 8);
  CHECK(reuse(cache, run_of(1, 101)) == 100);
}

TEST_CASE("replies that the client rewrote are not worth a file each") {
  shared_folder disk;
  for (const std::uint64_t budget : {plenty, std::uint64_t{0}}) {
    prefix_cache cache(small_format(), disk.options(budget));
    const int first = budget == 0 ? 2 : 1;
    for (int end = 100; end < 200; end += 10)
      cache.put(snapshot_after(run_of(900, 5, run_of(first, end)), {8, end, end + 5}));
    if (budget > 0) CHECK(reuse(cache, run_of(900, 6, run_of(first, 150))) == 155);
  }
  CHECK(disk.files().size() == 2);
}

TEST_CASE("the folder stays under its budget, losing the longest unused, and only its own files") {
  shared_folder disk;
  write_file(disk.folder / "notes.session", std::string(9000, 'x'));
  prefix_cache cache(small_format(), disk.options(0, 3000));
  const auto save = [&](int first, int tokens) {
    cache.put(snapshot_after(run_of(first, tokens), {tokens}));
    cache.flush();
  };
  save(100, 4);
  save(200, 4);
  CHECK(reuse(cache, run_of(100, 5)) == 4);
  save(300, 4);
  save(400, 400);
  CHECK(disk.warned_once_of("400 tokens was not saved"));
  CHECK(cache.status().on_disk == 2);
  CHECK(reuse(cache, run_of(200, 5)) == 0);
  CHECK(reuse(cache, run_of(100, 5)) == 4);
  CHECK(fs::exists(disk.folder / "notes.session"));
}

#ifdef __linux__
TEST_CASE("a request opens only the file that it resumes from, and does not list a large folder") {
  constexpr int files = 400, requests = 40;
  shared_folder disk;
  {
    prefix_cache filler(small_format(), disk.options(plenty));
    for (int first = 0; first < files; ++first) filler.put(snapshot_after(run_of(first, 8), {8}));
  }
  std::set<std::string> old;
  for (const fs::path& path : disk.files()) old.insert(path.filename().string());
  REQUIRE(old.size() == files);
  prefix_cache cache(small_format(), disk.options(0));
  cache.put(snapshot_after(run_of(500, 8), {8}));
  cache.flush();

  const int watch = inotify_init1(IN_NONBLOCK);
  REQUIRE(inotify_add_watch(watch, disk.folder.path().c_str(), IN_OPEN | IN_ACCESS) >= 0);
  const auto start = std::chrono::steady_clock::now();
  int listings = 0;
  for (int request = 0; request < requests; ++request) {
    CHECK(reuse(cache, run_of(request, 9)) == 8);
    cache.put(snapshot_after(run_of(600 + request, 8), {8}));
    cache.flush();

    std::set<std::string> opened;
    bool listed = false;
    alignas(inotify_event) char events[4096];
    for (ssize_t bytes = 0; (bytes = read(watch, events, sizeof events)) > 0;) {
      for (const char* next = events; next < events + bytes;) {
        const auto* event = reinterpret_cast<const inotify_event*>(next);
        if (event->len == 0) listed = listed || (event->mask & IN_ACCESS) != 0;
        if (event->len > 0 && old.contains(event->name)) opened.insert(event->name);
        next += sizeof(inotify_event) + event->len;
      }
    }
    CHECK(opened.size() == 1);
    listings += listed ? 1 : 0;
  }
  close(watch);
  // To notice other servers' files, the cache may list one file name per millisecond. A slow machine only
  // raises the bound.
  CHECK(listings <= 1 + (std::chrono::steady_clock::now() - start) / std::chrono::milliseconds(files));
}
#endif

TEST_CASE("a full disk is a warning, and costs no earlier file") {
  shared_folder disk;
  disk.save(snapshot_after(run_of(1, 20), {20}));
  prefix_cache_options options = disk.options(plenty);
  options.least_free_disk = 1ULL << 60;
  prefix_cache(small_format(), options).put(snapshot_after(run_of(1, 40), {20, 40}));
  CHECK(disk.warned_once_of("no room"));
  CHECK(disk.files().size() == 1);
}

TEST_CASE("a damaged file is named and removed, and the next best serves") {
  shared_folder disk;
  disk.save(snapshot_after(run_of(1, 40), {8, 40}));
  const fs::path damaged = disk.files().at(0);
  disk.save(snapshot_after(run_of(500, 20, run_of(1, 8)), {8, 28}));
  std::string bytes = read_file(damaged);
  SUBCASE("in its header") { bytes[40] ^= 1; }
  SUBCASE("in its body") { bytes.back() ^= 1; }
  write_file(damaged, bytes);

  prefix_cache cache(small_format(), disk.options(plenty));
  CHECK(reuse(cache, run_of(1, 41)) == 8);
  cache.flush();
  CHECK(disk.warned_once_of(damaged.filename().string()));
  CHECK(!fs::exists(damaged));
}

TEST_CASE("another model's files are skipped with one warning, and not deleted") {
  shared_folder disk;
  for (const int first : {1, 100}) disk.save(snapshot_after(run_of(first, 20), {20}));
  snapshot_format other = small_format();
  other.model = "another";
  CHECK(!prefix_cache(other, disk.options(plenty)).find(run_of(1, 21), 0).source);
  CHECK(disk.warned_once_of(".session was saved with another model"));
  CHECK(disk.files().size() == 2);
}

TEST_CASE("caches that share a folder never give a wrong answer or exceed a budget, whatever the traffic") {
  shared_folder disk;
  int from_disk = 0;
  {
    prefix_cache first(small_format(), disk.options(12'000, 40'000));
    prefix_cache second(small_format(), disk.options(4000, 40'000));
    std::mt19937 random(7);
    std::vector<token_list> chats(5, run_of(1, 10));
    for (int turn = 0; turn < 150; ++turn) {
      prefix_cache& cache = random() % 2 == 0 ? first : second;
      token_list& chat = chats[random() % chats.size()];
      if (random() % 5 == 0) chat.resize(10 + random() % (chat.size() - 9));
      chat = run_of(static_cast<int>(random() % 900), 1 + static_cast<int>(random() % 9), chat);
      const auto found = cache.find(chat, 0);
      REQUIRE((!found.source || resumes(found, chat)));
      from_disk += found.from_disk ? 1 : 0;
      CHECK(cache.make_room(1000));
      cache.put(snapshot_after(chat, {10, static_cast<int>(chat.size())}, small_format(), found.source));
      CHECK(cache.status().ram_bytes <= cache.status().ram_budget);
      if (turn % 10 == 0) cache.flush();
    }
  }
  std::uint64_t bytes = 0;
  for (const fs::path& path : disk.files()) bytes += fs::file_size(path);
  CHECK(bytes <= 40'000);
  CHECK(from_disk > 0);
  CHECK(disk.warnings.empty());
}
