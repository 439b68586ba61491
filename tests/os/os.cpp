#include <algorithm>
#include <thread>

#include "gguf/checks.hpp"
#include "strata/core/sizes.hpp"
#include "strata/os/file.hpp"
#include "strata/os/mapping.hpp"
#include "strata/os/pages.hpp"
#include "strata/os/staged_file.hpp"

using namespace strata::detail;
using namespace strata::test;
namespace fs = std::filesystem;

namespace {

std::span<const std::byte> bytes_in(std::string_view text) { return std::as_bytes(std::span(text)); }

}  // namespace

TEST_CASE("a file reads any range, and says why it cannot") {
  const scratch_folder folder;
  write_file(folder / "digits", "0123456789");
  const file digits(folder / "digits");
  std::string out(4, ' ');
  digits.read_at(6, std::as_writable_bytes(std::span(out)));
  CHECK(out == "6789");
  CHECK(digits.size() == 10);
  check_refusal([&] { digits.read_at(7, std::as_writable_bytes(std::span(out))); }, {"digits", "truncated"});
  check_refusal([&] { read_whole_file(folder / "digits", 9); }, {"digits", "limit"});
  check_refusal([&] { return file(folder / "absent"); }, {"absent", "No such file"});
}

TEST_CASE("a mapping outlives its file") {
  const scratch_folder folder;
  write_file(folder / "digits", "0123456789");
  write_file(folder / "empty", "");
  const mapping map{file(folder / "digits")};
  map.will_need(3, SIZE_MAX);
  CHECK(std::ranges::equal(map.bytes(), bytes_in("0123456789")));
  CHECK(mapping(file(folder / "empty")).bytes().empty());
}

TEST_CASE("pages are aligned, zeroed and writable to the end") {
  for (const std::size_t size : {std::uint64_t{1}, 2 * mib, 2 * mib + 1}) {
    page_buffer pages;
    pages = page_buffer(size);
    CHECK(reinterpret_cast<std::uintptr_t>(pages.data()) % (size == 1 ? page_size() : 2 * mib) == 0);
    CHECK(static_cast<std::size_t>(std::ranges::count(pages.bytes(), std::byte{0})) == size);
    pages.bytes().back() = std::byte{1};
  }
  check_refusal([] { return page_buffer(SIZE_MAX); }, {"memory"});
}

TEST_CASE("a staged file gets its final name only on commit") {
  const scratch_folder folder;
  staged_file(folder / "out", staged_file::mode::fresh).append(bytes_in("lost"));
  CHECK(fs::is_empty(folder.path()));

  staged_file(folder / "out", staged_file::mode::resumable).append(bytes_in("kept"));
  staged_file second(folder / "out", staged_file::mode::resumable);
  CHECK(second.size() == 4);
  second.append(bytes_in(" and more"));
  CHECK(!fs::exists(folder / "out"));
  second.commit();
  CHECK(read_file(folder / "out") == "kept and more");
}

TEST_CASE("a lock admits one holder at a time") {
  const scratch_folder folder;
  write_file(folder / "tally", "");
  const auto count = [&] {
    for (int i = 0; i < 50; ++i) {
      const file_lock lock(folder / "lock");
      const std::string tally = read_file(folder / "tally");
      std::this_thread::yield();
      write_file(folder / "tally", tally + '|');
    }
  };
  std::thread other(count);
  count();
  other.join();
  CHECK(fs::file_size(folder / "tally") == 100);
}
