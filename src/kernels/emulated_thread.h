/// What a kernel on the emulated back end sees of its thread. See kernels/prelude.h.
#ifndef MFP_JIT
#pragma once
#endif

typedef struct {
  struct MfpEmulatedIndex {
    unsigned x, y;
  } thread_index, block_index, block_size, grid_size;
  void *shared_memory;
  void (*synchronize_block)(void);
  double (*shuffle)(double value, int lane);
} MfpEmulatedThread;
