#include "io/text/source.h"

#include "io/limits.h"
#include "io/text/names.h"
#include "io/text/paths.h"
#include "io/text/scan.h"

#include <errno.h>
#include <string.h>

enum { BLOCK_BYTES = 1 << 16, MAX_UTF8_EXPANSION = 4 }; // in bytes, from any encoding to UTF-8

// Raises an encoding error at the line that contains `end`.
static PetscErrorCode RaiseDecodeError(MfpSource *source, const char *end)
{
  PetscFunctionBegin;
  source->line++;
  for (const char *p = source->text + source->next_offset; p < end; p++) source->line += *p == '\n';
  MfpCheckAt(false, source, "this is not %s text; %s", source->encoding ? source->encoding : "UTF-8",
             source->encoding
                 ? "if it is text, name its encoding in data.encoding, such as WINDOWS-1252 or UTF-16"
                 : "save the file as UTF-8");
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Returns true if every byte is from 1 to 127.
static bool IsAscii(const char *text, size_t length)
{
  signed char min_byte = 1;
#pragma omp simd reduction(min : min_byte)
  for (size_t i = 0; i < length; i++) min_byte = PetscMin(min_byte, (signed char)text[i]);
  return min_byte > 0;
}

// Converts CRLF and CR to LF, and returns the new end.
static char *NormalizeLineEndings(char *start, char *end, bool *after_return)
{
  if (!*after_return && !memchr(start, '\r', (size_t)(end - start))) return end;
  char *output = start;
  for (const char *p = start; p < end; p++) {
    const char c = *p;
    if (c != '\n' || !*after_return) *output++ = (char)(c == '\r' ? '\n' : c);
    *after_return = c == '\r';
  }
  return output;
}

static PetscErrorCode ReadBlock(MfpSource *source)
{
  int64_t read_count;

  PetscFunctionBegin;
  PetscCall(MfpByteInputRead(source->input, source->raw + source->raw_length,
                             BLOCK_BYTES - source->raw_length, &read_count));
  source->at_end = read_count == 0;
  PetscCall(MfpProgressUpdate(&source->progress, (source->read_bytes += read_count) >> 20));

  size_t remaining = (size_t)(source->raw_length + read_count), capacity = MAX_UTF8_EXPANSION * remaining;
  PetscCall(
      MfpGrowArray(source->pool, source->length + (int64_t)capacity + 1 + MFP_SCAN_PADDING, &source->text));
  char *from = source->raw, *start = source->text + source->length, *end = start;
  if (source->is_utf8 && IsAscii(from, remaining)) {
    end = mempcpy(start, from, remaining);
    remaining = 0;
  } else {
    const bool is_invalid = iconv(source->converter, &from, &remaining, &end, &capacity) == (size_t)-1 &&
                            (errno != EINVAL || source->at_end);
    const char *zero = memchr(start, 0, (size_t)(end - start));
    if (is_invalid || zero) PetscCall(RaiseDecodeError(source, zero ? zero : end));
  }
  memmove(source->raw, from, remaining);
  source->raw_length = (int64_t)remaining;
  source->length = NormalizeLineEndings(start, end, &source->after_carriage_return) - source->text;
  PetscFunctionReturn(PETSC_SUCCESS);
}

static void DiscardConsumedLines(MfpSource *source)
{
  if (source->is_marked || source->next_offset == 0) return;
  memmove(source->text, source->text + source->next_offset, (size_t)(source->length - source->next_offset));
  source->length -= source->next_offset;
  source->searched_offset -= source->next_offset;
  source->next_offset = 0;
}

// Reads until the buffer holds the next newline. `end` points to it, or is nullptr at the end of the source.
static PetscErrorCode FindLineEnd(MfpSource *source, char **end)
{
  PetscFunctionBegin;
  while (!(*end = memchr(source->text + source->searched_offset, '\n',
                         (size_t)(source->length - source->searched_offset)))) {
    source->searched_offset = source->length;
    if (source->at_end) {
      if (source->next_offset == source->length) PetscFunctionReturn(PETSC_SUCCESS);
      source->text[source->length++] = '\n';
      continue;
    }
    MfpCheck(source->length - source->next_offset <= (int64_t)MFP_MAX_LINE_MIB << 20, PETSC_COMM_SELF,
             "%s:%" PRId64 ": the line is longer than the limit of %d MiB", source->path, source->line + 1,
             MFP_MAX_LINE_MIB);
    DiscardConsumedLines(source);
    PetscCall(ReadBlock(source));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSourceReadLine(MfpSource *source, char **line)
{
  char *end;

  PetscFunctionBegin;
  PetscCall(FindLineEnd(source, &end));
  if (!(*line = end)) PetscFunctionReturn(PETSC_SUCCESS);
  *end = '\0';
  *line = source->text + source->next_offset;
  if (**line == '\xef' && !strncmp(*line, "\ufeff", 3)) *line += 3; // concatenated files keep their BOMs
  source->searched_offset = source->next_offset = end + 1 - source->text;
  source->line++;
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSourcePeekLines(MfpSource *source, const char **text, int *length)
{
  char *end;

  PetscFunctionBegin;
  PetscCall(FindLineEnd(source, &end));
  *text = source->text + source->next_offset;
  if (end) end = memrchr(end, '\n', (size_t)PetscMin(source->text + source->length - end, BLOCK_BYTES));
  *length = end ? (int)(end + 1 - *text) : 0;
  PetscFunctionReturn(PETSC_SUCCESS);
}

void MfpSourceSkipLines(MfpSource *source, int length, int line_count)
{
  source->searched_offset = source->next_offset += length;
  source->line += line_count;
}

bool MfpSourceIsSeekable(const MfpSource *source)
{
  return source->input->is_seekable && source->is_utf8;
}

void MfpSourceSeek(MfpSource *source, int64_t offset, int64_t end_offset, int64_t line)
{
  source->input->offset = offset, source->input->end_offset = end_offset;
  source->raw_length = source->length = source->next_offset = source->searched_offset = 0;
  source->at_end = source->after_carriage_return = false;
  source->line = line;
}

void MfpSourceSetEnd(MfpSource *source, int64_t end_offset)
{
  source->at_end &= end_offset == source->input->offset;
  source->input->end_offset = end_offset;
}

void MfpSourceExtend(MfpSource *source)
{
  const MfpByteInput *input = source->input;
  if (input->is_seekable)
    MfpSourceSetEnd(source, MfpByteInputFindLineStart(input, input->end_offset, input->file_size));
}

void MfpSourceMark(MfpSource *source)
{
  source->is_marked = true;
  source->marked_offset = source->next_offset;
  source->marked_line = source->line;
}

void MfpSourceRewind(MfpSource *source)
{
  for (char *p = source->text + source->marked_offset; p < source->text + source->next_offset; p++) {
    p += strlen(p);
    *p = '\n';
  }
  source->is_marked = false;
  source->searched_offset = source->next_offset = source->marked_offset;
  source->line = source->marked_line;
}

char *MfpStringTrim(char *text)
{
  char *end = text + strlen(text);
  while (end > text) {
    if (end[-1] == ' ' || end[-1] == '\t') end--;
    else if (end - text >= 2 && end[-2] == '\xc2' && end[-1] == '\xa0') end -= 2;
    else break;
  }
  *end = '\0';
  while (*text == ' ' || *text == '\t' || (text[0] == '\xc2' && text[1] == '\xa0'))
    text += 1 + (*text == '\xc2');
  return text;
}

static PetscErrorCode CloseConverter(void *converter)
{
  iconv_close(converter);
  return PETSC_SUCCESS;
}

static PetscErrorCode ReadMembers(MfpPool pool, MfpByteInput *input, const char *encoding,
                                  PetscErrorCode (*read)(MfpSource *, void *), void *context)
{
  MfpSource common = {.path = input->path,
                      .input = input,
                      .encoding = encoding,
                      .progress = MfpProgressBegin(PETSC_COMM_SELF, "MiB of text", 0, 0)};
  const char *name;
  bool found;

  PetscFunctionBegin;
  common.is_utf8 = !encoding || MfpWordIsInList(encoding, "utf-8|utf8|utf-8-sig");
  common.converter = iconv_open("UTF-8", common.is_utf8 ? "UTF-8" : encoding);
  MfpCheck(common.converter != (iconv_t)-1, PETSC_COMM_SELF,
           "data.encoding = %s is not a known encoding; `iconv -l` lists them", encoding);
  PetscCall(MfpPoolDefer(pool, CloseConverter, common.converter));
  PetscCall(MfpAllocate(pool, BLOCK_BYTES, &common.raw));
  PetscCall(MfpByteInputNextMember(input, &name, &found));
  MfpCheck(found, PETSC_COMM_SELF, "%s holds no data files", input->path);
  while (found) {
    MfpSource source = common;
    PetscCall(MfpPoolCreate(pool, &source.pool));
    if (name) PetscCall(MfpFormatString(source.pool, &source.path, "%s/%s", input->path, name));
    MfpCheck(!name || !MfpPathIsCompressed(name), PETSC_COMM_SELF,
             "%s is packed inside another archive; unpack the outer one first", source.path);
    PetscCall(MfpGrowArray(source.pool, 1 + MFP_SCAN_PADDING, &source.text));
    iconv(source.converter, nullptr, nullptr, nullptr, nullptr);
    PetscCall(read(&source, context));
    PetscCall(MfpPoolDestroy(&source.pool));
    common.progress = source.progress, common.read_bytes = source.read_bytes;
    if (!name) break;
    PetscCall(MfpByteInputNextMember(input, &name, &found));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpSourceForEach(const char *path, const char *encoding,
                                PetscErrorCode (*read)(MfpSource *, void *), void *context)
{
  MfpPool pool;
  MfpByteInput input;

  PetscFunctionBegin;
  MfpCheck(
      !MfpPathHasExtension(path, "xlsx|xlsm|xls|ods|numbers|parquet|feather|npy|npz|mat|pkl|rds|rdata|json"),
      PETSC_COMM_SELF, "%s is in a format that cannot be read; save it as CSV", path);
  PetscCall(MfpPoolCreate(nullptr, &pool));
  PetscErrorCode error_code = MfpByteInputOpen(pool, path, &input);
  if (!error_code) {
    error_code = ReadMembers(pool, &input, encoding, read, context);
    // Corruption is the real cause of an error in the text that it has changed.
    if ((!error_code || error_code == PETSC_ERR_USER_INPUT) && MfpByteInputVerify(&input))
      error_code = PETSC_ERR_USER_INPUT;
  }
  PetscCall(MfpPoolDestroy(&pool));
  PetscFunctionReturn(error_code);
}
