/// Reads plain, compressed and archived text files as lines of UTF-8. Nothing here is collective.
#pragma once

#include "base/progress.h"
#include "io/text/byte_input.h"

#include <iconv.h>

typedef struct {
  const char *path;
  int64_t line;
} MfpLocation;

/// Fails with "file:line: message". `location` points to any struct with a `path` and a `line`.
#define MfpCheckAt(condition, location, format, ...)                                                  \
  MfpCheck(condition, PETSC_COMM_SELF, "%s:%" PRId64 ": " format, (location)->path, (location)->line, \
           ##__VA_ARGS__)

typedef struct {
  MfpPool pool;     ///< lives while this file is read
  const char *path; ///< "archive/member" for an archive member
  int64_t line;     ///< the number of the most recently read line

  MfpByteInput *input;
  MfpProgress progress;
  const char *encoding; ///< nullptr if no deck key sets the encoding
  iconv_t converter;
  bool is_utf8, at_end, after_carriage_return, is_marked;
  char *raw, *text; ///< input bytes before and after conversion to UTF-8
  int64_t raw_length, length, next_offset, searched_offset, marked_offset, marked_line, read_bytes;
} MfpSource;

/// Calls `read` for the file, or for each data file in it if it is an archive.
PetscErrorCode MfpSourceForEach(const char *path, const char *encoding,
                                PetscErrorCode (*read)(MfpSource *, void *), void *context);

/// Reads the next line without its terminator, or nullptr at the end. The line is valid until the next call
/// and may be modified unless the source is marked. MFP_SCAN_PADDING bytes after it are readable.
PetscErrorCode MfpSourceReadLine(MfpSource *source, char **line);

/// Sets text [length] to some of the next lines, each with its newline, without consuming them. `length` is 0
/// at the end. MFP_SCAN_PADDING bytes after the text are readable.
PetscErrorCode MfpSourcePeekLines(MfpSource *source, const char **text, int *length);

/// Consumes the first `line_count` lines, of `length` bytes in all, that MfpSourcePeekLines gave.
void MfpSourceSkipLines(MfpSource *source, int length, int line_count);

/// Returns true if the source is an uncompressed UTF-8 file, so that any line start is a valid position.
bool MfpSourceIsSeekable(const MfpSource *source);

/// Restricts a seekable source to the bytes [offset, end_offset), which start after `line`.
void MfpSourceSeek(MfpSource *source, int64_t offset, int64_t end_offset, int64_t line);

/// Moves the upper limit of MfpSourceSeek to `end_offset`, or one line further.
void MfpSourceSetEnd(MfpSource *source, int64_t end_offset);
void MfpSourceExtend(MfpSource *source);

/// Buffers all lines from the current position, so that MfpSourceRewind can return to it once.
void MfpSourceMark(MfpSource *source);
void MfpSourceRewind(MfpSource *source);

/// Removes leading and trailing spaces, no-break spaces and tabs, in place.
char *MfpStringTrim(char *text);
