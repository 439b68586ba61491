#include "strata/model/identity.hpp"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>

#include "strata/core/sizes.hpp"
#include "strata/os/file_stamp.hpp"

namespace strata::detail {
namespace {

constexpr std::uint64_t largest_read_whole = 64 * mib;
constexpr std::uint64_t sample_bytes = 256;

/// A hash of values, in order.
class running_hash {
 public:
  template <class Value>
  void add(const Value& value) {
    if constexpr (std::is_same_v<Value, std::vector<std::string>>) {
      for (const std::string& item : value) add(item);
    } else if constexpr (std::ranges::contiguous_range<Value>) {
      add_bytes(std::as_bytes(std::span(value)));
    } else {
      add_bytes(std::as_bytes(std::span(&value, 1)));
    }
  }

  std::string text() const { return fmt::format("{:016x}", state_); }

 private:
  void add_bytes(std::span<const std::byte> bytes) {
    state_ = XXH3_64bits_withSeed(bytes.data(), bytes.size(), state_);
  }

  std::uint64_t state_ = 0;
};

std::vector<const tensor_info*> tensors_by_name(const model_file& file) {
  std::vector<const tensor_info*> tensors;
  for (const tensor_info& tensor : file.tensors()) tensors.push_back(&tensor);
  std::ranges::sort(tensors, {}, &tensor_info::name);
  return tensors;
}

bool is_read_whole(const model_file& file) {
  std::uint64_t bytes = 0;
  for (const tensor_info& tensor : file.tensors()) bytes += tensor.bytes;
  return bytes <= largest_read_whole;
}

/// From the middle of the tensor.
std::string sample_of(const model_file& file, const tensor_info& tensor) {
  std::string sample(std::min(sample_bytes, tensor.bytes), '\0');
  file.read(tensor, (tensor.bytes - sample.size()) / 2, std::as_writable_bytes(std::span(sample)));
  return sample;
}

void add_every_byte(running_hash& hash, const model_file& file, const tensor_info& tensor,
                    std::vector<std::byte>& buffer) {
  for (std::uint64_t offset = 0; offset < tensor.bytes; offset += buffer.size()) {
    buffer.resize(std::min(largest_read_whole, tensor.bytes - offset));
    file.read(tensor, offset, buffer);
    hash.add(buffer);
  }
}

std::string hash_contents(const model_file& file, bool reads_large_models) {
  running_hash hash;
  for (const auto& [key, value] : file.keys().all()) {
    if (key.starts_with("split.")) continue;
    hash.add(key);
    std::visit([&](const auto& held) { hash.add(held); }, value);
  }
  const bool whole = reads_large_models || is_read_whole(file);
  std::vector<std::byte> buffer;
  for (const tensor_info* tensor : tensors_by_name(file)) {
    hash.add(tensor->name);
    hash.add(tensor->format);
    hash.add(tensor->shape);
    if (whole) {
      add_every_byte(hash, file, *tensor, buffer);
    } else {
      hash.add(sample_of(file, *tensor));
    }
  }
  return hash.text();
}

running_hash hash_model(const model_description& model, const engine_options& options,
                        bool reads_large_models) {
  running_hash hash;
  for (const auto& file : model.files) hash.add(hash_contents(*file, reads_large_models));
  if (options.routing) hash.add(*options.routing);
  return hash;
}

}  // namespace

std::string digest_of(const model_file& file) { return hash_contents(file, false); }

std::string identity_of(const model_description& model, const engine_options& options) {
  running_hash hash = hash_model(model, options, false);
  for (const auto& each : model.files) {
    if (is_read_whole(*each)) continue;
    for (int index = 0; index < each->shard_count(); ++index) hash.add(identity_of(each->shard(index)));
  }
  return hash.text();
}

std::string portable_identity_of(const model_description& model, const engine_options& options) {
  return hash_model(model, options, true).text();
}

std::string version_1_digest_of(const model_file& file) {
  std::string identity;
  for (const tensor_info* tensor : tensors_by_name(file))
    identity += fmt::format("{} {} {}\n", tensor->name, static_cast<int>(tensor->format), tensor->bytes) +
                sample_of(file, *tensor);
  return fmt::format("{:016x}", XXH3_64bits(identity.data(), identity.size()));
}

}  // namespace strata::detail
