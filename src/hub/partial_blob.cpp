#include "partial_blob.hpp"

#include <algorithm>

#include "strata/core/sizes.hpp"
#include "strata/os/file.hpp"

namespace strata::detail {

partial_blob::partial_blob(const std::filesystem::path& target, std::uint64_t full_size)
    : checksum_(target.filename().string()),
      full_size_(full_size),
      out_(target, staged_file::mode::resumable),
      digest_(fresh_digest()) {
  if (size() > full_size) restart();
  if (size() == 0) return;
  const file earlier(staged_file::temporary_name(target));
  std::string chunk;
  for (std::uint64_t at = 0; at < size(); at += chunk.size()) {
    chunk.resize(std::min(mib, size() - at));
    earlier.read_at(at, std::as_writable_bytes(std::span(chunk)));
    digest_.add(chunk);
  }
}

std::uint64_t partial_blob::bytes_missing(const std::filesystem::path& target, std::uint64_t full_size) {
  std::error_code problem;
  const std::uint64_t present = std::filesystem::file_size(staged_file::temporary_name(target), problem);
  return problem ? full_size : left_of(full_size, present);
}

digest partial_blob::fresh_digest() const {
  constexpr std::size_t sha256_digits = 64;
  if (checksum_.size() == sha256_digits) return digest(digest::algorithm::sha256);
  digest git_object(digest::algorithm::sha1);
  git_object.add("blob " + std::to_string(full_size_) + '\0');
  return git_object;
}

void partial_blob::append(std::string_view bytes) {
  out_.append(std::as_bytes(std::span(bytes)));
  digest_.add(bytes);
}

void partial_blob::restart() {
  out_.clear();
  digest_ = fresh_digest();
}

bool partial_blob::commit_if_intact() {
  if (digest_.finish() != checksum_) {
    restart();
    return false;
  }
  out_.commit();
  return true;
}

}  // namespace strata::detail
