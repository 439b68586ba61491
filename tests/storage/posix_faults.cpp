#include <doctest/doctest.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "strata/core/error.hpp"
#include "strata/os/mapping.hpp"
#include "strata/storage/conformance.hpp"
#include "strata/storage/mmap.hpp"
#include "strata/storage/pack.hpp"
#include "strata/storage/sample_experts.hpp"
#include "strata/storage/unbuffered.hpp"
#include "support/files.hpp"

namespace strata::test {

using namespace detail;
using doctest::Contains;

TEST_CASE("a mapping whose file is truncated reads zeros, and says that it is damaged") {
  const scratch_folder folder;
  constexpr std::size_t size = 1 << 20;
  write_file(folder / "ones", std::string(size, '\1'));
  std::filesystem::resize_file(folder / "ones", 256 * size);
  const mapping pages{file(folder / "ones")};
  const auto touch = [&](std::size_t at) {
    return *static_cast<const volatile std::byte*>(&pages.bytes()[at]);
  };
  CHECK(touch(size / 2) == std::byte{1});
  CHECK(pages.in_memory(size / 2, 1));
  CHECK(!pages.in_memory(200 * size, size));
  CHECK(!pages.damaged());
  std::filesystem::resize_file(folder / "ones", 10);
  CHECK(touch(size / 2) == std::byte{0});
  CHECK(touch(0) == std::byte{1});
  CHECK(pages.damaged());
}

TEST_CASE("a mapping of another user's file does not take unread pages to be in memory" *
          doctest::skip(::geteuid() != 0)) {
  constexpr uid_t nobody = 65534;
  constexpr std::size_t size = 1 << 20;
  const scratch_folder folder;
  write_file(folder / "ones", std::string(size, '\1'));
  std::filesystem::resize_file(folder / "ones", 256 * size);
  std::filesystem::permissions(folder / "ones", std::filesystem::perms{0644});
  const file source(folder / "ones");
  REQUIRE(::seteuid(nobody) == 0);
  CHECK(::prctl(PR_SET_DUMPABLE, 1) == 0);  // Dumpable, like a process that the user started.
  const mapping pages(source);
  CHECK(*static_cast<const volatile std::byte*>(&pages.bytes()[size / 2]) == std::byte{1});
  CHECK(pages.in_memory(size / 2, 1));
  CHECK(!pages.in_memory(size / 2, 200 * size));
  CHECK(!pages.in_memory(200 * size, size));
  REQUIRE(::seteuid(0) == 0);
}

TEST_CASE("a lease on a mapping that is truncated fails verification") {
  const scratch_folder folder;
  const sample_experts sample(folder.path());
  storage::mmap storage(sample.context(UINT64_MAX));
  const expert_lease lease = storage.take({2, 5}, read_purpose::decode);
  std::filesystem::resize_file(sample.path(0), 10);
  CHECK(!sample.matches({2, 5}, lease));
  CHECK_THROWS_WITH_AS(storage.verify(), Contains("sample-0.bin was truncated"), error);
}

TEST_CASE("mmap conforms when its files are not in RAM, so that prefill bypasses the page cache") {
  const scratch_folder folder;
  const auto drop_from_cache = [](storage_context& context) {
    for (const file* source : files_of(context.catalogue))
      ::posix_fadvise(static_cast<int>(source->handle()), 0, 0, POSIX_FADV_DONTNEED);
  };
  for (const std::string& failure :
       detail::check_conformance(make_storage<storage::mmap>, folder.path(), drop_from_cache))
    FAIL_CHECK(failure);
}

TEST_CASE("a model whose name another file has taken is still the one that is read") {
  const scratch_folder folder;
  const sample_experts sample(folder.path());
  write_file(folder / "other", std::string(std::filesystem::file_size(sample.path(0)), '\0'));
  std::filesystem::rename(folder / "other", sample.path(0));
  storage::unbuffered storage(sample.context(0));
  CHECK(sample.matches({0, 3}, storage.take({0, 3}, read_purpose::decode)));
}

TEST_CASE("a disk that fills during a pack leaves the earlier pack, and nothing of the new one") {
  const scratch_folder folder;
  const sample_experts sample(folder.path());
  write_file(folder / pack_name, "STRATA-PACK\nearlier");
  rlimit usual{};
  REQUIRE(::getrlimit(RLIMIT_FSIZE, &usual) == 0);
  const rlimit small{100'000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  REQUIRE(::setrlimit(RLIMIT_FSIZE, &small) == 0);
  std::string problem;
  try {
    write_pack(sample.catalogue(), folder.path(), {});
  } catch (const error& failure) {
    problem = failure.what();
  }
  ::setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  CHECK(problem.find("cannot write") != std::string::npos);
  CHECK(read_file(folder / pack_name) == "STRATA-PACK\nearlier");
  CHECK(!std::filesystem::exists(folder / "experts.bin.incomplete"));
}

}  // namespace strata::test
