// own_storage FOLDER: tries a storage policy of one's own against the conformance suite, which writes its
// files there.

#include <iostream>
#include <strata/storage/conformance.hpp>
#include <strata/storage/expert_reader.hpp>
#include <strata/strata.hpp>

namespace {

/// Keeps nothing: it reads an expert each time that one is wanted. It is an `engine`'s first argument as it
/// stands.
class read_on_demand {
 public:
  explicit read_on_demand(const strata::storage_context& context) : files_(context) {}

  static void submit(std::span<const strata::expert_id> /*batch*/, strata::read_purpose /*why*/) {}
  static bool ready(strata::expert_id /*id*/) { return false; }

  strata::expert_lease take(strata::expert_id id, strata::read_purpose /*why*/) const {
    const auto bytes = std::make_shared<std::vector<std::byte>>(files_.bytes_of(id));
    strata::expert_lease lease = files_.read(id, *bytes);
    lease.hold = bytes;
    return lease;
  }

 private:
  strata::expert_reader files_;
};

}  // namespace

int main(int count, char** words) try {
  if (count != 2) throw strata::usage_error("usage: own_storage FOLDER");
  const std::vector<std::string> broken = strata::check_conformance<read_on_demand>(words[1]);
  for (const std::string& promise : broken) std::cout << promise << '\n';
  std::cout << (broken.empty() ? "It conforms.\n" : "It does not conform.\n");
  return broken.empty() ? 0 : 1;
} catch (const std::exception& problem) {
  std::cerr << problem.what() << '\n';
  return 1;
}
