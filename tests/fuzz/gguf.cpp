// Fuzzes the GGUF reader. The input is a GGUF file.

#include <algorithm>
#include <fstream>
#include <random>

#include "strata/gguf/model_file.hpp"
#include "strata/text/tokenizer.hpp"
#include "target.hpp"

namespace strata::test {
namespace {

struct scratch_file {
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("fuzz" + std::to_string(std::random_device()()) + ".gguf");

  ~scratch_file() {
    std::error_code ignored;
    std::filesystem::remove(path, ignored);
  }
};

}  // namespace

void fuzz(std::string_view input) {
  static const scratch_file scratch;
  std::ofstream(scratch.path, std::ios::binary) << input;
  const auto model = detail::model_file::open(scratch.path);
  for (const detail::tensor_info& tensor : model.tensors()) {
    require(tensor.offset <= input.size() && tensor.bytes <= input.size() - tensor.offset);
    require(model.find(tensor.name) == &tensor);
  }
  const tokenizer vocabulary(model.keys());
  vocabulary.decode(vocabulary.encode("Héllo, <|im_end|> 123"));
}

}  // namespace strata::test
