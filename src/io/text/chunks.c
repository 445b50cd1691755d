#include "io/text/chunks.h"

#include <string.h>

enum { CHUNK_BYTES = 1 << 20, MAX_MESSAGE_BYTES = 1 << 30 };

typedef struct {
  int64_t chunk_count; // 0 stops the servers
  int64_t first_offset, file_size;
  int rank_count;
  char path[PETSC_MAX_PATH_LEN];
} ChunkJob;

typedef struct {
  bool is_valid;
  int64_t offset, end_offset, line_count;
  int64_t byte_counts[MFP_CHUNK_ARRAY_COUNT];
} ChunkHeader;

struct MfpChunkServer {
  MPI_Comm comm;
  int rank;
  ChunkJob job;
  int64_t next_chunk;
  MfpSource *source;
  PetscErrorCode (*open)(MfpChunkServer *, MfpSource *, const void *);
  const void *context;
};

// Rank 0 appends every chunk, so it parses half as many as each other rank.
static int GetOwner(const ChunkJob *job, int64_t index)
{
  const int position = (int)(index % (2 * job->rank_count - 1));
  return position < job->rank_count ? position : position - job->rank_count + 1;
}

// Chunk `index` starts after the first newline at or beyond this offset.
static int64_t GetBoundary(const ChunkJob *job, int64_t index)
{
  return index == job->chunk_count ? job->file_size : job->first_offset + index * CHUNK_BYTES;
}

static int64_t FindChunkEnd(const ChunkJob *job, const MfpSource *source, int64_t index)
{
  return MfpByteInputFindLineStart(source->input, GetBoundary(job, index + 1), job->file_size);
}

// Leaves the header invalid if no line starts in the chunk, or on an error, which rank 0 then meets too.
static void ParseChunk(const MfpChunkServer *server, PetscErrorCode (*parse)(void *, MfpParsedChunk *),
                       void *context, ChunkHeader *header, MfpParsedChunk *chunk)
{
  MfpSource *source = server->source;
  const int64_t index = server->next_chunk, limit = GetBoundary(&server->job, index + 1);
  header->offset = MfpByteInputFindLineStart(source->input, GetBoundary(&server->job, index), limit);
  if (header->offset == limit) return;
  MfpSourceSeek(source, header->offset, FindChunkEnd(&server->job, source, index), 0);
  header->is_valid = !parse(context, chunk);
  header->end_offset = source->input->offset, header->line_count = source->line;
  for (int k = 0; k < MFP_CHUNK_ARRAY_COUNT; k++)
    header->is_valid &= (header->byte_counts[k] = chunk->byte_counts[k]) <= MAX_MESSAGE_BYTES;
}

PetscErrorCode MfpChunkServerRun(MfpChunkServer *server, PetscErrorCode (*parse)(void *, MfpParsedChunk *),
                                 void *context)
{
  PetscFunctionBegin;
  for (; server->next_chunk < server->job.chunk_count; server->next_chunk++) {
    ChunkHeader header = {0};
    MfpParsedChunk chunk = {0};
    int should_stop;
    if (GetOwner(&server->job, server->next_chunk) != server->rank) continue;
    if (parse) ParseChunk(server, parse, context, &header, &chunk);
    PetscCallMPI(MPI_Send(&header, sizeof header, MPI_BYTE, 0, 0, server->comm));
    PetscCallMPI(MPI_Recv(&should_stop, 1, MPI_INT, 0, 0, server->comm, MPI_STATUS_IGNORE));
    if (should_stop) server->job.chunk_count = 0;
    for (int k = 0; k < MFP_CHUNK_ARRAY_COUNT && header.is_valid && !should_stop; k++)
      PetscCallMPI(MPI_Send(chunk.arrays[k], (int)header.byte_counts[k], MPI_BYTE, 0, 0, server->comm));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode ServeFile(MfpSource *source, void *context)
{
  MfpChunkServer *server = context;
  if (!MfpSourceIsSeekable(source) || source->input->file_size != server->job.file_size) return PETSC_SUCCESS;
  server->source = source;
  return server->open(server, source, server->context);
}

PetscErrorCode MfpChunksServe(MPI_Comm comm, const char *encoding,
                              PetscErrorCode (*open)(MfpChunkServer *, MfpSource *, const void *),
                              const void *context)
{
  PetscFunctionBegin;
  for (;;) {
    MfpChunkServer server = {.comm = comm, .open = open, .context = context};
    PetscCallMPI(MPI_Comm_rank(comm, &server.rank));
    PetscCallMPI(MPI_Bcast(&server.job, sizeof server.job, MPI_BYTE, 0, comm));
    if (!server.job.chunk_count) PetscFunctionReturn(PETSC_SUCCESS);
    if (server.rank >= server.job.rank_count) continue;
    (void)MfpSourceForEach(server.job.path, encoding, ServeFile, &server);
    PetscCall(MfpChunkServerRun(&server, nullptr, nullptr)); // declines the chunks if the file did not open
  }
}

PetscErrorCode MfpChunksStopServers(MPI_Comm comm)
{
  PetscFunctionBegin;
  PetscCallMPI(MPI_Bcast(&(ChunkJob){0}, sizeof(ChunkJob), MPI_BYTE, 0, comm));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Receives the next chunk of `rank`, unless `error_code` is or becomes nonzero, which stops that server.
static PetscErrorCode ReceiveChunk(MPI_Comm comm, int rank, MfpPool pool, ChunkHeader *header,
                                   MfpParsedChunk *chunk, PetscErrorCode *error_code)
{
  PetscFunctionBegin;
  PetscCallMPI(MPI_Recv(header, sizeof *header, MPI_BYTE, rank, 0, comm, MPI_STATUS_IGNORE));
  for (int k = 0; k < MFP_CHUNK_ARRAY_COUNT && header->is_valid && !*error_code; k++)
    *error_code =
        MfpGrowArrayBytes(pool, chunk->byte_counts[k] = header->byte_counts[k], 1, &chunk->arrays[k]);
  PetscCallMPI(MPI_Send(&(int){*error_code != 0}, 1, MPI_INT, rank, 0, comm));
  for (int k = 0; k < MFP_CHUNK_ARRAY_COUNT && header->is_valid && !*error_code; k++)
    PetscCallMPI(
        MPI_Recv(chunk->arrays[k], (int)header->byte_counts[k], MPI_BYTE, rank, 0, comm, MPI_STATUS_IGNORE));
  PetscFunctionReturn(PETSC_SUCCESS);
}

// Appends the received chunk if it continues the source, and otherwise parses up to the end of chunk `index`.
static PetscErrorCode ConsumeChunk(const ChunkJob *job, int64_t index, const ChunkHeader *header,
                                   const MfpParsedChunk *chunk, MfpSource *source, MfpChunkConsumer consumer)
{
  const int64_t offset = source->input->offset;
  bool is_accepted = false;

  PetscFunctionBegin;
  if (header->is_valid && header->offset == offset)
    PetscCall(consumer.append(consumer.context, chunk, &is_accepted));
  if (is_accepted) {
    MfpSourceSeek(source, header->end_offset, header->end_offset, source->line + header->line_count);
    PetscCall(
        MfpProgressUpdate(&source->progress, (source->read_bytes += header->end_offset - offset) >> 20));
  } else if (offset <= GetBoundary(job, index + 1)) {
    MfpSourceSetEnd(source, FindChunkEnd(job, source, index));
    PetscCall(consumer.parse(consumer.context));
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpChunksRead(MPI_Comm comm, MfpSource *source, MfpChunkConsumer consumer)
{
  ChunkJob job = {.first_offset = source->input->offset, .file_size = source->input->file_size};
  PetscErrorCode error_code = PETSC_SUCCESS;
  MfpParsedChunk chunk = {0};
  bool *is_stopped;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_size(comm, &job.rank_count));
  job.chunk_count = (job.file_size - job.first_offset) / CHUNK_BYTES;
  job.rank_count = (int)PetscMin(job.rank_count, job.chunk_count);
  if (job.rank_count < 2 || !MfpSourceIsSeekable(source) ||
      !memccpy(job.path, source->path, 0, sizeof job.path))
    PetscFunctionReturn(consumer.parse(consumer.context));
  PetscCall(MfpAllocate(source->pool, job.rank_count, &is_stopped));
  PetscCallMPI(MPI_Bcast(&job, sizeof job, MPI_BYTE, 0, comm));
  for (int64_t index = 0; index < job.chunk_count; index++) {
    const int owner = GetOwner(&job, index);
    ChunkHeader header = {0};
    if (owner > 0 && !is_stopped[owner])
      PetscCall(ReceiveChunk(comm, owner, source->pool, &header, &chunk, &error_code));
    is_stopped[owner] = error_code;
    if (!error_code) error_code = ConsumeChunk(&job, index, &header, &chunk, source, consumer);
  }
  PetscFunctionReturn(error_code);
}
