#include <doctest/doctest.h>

#include <cstring>
#include <random>

#include "storage/rigged_queue.hpp"
#include "strata/core/error.hpp"
#include "strata/model/row_table.hpp"
#include "strata/os/drive_probe.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

using namespace detail;
using doctest::Contains;

struct random_file {
  random_file() : source(make()) {}

  std::filesystem::path make() {
    for (char& byte : content) byte = static_cast<char>(random());
    write_file(folder / "random.bin", content);
    return folder / "random.bin";
  }

  /// Reads ranges that overlap, touch, exceed the buffer and reach the last byte, and compares them.
  void check_reads(reader_settings settings) {
    settings.buffer_bytes = 64 * kib;
    settings.depth = 8;
    std::vector<std::string> copies(120);
    std::vector<std::size_t> offsets, missing;
    range_reader reader(std::array{&source}, settings);
    const auto note = [&](std::span<const finished_range> finished) {
      for (const finished_range& range : finished) {
        REQUIRE(range.problem == "");
        missing[range.tag] -= range.bytes;
      }
    };
    std::vector<byte_range> batch;
    for (std::string& copy : copies) {
      copy.resize(1 + random() % (random() % 10 == 0 ? 100'000 : 5000));
      const std::size_t last = content.size() - copy.size();
      offsets.push_back(random() % 10 == 0 ? last : random() % last);
      batch.push_back({&source, offsets.back(), std::as_writable_bytes(std::span(copy)), missing.size()});
      missing.push_back(copy.size());
      if (random() % 12 > 0 && &copy != &copies.back()) continue;
      reader.start(batch);
      batch.clear();
      note(reader.collect(random() % 2 == 0, random() % 9000));
    }
    while (!reader.idle()) note(reader.collect(true, 1 + random() % 50'000));
    CHECK(reader.backlog_bytes() == 0);
    for (std::size_t i = 0; i < copies.size(); ++i) {
      CHECK(missing[i] == 0);
      CHECK((copies[i] == content.substr(offsets[i], copies[i].size())));
    }
  }

  scratch_folder folder;
  std::mt19937 random{3};
  std::string content = std::string(300'001, '\0');
  const file source;
};

bool has_direct_reads() { return probe_drive(random_file().source).direct; }

}  // namespace

TEST_CASE_FIXTURE(random_file, "any ranges arrive whole, in either mode and through either queue") {
  for (const read_mode mode : {read_mode::direct, read_mode::cached}) {
    check_reads({.mode = mode});
    check_reads({.mode = mode, .merge_gap = 10'000, .open_queue = open_threaded_queue});
  }
}

TEST_CASE_FIXTURE(random_file, "a short read is continued, and a transient error is retried") {
  for (const read_mode mode : {read_mode::direct, read_mode::cached}) {
    std::vector<std::uint64_t> failed;
    check_reads({.mode = mode,
                 .open_queue = rigged_queue::opener([&](const read_request& read, read_outcome& outcome) {
                   outcome.bytes = std::min<std::size_t>(outcome.bytes, 5000);
                   if (read.tag % 5 > 0 || std::ranges::count(failed, read.tag) > 0) return;
                   failed.push_back(read.tag);
                   outcome = failure(std::errc::interrupted);
                 })});
    CHECK(!failed.empty());
  }
}

TEST_CASE_FIXTURE(random_file, "a file system that refuses direct reads is read through the cache" *
                                   doctest::skip(!has_direct_reads())) {
  const read_handle* direct = nullptr;
  check_reads({.open_queue = rigged_queue::opener([&](const read_request& read, read_outcome& outcome) {
                 if (!direct) direct = read.source;
                 if (read.source == direct) outcome = failure(std::errc::invalid_argument);
               })});
}

TEST_CASE_FIXTURE(random_file,
                  "neighbours merge into one aligned read" * doctest::skip(!has_direct_reads())) {
  std::vector<std::pair<std::uint64_t, std::size_t>> asked;
  std::array<std::byte, 9000> room{};
  range_reader reader(std::array{&source},
                      {.open_queue = rigged_queue::opener([&](const read_request& read, read_outcome&) {
                         asked.emplace_back(read.offset, read.out.size());
                       })});
  const std::span out(room);
  std::vector<byte_range> ranges = {{&source, 8100, out.first(3000)},
                                    {&source, 90'000, out.subspan(3000, 100)},
                                    {&source, 5100, out.last(3000)}};
  reader.start(ranges);
  reader.finish();
  CHECK(asked == decltype(asked){{4096, 8192}, {86'016, 4096}});
}

TEST_CASE_FIXTURE(random_file, "a persistent error and a missing byte name the file") {
  std::array<std::byte, 100> room{};
  const auto read_at = [&](std::uint64_t offset, const reader_settings& settings) {
    range_reader reader(std::array{&source}, settings);
    byte_range range{&source, offset, room};
    reader.start({&range, 1});
    reader.finish();
  };
  const auto broken =
      rigged_queue::opener([](auto&, read_outcome& outcome) { outcome = failure(std::errc::io_error); });
  CHECK_THROWS_WITH_AS(read_at(0, {.open_queue = broken}), Contains("random.bin at byte 0"), error);
  for (const read_mode mode : {read_mode::direct, read_mode::cached})
    CHECK_THROWS_WITH_AS(read_at(content.size() - 50, {.mode = mode}), Contains("random.bin is truncated"),
                         error);
}

TEST_CASE_FIXTURE(random_file, "a table returns its rows however they are read, prefetched or cached") {
  const row_layout layout{&source, 1, 3333, 90};
  for (const table_io io : {table_io::automatic, table_io::direct, table_io::mapped}) {
    const auto table =
        row_table::open(layout, io, 10'000, [](int count, const std::function<void(int)>& task) {
          for (int i = 0; i < count; ++i) task(i);
        });
    for (int round = 0; round < 30; ++round) {
      std::vector<std::uint64_t> rows(random() % 100);
      for (std::uint64_t& row : rows) row = layout.rows - 1 - random() % (round % 2 == 0 ? 150 : layout.rows);
      table->prefetch(std::span(rows).first(rows.size() / 2));
      if (round % 3 == 0) continue;
      std::string expected;
      for (const std::uint64_t row : rows) expected += content.substr(1 + 90 * row, 90);
      std::string actual(expected.size(), '\0');
      table->read(rows, reinterpret_cast<std::byte*>(actual.data()));
      CHECK((actual == expected));
    }
  }
}

}  // namespace strata::test
