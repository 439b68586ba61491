#include <cstdio>

#include "decoders.hpp"

// libjpeg's headers need <cstdio> first, and jerror.h needs jpeglib.h.
#include <jpeglib.h>
//
#include <jerror.h>

namespace strata::detail {
namespace {

/// Each scan of a progressive file passes over the whole picture, so a small file with thousands of scans
/// could take minutes. Encoders write about ten.
constexpr int most_scans = 100;

/// Converts in place. CMYK files store each ink inverted, as Adobe's programs write them, so 255 is no ink.
void cmyk_to_rgb(bitmap& picture) {
  const std::uint8_t* const end = picture.pixels.get() + picture.bytes();
  std::uint8_t* out = picture.pixels.get();
  for (const std::uint8_t* in = out; in != end; in += 4) {
    const int black = in[3];
    for (int channel = 0; channel < 3; ++channel)
      *out++ = static_cast<std::uint8_t>((in[channel] * black + 127) / 255);
  }
  picture.channels = 3;
}

class jpeg_reader {
 public:
  explicit jpeg_reader(decoding& job) : job_(job) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_warning;
    progress_.progress_monitor = on_progress;
  }
  jpeg_reader(const jpeg_reader&) = delete;
  jpeg_reader& operator=(const jpeg_reader&) = delete;
  ~jpeg_reader() { jpeg_destroy_decompress(&jpeg_); }

  void run() {
    call([&] { read_header(); });
    const bool is_cmyk = jpeg_.out_color_space == JCS_CMYK;
    if (!is_cmyk) jpeg_.out_color_space = JCS_EXT_RGB;
    if (!job_.begin(jpeg_.image_width, jpeg_.image_height, is_cmyk ? 4 : 3)) return;
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (job_.exif.empty() && data.starts_with("Exif")) job_.exif = data;
    }
    call([&] { read_pixels(); });
    if (is_cmyk) cmyk_to_rgb(job_.picture);
  }

 private:
  void call(const std::function<void()>& calls) {
    if (!run_unless_jumped(escape_, calls)) job_.refuse(problem_);
  }

  void read_header() {
    jpeg_create_decompress(&jpeg_);
    jpeg_.progress = &progress_;
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(job_.file.data()), job_.file.size());
    if (!job_.header_only) jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&jpeg_, TRUE);
    may_lack_end_ = jpeg_has_multiple_scans(&jpeg_) == FALSE && jpeg_.arith_code == FALSE;
  }

  void read_pixels() {
    jpeg_start_decompress(&jpeg_);
    while (jpeg_.output_scanline < jpeg_.output_height) {
      JSAMPROW row = job_.picture.row(static_cast<int>(jpeg_.output_scanline));
      jpeg_read_scanlines(&jpeg_, &row, 1);
    }
  }

  static jpeg_reader& self(j_common_ptr jpeg) { return *static_cast<jpeg_reader*>(jpeg->client_data); }

  [[noreturn]] void give_up(const char* cause) {
    std::snprintf(problem_, sizeof problem_, "%s", cause);
    std::longjmp(escape_, 1);
  }

  [[noreturn]] static void on_error(j_common_ptr jpeg) {
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    self(jpeg).give_up(message);
  }

  /// libjpeg only warns of missing or garbled pixels, and paints them grey. Its other warnings are harmless.
  static void on_warning(j_common_ptr jpeg, int /*level*/) {
    const int code = jpeg->err->msg_code;
    if (code == JWRN_HIT_MARKER || (code == JWRN_JPEG_EOF && !self(jpeg).may_lack_end_))
      self(jpeg).give_up(cut_short);
    if (code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC) on_error(jpeg);
  }

  static void on_progress(j_common_ptr jpeg) {
    if (self(jpeg).jpeg_.input_scan_number > most_scans) self(jpeg).give_up("it has too many scans");
  }

  decoding& job_;
  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  /// In a file of one Huffman-coded scan, missing pixels have their own warning, so the end marker is not
  /// needed.
  bool may_lack_end_ = false;
  std::jmp_buf escape_{};
  char problem_[JMSG_LENGTH_MAX]{};
};

}  // namespace

void decode_jpeg(decoding& job) { jpeg_reader(job).run(); }

}  // namespace strata::detail
