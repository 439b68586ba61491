#include <gif_lib.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "decoders.hpp"

namespace strata::detail {
namespace {

/// An interlaced frame stores its rows in four passes.
struct gif_pass {
  int first, step;
};

class gif_reader {
 public:
  explicit gif_reader(decoding& job) : job_(job), rest_(job.file) {
    int problem = 0;
    gif_ = DGifOpen(this, on_read, &problem);
    if (gif_ == nullptr) refuse(problem);
  }
  gif_reader(const gif_reader&) = delete;
  gif_reader& operator=(const gif_reader&) = delete;
  ~gif_reader() { DGifCloseFile(gif_, nullptr); }

  void run() {
    find_first_frame();
    const GifImageDesc& frame = gif_->Image;
    if (frame.Width < 1 || frame.Height < 1) job_.refuse("it has no pixels");
    if (!job_.begin(std::max(gif_->SWidth, frame.Left + frame.Width),
                    std::max(gif_->SHeight, frame.Top + frame.Height), 4))
      return;
    std::memset(job_.picture.pixels.get(), 0,
                job_.picture.bytes());  // All is transparent until it is painted.
    if (!frame.Interlace) return read_rows({0, 1});
    for (const gif_pass pass : {gif_pass{0, 8}, {4, 8}, {2, 4}, {1, 2}}) read_rows(pass);
  }

 private:
  void find_first_frame() {
    for (GifRecordType record{};;) {
      check(DGifGetRecordType(gif_, &record));
      if (record == IMAGE_DESC_RECORD_TYPE) return check(DGifGetImageHeader(gif_));
      if (record != EXTENSION_RECORD_TYPE) job_.refuse("it has no frame");
      int code = 0;
      GifByteType* block = nullptr;  // Its first byte is its length.
      check(DGifGetExtension(gif_, &code, &block));
      if (GraphicsControlBlock control; code == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
                                        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK)
        transparent_ = control.TransparentColor;
      while (block != nullptr) check(DGifGetExtensionNext(gif_, &block));
    }
  }

  void read_rows(gif_pass pass) {
    const GifImageDesc& frame = gif_->Image;
    const ColorMapObject* palette = frame.ColorMap != nullptr ? frame.ColorMap : gif_->SColorMap;
    if (palette == nullptr) job_.refuse("it has no palette");
    std::vector<GifPixelType> indices(frame.Width);
    for (int row = pass.first; row < frame.Height; row += pass.step) {
      check(DGifGetLine(gif_, indices.data(), frame.Width));
      std::uint8_t* out = job_.picture.row(frame.Top + row) + 4 * frame.Left;
      for (const int index : indices) {
        const GifColorType colour = index < palette->ColorCount ? palette->Colors[index] : GifColorType{};
        *out++ = colour.Red;
        *out++ = colour.Green;
        *out++ = colour.Blue;
        *out++ = index == transparent_ ? 0 : 255;
      }
    }
  }

  void check(int status) const {
    if (status != GIF_OK) refuse(gif_->Error);
  }

  [[noreturn]] void refuse(int code) const {
    const char* cause = code == D_GIF_ERR_READ_FAILED ? cut_short : GifErrorString(code);
    job_.refuse(cause != nullptr ? cause : "it is damaged");
  }

  static int on_read(GifFileType* gif, GifByteType* out, int count) {
    std::string_view& rest = static_cast<gif_reader*>(gif->UserData)->rest_;
    const std::size_t copied = rest.copy(reinterpret_cast<char*>(out), count);
    rest.remove_prefix(copied);
    return static_cast<int>(copied);
  }

  decoding& job_;
  std::string_view rest_;
  GifFileType* gif_ = nullptr;
  int transparent_ = NO_TRANSPARENT_COLOR;
};

}  // namespace

void decode_gif(decoding& job) { gif_reader(job).run(); }

}  // namespace strata::detail
