#include <png.h>

#include <cstdio>
#include <cstring>
#include <new>

#include "decoders.hpp"

namespace strata::detail {
namespace {

class png_reader {
 public:
  explicit png_reader(decoding& job)
      : job_(job),
        rest_(job.file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error,
                                    [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  png_reader(const png_reader&) = delete;
  png_reader& operator=(const png_reader&) = delete;
  ~png_reader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  void run() {
    if (info_ == nullptr) throw std::bad_alloc();
    call([&] { read_header(); });
    const bool has_alpha = (png_get_color_type(png_, info_) & PNG_COLOR_MASK_ALPHA) != 0 ||
                           png_get_valid(png_, info_, PNG_INFO_tRNS) != 0;
    if (!job_.begin(png_get_image_width(png_, info_), png_get_image_height(png_, info_), has_alpha ? 4 : 3))
      return;
    call([&] { read_pixels(); });
    // EXIF data may follow the pixels. The picture is whole by now, so damage here does not matter.
    run_unless_jumped(escape_, [&] { png_read_end(png_, info_); });
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) != 0) job_.exif.assign(exif, exif + size);
  }

 private:
  void call(const std::function<void()>& calls) {
    if (!run_unless_jumped(escape_, calls)) job_.refuse(problem_);
  }

  void read_header() {
    png_set_read_fn(png_, this, on_read);
    // Skips every optional chunk but transparency and EXIF. Text and colour profiles are compressed, and a
    // small file could expand them to gigabytes.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"),
                                1);
    png_read_info(png_, info_);
  }

  void read_pixels() {
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    if (png_get_rowbytes(png_, info_) != job_.picture.row_bytes()) png_error(png_, "an unusual pixel format");
    for (int pass = 0; pass < passes; ++pass)
      for (int row = 0; row < job_.picture.height; ++row) png_read_row(png_, job_.picture.row(row), nullptr);
  }

  static void on_read(png_structp png, png_bytep out, std::size_t count) {
    std::string_view& rest = static_cast<png_reader*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, cut_short);
    std::memcpy(out, rest.data(), count);
    rest.remove_prefix(count);
  }

  [[noreturn]] static void on_error(png_structp png, png_const_charp message) {
    png_reader& self = *static_cast<png_reader*>(png_get_error_ptr(png));
    std::snprintf(self.problem_, sizeof self.problem_, "%s", message);
    std::longjmp(self.escape_, 1);
  }

  decoding& job_;
  std::string_view rest_;
  std::jmp_buf escape_{};
  char problem_[200]{};
  png_structp png_;
  png_infop info_;
};

}  // namespace

void decode_png(decoding& job) { png_reader(job).run(); }

}  // namespace strata::detail
