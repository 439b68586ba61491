// Checks that the kernels never read outside the weights that they are given.

#include <sys/mman.h>

#include "cpu/samples.hpp"
#include "strata/os/pages.hpp"

using namespace strata::test;

namespace {

/// A copy of some bytes between two unreadable guard pages.
class fenced_bytes {
 public:
  fenced_bytes(const std::vector<std::byte>& bytes, bool at_end)
      : pages_(round_up(bytes.size(), page_size()) + 2 * page_size()) {
    std::byte* last_page = pages_.data() + pages_.size() - page_size();
    data_ = at_end ? last_page - bytes.size() : pages_.data() + page_size();
    std::memcpy(data_, bytes.data(), bytes.size());
    for (std::byte* page : {pages_.data(), last_page}) REQUIRE(mprotect(page, page_size(), PROT_NONE) == 0);
  }
  std::byte* data() const { return data_; }

 private:
  page_buffer pages_;
  std::byte* data_;
};

}  // namespace

TEST_CASE("no kernel reads outside its weights") {
  std::mt19937 random(6);
  cpu::thread_pool pool(1);
  for (const weight_format format : all_formats) {
    const int columns = std::max(8, geometry_of(format).weights);
    const auto input = random_values(columns, random);
    for (const int rows : {3, 16}) {
      auto bytes = random_weights(format, rows * columns, random);
      const fenced_bytes copies[] = {{bytes, false}, {bytes, true}};
      for (const char* name :
           {"scalar", "avx", "avx2", "avx2-vnni", "avx512", "avx512-vnni", "avx512-vbmi"}) {
        if (cpu::kernels_named(name) == nullptr) continue;
        cpu::matmuls matmuls(pool, *cpu::kernels_named(name));
        const auto expected = project(matmuls, {bytes.data(), format, rows, columns}, input);
        for (const fenced_bytes& copy : copies)
          CHECK(same_bits(project(matmuls, {copy.data(), format, rows, columns}, input), expected));
      }
    }
  }
}
