#include "io/text/byte_input.h"

#include "io/limits.h"
#include "io/text/paths.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

enum { BLOCK_BYTES = 1 << 16 };

// libarchive does not verify gzip's checksum, so zlib decompresses for it. gzread would not do: it takes a
// member that is corrupt near its start for trailing garbage, and ends without an error.
typedef struct MfpGzipStream {
  z_stream stream;
  int status;
  bool is_compressed, is_in_member;
  int64_t compressed_bytes, inflated_bytes;
  unsigned char input[BLOCK_BYTES], output[BLOCK_BYTES];
} MfpGzipStream;

// Reads more input if none is left, and returns the number of available bytes.
static unsigned RefillInput(const MfpByteInput *input)
{
  MfpGzipStream *gzip = input->gzip;
  if (gzip->stream.avail_in) return gzip->stream.avail_in;
  const ssize_t count = read(input->descriptor, gzip->stream.next_in = gzip->input, BLOCK_BYTES);
  if (count < 0) gzip->status = Z_ERRNO;
  gzip->compressed_bytes += gzip->stream.avail_in = (unsigned)PetscMax(count, 0);
  return gzip->stream.avail_in;
}

// Passes an uncompressed pipe through. Only zeros may lie between and after the members.
static la_ssize_t ReadGzipBlock(struct archive *, void *context, const void **block)
{
  MfpGzipStream *gzip = ((MfpByteInput *)context)->gzip;
  z_stream *stream = &gzip->stream;
  if (!gzip->is_compressed) {
    const unsigned count = RefillInput(context);
    *block = gzip->input, stream->avail_in = 0;
    return gzip->status == Z_OK ? (la_ssize_t)count : -1;
  }
  *block = stream->next_out = gzip->output, stream->avail_out = BLOCK_BYTES;
  while (stream->avail_out && (RefillInput(context) || gzip->is_in_member) && gzip->status == Z_OK) {
    if (!gzip->is_in_member && !*stream->next_in) {
      stream->next_in++, stream->avail_in--;
      continue;
    }
    gzip->status = inflate(stream, Z_NO_FLUSH);
    if (!(gzip->is_in_member = gzip->status != Z_STREAM_END)) gzip->status = inflateReset(stream);
  }
  gzip->inflated_bytes += BLOCK_BYTES - stream->avail_out;
  return gzip->status == Z_OK ? BLOCK_BYTES - (la_ssize_t)stream->avail_out : -1;
}

static PetscErrorCode CheckGzipStatus(const MfpByteInput *input)
{
  const int status = input->gzip ? input->gzip->status : Z_OK;

  PetscFunctionBegin;
  MfpCheck(status == Z_OK, PETSC_COMM_SELF, "cannot read %s: %s", input->path,
           status == Z_ERRNO       ? strerror(errno)
           : status == Z_BUF_ERROR ? "the gzip stream is truncated"
                                   : "the gzip stream is corrupt, or does not match its checksum");
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode RaiseArchiveError(const MfpByteInput *input)
{
  const char *cause = archive_error_string(input->archive);

  PetscFunctionBegin;
  PetscCall(CheckGzipStatus(input));
  MfpRaiseError(PETSC_COMM_SELF, "cannot read %s: %s", input->path,
                cause ? cause : "it is corrupt or truncated");
}

static bool IsWithinCompressionRatio(const MfpByteInput *input, int64_t decompressed_bytes)
{
  const int64_t compressed_bytes = input->gzip ? input->gzip->compressed_bytes - input->gzip->stream.avail_in
                                               : archive_filter_bytes(input->archive, -1);
  return decompressed_bytes <= MFP_BASE_DECOMPRESSED_BYTES + MFP_MAX_COMPRESSION_RATIO * compressed_bytes;
}

static PetscErrorCode CloseInput(void *context)
{
  MfpByteInput *input = context;
  archive_read_free(input->archive);
  if (input->gzip) inflateEnd(&input->gzip->stream);
  free(input->gzip);
  close(input->descriptor);
  return PETSC_SUCCESS;
}

PetscErrorCode MfpByteInputOpen(MfpPool pool, const char *path, MfpByteInput *input)
{
  static int (*const supports[])(struct archive *) = {
      archive_read_support_filter_bzip2, archive_read_support_filter_xz,  archive_read_support_filter_zstd,
      archive_read_support_format_tar,   archive_read_support_format_zip, archive_read_support_format_raw,
      archive_read_support_format_empty};
  struct stat status;
  char magic[2] = {0};

  PetscFunctionBegin;
  *input = (MfpByteInput){.path = path, .descriptor = open(path, O_RDONLY | O_CLOEXEC)};
  MfpCheck(input->descriptor >= 0, PETSC_COMM_SELF, "cannot read %s: %s", path, strerror(errno));
  input->archive = archive_read_new();
  PetscCall(MfpPoolDefer(pool, CloseInput, input));
  PetscCheck(input->archive, PETSC_COMM_SELF, PETSC_ERR_MEM, "no memory to open %s", path);
  for (size_t k = 0; k < sizeof supports / sizeof *supports; k++) supports[k](input->archive);
  input->is_seekable = !fstat(input->descriptor, &status) && S_ISREG(status.st_mode) &&
                       pread(input->descriptor, magic, 2, 0) >= 0 && memcmp(magic, "\x1f\x8b", 2) != 0;
  if (input->is_seekable) {
    input->end_offset = input->file_size = status.st_size;
    if (archive_read_open_fd(input->archive, input->descriptor, BLOCK_BYTES))
      PetscCall(RaiseArchiveError(input));
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  constexpr int gzip_window_bits = 16 + MAX_WBITS;
  input->gzip = calloc(1, sizeof *input->gzip);
  PetscCheck(input->gzip && inflateInit2(&input->gzip->stream, gzip_window_bits) == Z_OK, PETSC_COMM_SELF,
             PETSC_ERR_MEM, "no memory to open %s", path);
  input->gzip->is_compressed = RefillInput(input) && *input->gzip->input == 0x1f;
  if (archive_read_open(input->archive, input, nullptr, ReadGzipBlock, nullptr))
    PetscCall(RaiseArchiveError(input));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// libarchive converts member names to the locale's encoding, which fails for non-ASCII names in the C locale.
static int ReadMemberHeader(struct archive *archive, const char **name)
{
  struct archive_entry *entry;
  const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr), previous_locale = uselocale(utf8);
  const int status = archive_read_next_header(archive, &entry);
  const bool is_file =
      (status == ARCHIVE_OK || status == ARCHIVE_WARN) && archive_entry_filetype(entry) == AE_IFREG;
  *name = is_file ? archive_entry_pathname(entry) : nullptr;
  uselocale(previous_locale);
  if (utf8) freelocale(utf8);
  return status;
}

PetscErrorCode MfpByteInputNextMember(MfpByteInput *input, const char **name, bool *found)
{
  PetscFunctionBegin;
  for (;;) {
    const int status = ReadMemberHeader(input->archive, name);
    const int format = archive_format(input->archive);
    if (status < ARCHIVE_WARN) PetscCall(RaiseArchiveError(input));
    MfpCheck(format != ARCHIVE_FORMAT_EMPTY, PETSC_COMM_SELF, "%s is empty", input->path);
    input->is_seekable &= format == ARCHIVE_FORMAT_RAW && archive_filter_count(input->archive) == 1;
    if (format == ARCHIVE_FORMAT_RAW) *name = nullptr;
    *found = status != ARCHIVE_EOF;
    if (!*found || format == ARCHIVE_FORMAT_RAW || (*name && MfpPathIsDataFile(*name))) break;
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpByteInputRead(MfpByteInput *input, char *buffer, int64_t capacity, int64_t *count)
{
  PetscFunctionBegin;
  if (input->is_seekable) {
    *count = pread(input->descriptor, buffer, (size_t)PetscMin(capacity, input->end_offset - input->offset),
                   input->offset);
    MfpCheck(*count >= 0, PETSC_COMM_SELF, "cannot read %s: %s", input->path, strerror(errno));
    input->offset += *count;
    PetscFunctionReturn(PETSC_SUCCESS);
  }
  *count = archive_read_data(input->archive, buffer, (size_t)capacity);
  if (*count < 0) PetscCall(RaiseArchiveError(input));
  input->decompressed_bytes += *count;
  MfpCheck(IsWithinCompressionRatio(input, input->decompressed_bytes), PETSC_COMM_SELF,
           "%s unpacks to over %d times its size, which is the limit; unpack it first", input->path,
           MFP_MAX_COMPRESSION_RATIO);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpByteInputVerify(MfpByteInput *input)
{
  if (!input->gzip || !input->gzip->is_compressed) return PETSC_SUCCESS;
  while (IsWithinCompressionRatio(input, input->gzip->inflated_bytes) &&
         ReadGzipBlock(nullptr, input, &(const void *){nullptr}) > 0) {
  }
  return CheckGzipStatus(input);
}

int64_t MfpByteInputFindLineStart(const MfpByteInput *input, int64_t offset, int64_t limit)
{
  char block[1 << 14];
  for (ssize_t count; offset < limit && (count = pread(input->descriptor, block, sizeof block, offset)) > 0;
       offset += count) {
    const char *newline = memchr(block, '\n', (size_t)count);
    if (newline) return PetscMin(offset + (newline - block) + 1, limit);
  }
  return limit;
}
