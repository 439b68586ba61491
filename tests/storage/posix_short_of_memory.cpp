// Replaces the program's allocator by one that can be made to fail.

#include <doctest/doctest.h>

#include <cstdlib>
#include <new>
#include <random>

#include "strata/model/row_table.hpp"
#include "support/files.hpp"

namespace {

/// Counts down with each allocation. The one that finds it at zero fails.
thread_local long allocations_to_failure = -1;

}  // namespace

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(std::max<std::size_t>(bytes, 1));
}

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  void* memory = allocations_to_failure-- == 0 ? nullptr : operator new(bytes, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace strata::test {

using namespace detail;

TEST_CASE("a table returns the right rows after any one allocation has failed") {
  constexpr std::size_t row_bytes = 90, row_count = 1000;
  const scratch_folder folder;
  std::mt19937 random(1);
  std::string content(row_bytes * row_count, '\0');
  for (char& byte : content) byte = static_cast<char>(random());
  write_file(folder / "table", content);
  const file source(folder / "table");
  const std::vector<std::uint64_t> rows = {900, 3, 400, 401, 700, 150};
  std::string expected;
  for (const std::uint64_t row : rows) expected += content.substr(row * row_bytes, row_bytes);

  long failures = 0;
  for (bool failed = true; failed; failures += failed) {
    const auto table = row_table::open({&source, 0, row_count, row_bytes}, table_io::direct, 10'000, {});
    std::string actual(expected.size(), '\0');
    const auto read = [&] { table->read(rows, reinterpret_cast<std::byte*>(actual.data())); };
    allocations_to_failure = failures;
    try {
      table->prefetch(std::span(rows).first(3));
      read();
      failed = false;
    } catch (const std::bad_alloc&) {
      failed = true;
    }
    allocations_to_failure = -1;
    read();
    REQUIRE_MESSAGE((actual == expected), "after allocation ", failures);
  }
  CHECK(failures > 0);
}

}  // namespace strata::test
