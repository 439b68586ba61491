// Tests of Windows-specific behaviour. tests/os checks the contracts that hold on every OS.

#include <windows.h>

#include <algorithm>
#include <cstdlib>
#include <random>
#include <thread>

#include "gguf/checks.hpp"
#include "strata/hub/digest.hpp"
#include "strata/os/child_process.hpp"
#include "strata/os/cores.hpp"
#include "strata/os/drive_probe.hpp"
#include "strata/os/file.hpp"
#include "strata/os/mapping.hpp"
#include "strata/os/memory.hpp"
#include "strata/os/pages.hpp"
#include "strata/os/read_queue.hpp"
#include "strata/os/staged_file.hpp"
#include "strata/os/variables.hpp"

using namespace strata::detail;
using namespace strata::test;

namespace {

void stage(const std::filesystem::path& path, std::string_view text) {
  staged_file out(path, staged_file::mode::fresh);
  out.append(std::as_bytes(std::span(text)));
  out.commit();
}

std::string beside_us(const char* name) {
  wchar_t own[MAX_PATH]{};
  ::GetModuleFileNameW(nullptr, own, MAX_PATH);
  return std::filesystem::path(own).replace_filename(name).string();
}

/// Runs a program with `input` on its stdin, and returns everything that it writes to stdout.
std::string output_of(const command& what, std::string input) {
  child_process child(what);
  std::string output;
  while (child.exchange(input, output, std::chrono::seconds(1))) {
  }
  return output;
}

}  // namespace

TEST_CASE("narrow text is UTF-8") {
  CHECK(::GetACP() == CP_UTF8);
  CHECK(std::filesystem::path("é模🙂").native() == std::wstring(L"\u00E9\u6A21\U0001F642"));
  set_variable("STRATA_TEST", "é模");
  CHECK(std::wstring(::_wgetenv(L"STRATA_TEST")) == L"\u00E9\u6A21");
}

TEST_CASE("a path may be longer than 260 characters, and have dots and either slash") {
  const scratch_folder folder;
  const std::string long_name(150, 'n');
  create_folder(folder / long_name);
  stage(folder / (long_name + "/./" + long_name), "far");
  CHECK(read_whole_file(folder / (long_name + "\\..\\" + long_name + "/" + long_name), 9) == "far");
}

TEST_CASE("a folder or a device is not a file, and a file that is held says so") {
  const scratch_folder folder;
  check_refusal([&] { return file(folder.path()); }, {"not a regular file"});
  check_refusal([&] { return file("NUL"); }, {"not a regular file"});
  const HANDLE held =
      ::CreateFileW((folder / "held").c_str(), GENERIC_WRITE, 0, nullptr, CREATE_NEW, 0, nullptr);
  check_refusal([&] { return file(folder / "held"); }, {"held", "close the program"});
  ::CloseHandle(held);
}

TEST_CASE("a staged file replaces another") {
  const scratch_folder folder;
  stage(folder / "out", "first");
  stage(folder / "out", "second");
  CHECK(read_file(folder / "out") == "second");
}

TEST_CASE("a completion port reports whole, short and empty reads, even if their thread has ended") {
  const scratch_folder folder;
  write_file(folder / "data", std::string(direct_alignment, 'a') + "bc");
  for (const read_mode mode : {read_mode::direct, read_mode::cached}) {
    const auto handle = read_handle::open(file(folder / "data"), mode);
    const page_buffer pages(3 * direct_alignment);
    const auto queue = open_system_queue(3);
    REQUIRE((handle && queue));
    std::vector<read_request> requests;
    for (std::size_t at = 0; at < pages.size(); at += direct_alignment)
      requests.push_back(
          {handle.get(), at, pages.bytes().subspan(at, direct_alignment), at / direct_alignment});
    std::thread([&] { queue->submit(requests); }).join();

    std::vector<finished_read> finished;
    while (finished.size() < requests.size()) queue->collect(finished, true);
    std::vector<std::size_t> sizes(requests.size(), 1);
    for (const auto& [tag, outcome] : finished) {
      CHECK(!outcome.problem);
      sizes.at(tag) = outcome.bytes;
    }
    CHECK(sizes == std::vector<std::size_t>{direct_alignment, 2, 0});
    CHECK(std::string(reinterpret_cast<const char*>(pages.data()) + direct_alignment - 1, 3) == "abc");
  }
}

TEST_CASE("a page that cannot be read from disk leaves a damaged mapping of zeros") {
  const scratch_folder folder;
  write_file(folder / "data", std::string(3 * page_size(), 'a'));
  const mapping map{file(folder / "data")};
  CHECK(map.bytes().back() == std::byte{'a'});
  CHECK(!map.damaged());

  const ULONG_PTR details[] = {EXCEPTION_READ_FAULT, reinterpret_cast<ULONG_PTR>(&map.bytes()[5]), 0};
  ::RaiseException(EXCEPTION_IN_PAGE_ERROR, 0, 3, details);
  CHECK(map.damaged());
  CHECK(std::ranges::count(map.bytes(), std::byte{0}) == std::ssize(map.bytes()));
}

TEST_CASE("a page buffer is committed, and is released completely") {
  MEMORY_BASIC_INFORMATION region{};
  const void* start = nullptr;
  {
    const page_buffer pages(3 * page_buffer::huge_page_size);
    ::VirtualQuery(pages.data(), &region, sizeof region);
    CHECK(region.State == MEM_COMMIT);
    start = region.AllocationBase;
  }
  ::VirtualQuery(start, &region, sizeof region);
  CHECK(region.State == MEM_FREE);
  CHECK(available_memory() > 0);
  CHECK(available_memory() <= total_memory());
}

TEST_CASE("a pinned thread has one logical CPU") {
  const std::vector<int> cores = physical_cores();
  std::thread([&] {
    CHECK(!pin_this_thread(-1));
    CHECK(!pin_this_thread(1 << 20));
    CHECK(pin_this_thread(cores.back()));
    GROUP_AFFINITY place{};
    ::GetThreadGroupAffinity(::GetCurrentThread(), &place);
    CHECK(place.Mask == KAFFINITY{1} << cores.back() % 64);
    CHECK(!keep_this_thread_off(cores.back()));
    CHECK(physical_cores() == cores);
  }).join();
}

TEST_CASE("a child gets its exact arguments, its variables, its folder and a long input") {
  const scratch_folder folder;
  const std::string input = std::string(200'000, 'x') + "\n";
  const command echo{{beside_us("echo-child"), "", "two words", R"(a\"b \)", "é&%PATH%"},
                     {{"path", "là"}},
                     folder.path().string()};
  CHECK(output_of(echo, input) ==
        R"(|two words|a\"b \|é&%PATH%|là|)" + folder.path().filename().string() + "|" + input);
  check_refusal([] { return child_process({{"strata-absent"}}); }, {"strata-absent", "No such file"});
}

TEST_CASE("checksums are those of FIPS 180's examples") {
  CHECK(digest(digest::algorithm::sha1).add("a").add("bc").finish() ==
        "a9993e364706816aba3e25717850c26c9cd0d89d");
  CHECK(digest(digest::algorithm::sha256).add("abc").finish() ==
        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST_CASE("a file is read directly or through the cache, and never both, whoever has it open") {
  const scratch_folder folder;
  write_file(folder / "data", std::string(3 * direct_alignment, 'a'));
  const file one(folder / "data"), other(folder / "data");
  SUBCASE("directly") {
    const auto direct = read_handle::open(one, read_mode::direct);
    REQUIRE(direct);
    CHECK(!other.may_be_cached());
    CHECK(!is_mostly_cached(other, 0, other.size()));
  }
  SUBCASE("through a cached handle") {
    const auto cached = read_handle::open(one, read_mode::cached);
    CHECK(!read_handle::open(other, read_mode::direct));
  }
  SUBCASE("through a mapping") {
    const mapping pages(one);
    CHECK(!read_handle::open(other, read_mode::direct));
  }
  CHECK(other.may_be_cached());
  CHECK(read_handle::open(other, read_mode::direct));
}

TEST_CASE("an unbuffered file reads any range, within a block or across megabytes") {
  const scratch_folder folder;
  std::mt19937 random(1);
  std::string bytes(9'000'001, '\0');
  std::ranges::generate(bytes, [&] { return static_cast<char>(random()); });
  write_file(folder / "data", bytes);
  const file source(folder / "data");
  for (const std::size_t size : {0, 1, 4095, 4096, 4097, 8'500'000}) {
    for (const std::size_t offset : {std::size_t{0}, std::size_t{4095}, bytes.size() - size}) {
      std::string read(size, '\0');
      source.read_at(offset, std::as_writable_bytes(std::span(read)));
      CHECK((read == bytes.substr(offset, size)));
    }
  }
}
