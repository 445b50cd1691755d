/// The bytes of a plain or compressed file, or of the members of an archive.
#pragma once

#include "base/pool.h"

typedef struct {
  const char *path;
  struct archive *archive;
  struct MfpGzipStream *gzip; ///< for a gzip file or a pipe
  int descriptor;
  int64_t decompressed_bytes;

  /// The file is regular, uncompressed and not an archive. Reads then cover [offset, end_offset).
  bool is_seekable;
  int64_t offset, end_offset, file_size;
} MfpByteInput;

/// Opens `path` until `pool` is destroyed. `input` must live as long.
PetscErrorCode MfpByteInputOpen(MfpPool pool, const char *path, MfpByteInput *input);

/// Advances to the next data file of an archive, and sets `name` to its path there. A file that is not an
/// archive has one member, whose `name` is nullptr. `found` is false after the last member.
PetscErrorCode MfpByteInputNextMember(MfpByteInput *input, const char **name, bool *found);

/// Reads up to `capacity` bytes of the current member. `count` is 0 at its end.
PetscErrorCode MfpByteInputRead(MfpByteInput *input, char *buffer, int64_t capacity, int64_t *count);

/// Reads the rest of a gzip stream, and fails if its checksum does not match or it is truncated.
PetscErrorCode MfpByteInputVerify(MfpByteInput *input);

/// Returns the offset after the first newline in [offset, limit), or else `limit`. Requires is_seekable.
int64_t MfpByteInputFindLineStart(const MfpByteInput *input, int64_t offset, int64_t limit);
