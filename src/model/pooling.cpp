#include "strata/model/pooling.hpp"

#include "strata/quant/decode.hpp"

namespace strata::detail {

pooling_type pooling_of(const model_description& model) {
  const metadata::entries& keys = model.files.front()->keys().all();
  const auto found = keys.find(model.architecture + ".pooling_type");
  const auto* type = found == keys.end() ? nullptr : std::get_if<std::int64_t>(&found->second);
  const bool known = type != nullptr && *type >= 0 && *type <= static_cast<int>(pooling_type::rank);
  return known ? static_cast<pooling_type>(*type) : pooling_type::none;
}

bool only_embeds(const model_description& model) {
  return pooling_of(model) != pooling_type::none && model.files.front()->find("output.weight") == nullptr;
}

std::vector<std::vector<float>> read_classifier(const model_description& model) {
  const model_file& source = *model.files.front();
  const tensor_info* tensor = source.find(classifier_tensor);
  if (!tensor) return {};
  const int width = model.shape.streams.width;
  std::vector<std::byte> packed(bytes_of(tensor->format, width));
  std::vector<std::vector<float>> rows(tensor->shape[1], std::vector<float>(width));
  for (std::size_t label = 0; label < rows.size(); ++label) {
    source.read(*tensor, label * packed.size(), packed);
    decode_row(tensor->format, packed.data(), width, rows[label].data());
  }
  return rows;
}

}  // namespace strata::detail
