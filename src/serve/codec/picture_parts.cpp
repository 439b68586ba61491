#include "codec/picture_parts.hpp"

#include "codec/attachments.hpp"

namespace strata::detail::serve {

std::string picture_file_in(const field& data) {
  const std::string_view text = data.text();
  const bool is_data_url = text.starts_with("data:");
  // Base64 has no colon, and every URL has one.
  if (!is_data_url && text.substr(0, 32).find(':') != std::string_view::npos)
    data.refuse("the picture itself in base64, since this server fetches no URL");
  std::optional<std::string> file = is_data_url ? from_data_url(text) : from_base64(text);
  if (!file) data.refuse("a picture in valid base64");
  return std::move(*file);
}

std::string picture_file_of_part(const field& part) {
  const field source = part["source"], url = part["image_url"];
  if (const field id = source["file_id"].otherwise(part["file_id"]))
    id.refuse("the picture itself in base64, since this server stores no files");
  if (source) return picture_file_in(source["url"].otherwise(source["data"]));
  return picture_file_in(url.is_object() ? url["url"] : part["image"].otherwise(url));
}

}  // namespace strata::detail::serve
