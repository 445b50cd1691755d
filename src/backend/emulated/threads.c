#include "backend/emulated/threads.h"

#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

// swapcontext would cost a system call for each switch, so fibers use __builtin_longjmp. Neither
// AddressSanitizer nor interprocedural register allocation can follow it to another stack.
#if __has_attribute(noipa)
#define SWITCHES_STACKS __attribute__((no_sanitize("address"), noipa))
#else
#define SWITCHES_STACKS __attribute__((no_sanitize("address"), noinline))
#endif

enum : int { WARP_SIZE = 32, MAX_THREAD_COUNT = 1024, STACK_BYTES = 1 << 20, MAX_SHARED_BYTES = 96 << 10 };

typedef struct {
  int expected_count, arrived_count;
  unsigned generation;
} FiberBarrier;

typedef struct {
  void *context[5]; ///< For __builtin_setjmp.
  bool is_running;
  const FiberBarrier *barrier; ///< The fiber is blocked until this barrier leaves `generation`.
  unsigned generation;
} Fiber;

static struct {
  void (*kernel)(const void *arguments);
  const void *arguments;
  unsigned launch_count;
  int fiber_count;
  void *context[5];
  Fiber fibers[MAX_THREAD_COUNT];
  FiberBarrier block_barrier, warp_barriers[MAX_THREAD_COUNT / WARP_SIZE];
  double shuffled_values[2][MAX_THREAD_COUNT]; ///< Successive shuffles alternate between the two rows.
  alignas(64) char shared_memory[MAX_SHARED_BYTES];
} scheduler;

SWITCHES_STACKS static void JumpToContext(void **context)
{
  __builtin_longjmp(context, 1);
}

SWITCHES_STACKS static void SwitchContext(void **saved, void **target)
{
  if (!__builtin_setjmp(saved)) JumpToContext(target);
}

static Fiber *GetCurrentFiber(void)
{
  return &scheduler.fibers[mfp_emulated_current_thread.thread_index.x];
}

static void ReleaseIfComplete(FiberBarrier *barrier)
{
  if (barrier->arrived_count < barrier->expected_count) return;
  barrier->arrived_count = 0;
  barrier->generation++;
}

static void WaitAtBarrier(FiberBarrier *barrier)
{
  Fiber *fiber = GetCurrentFiber();

  fiber->barrier = barrier;
  fiber->generation = barrier->generation;
  barrier->arrived_count++;
  ReleaseIfComplete(barrier);
  SwitchContext(fiber->context, scheduler.context);
}

static void SynchronizeBlock(void)
{
  WaitAtBarrier(&scheduler.block_barrier);
}

static double ShuffleValue(double value, int lane)
{
  const unsigned thread = mfp_emulated_current_thread.thread_index.x;
  FiberBarrier *barrier = &scheduler.warp_barriers[thread / WARP_SIZE];
  double *values = scheduler.shuffled_values[barrier->generation % 2];

  values[thread] = value;
  WaitAtBarrier(barrier);
  return values[thread - thread % WARP_SIZE + (unsigned)lane % WARP_SIZE];
}

MfpEmulatedThread mfp_emulated_current_thread = {
    .shared_memory = scheduler.shared_memory, .synchronize_block = SynchronizeBlock, .shuffle = ShuffleValue};

/// A thread that has returned no longer counts for the block's barrier. It still counts for its warp's, so a
/// shuffle in an incomplete warp is reported as a deadlock.
SWITCHES_STACKS static void RunFiber(void)
{
  for (Fiber *fiber = GetCurrentFiber();;) {
    SwitchContext(fiber->context, scheduler.context);
    scheduler.kernel(scheduler.arguments);
    fiber->is_running = false;
    scheduler.block_barrier.expected_count--;
    ReleaseIfComplete(&scheduler.block_barrier);
  }
}

SWITCHES_STACKS static void EnterContext(const ucontext_t *context)
{
  if (!__builtin_setjmp(scheduler.context)) setcontext(context);
}

static PetscErrorCode CreateFiber(void)
{
  // Offsets keep the tops of the stacks out of each other's cache sets.
  const int offset = scheduler.fiber_count % 64 * 1088;
  void *stack =
      mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ucontext_t context;

  PetscFunctionBegin;
  PetscCheck(stack != MAP_FAILED && !getcontext(&context), PETSC_COMM_SELF, PETSC_ERR_MEM,
             "could not create emulated thread %d", scheduler.fiber_count);
  context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES - offset};
  makecontext(&context, RunFiber, 0);
  mfp_emulated_current_thread.thread_index.x = scheduler.fiber_count++;
  EnterContext(&context);
  PetscFunctionReturn(PETSC_SUCCESS);
}

/// Returns element `index` of a permutation of [0, count) that changes with each launch.
static unsigned PermuteIndex(int64_t index, int64_t count)
{
  constexpr int64_t prime = 2147483647;
  const int64_t shifted = (index * prime + scheduler.launch_count * INT64_C(7919)) % count;
  return (unsigned)(scheduler.launch_count % 2 ? shifted : count - 1 - shifted);
}

/// Returns false on a deadlock.
static bool RunBlock(int thread_count, const unsigned order[])
{
  scheduler.block_barrier = (FiberBarrier){.expected_count = thread_count};
  for (int warp = 0; warp < thread_count / WARP_SIZE; warp++)
    scheduler.warp_barriers[warp] = (FiberBarrier){.expected_count = WARP_SIZE};
  for (int k = 0; k < thread_count; k++)
    scheduler.fibers[k].is_running = true, scheduler.fibers[k].barrier = nullptr;
  for (bool has_progressed = true; has_progressed;) {
    has_progressed = false;
    for (int k = 0; k < thread_count; k++) {
      Fiber *fiber = &scheduler.fibers[order[k]];
      if (!fiber->is_running || (fiber->barrier && fiber->barrier->generation == fiber->generation)) continue;
      mfp_emulated_current_thread.thread_index.x = order[k];
      SwitchContext(scheduler.context, fiber->context);
      has_progressed = true;
    }
  }
  return scheduler.block_barrier.expected_count == 0;
}

PetscErrorCode MfpEmulatedRunGrid(void (*kernel)(const void *arguments), MfpLaunchShape shape,
                                  const void *arguments)
{
  MfpEmulatedThread *thread = &mfp_emulated_current_thread;
  unsigned order[MAX_THREAD_COUNT];

  PetscFunctionBegin;
  PetscCheck(shape.shared_byte_count <= MAX_SHARED_BYTES, PETSC_COMM_SELF, PETSC_ERR_ARG_OUTOFRANGE,
             "a launch requests %d bytes of shared memory, and the maximum is %d", shape.shared_byte_count,
             MAX_SHARED_BYTES);
  while (scheduler.fiber_count < shape.thread_count) PetscCall(CreateFiber());
  scheduler.kernel = kernel;
  scheduler.arguments = arguments;
  scheduler.launch_count++;
  thread->block_size = (struct MfpEmulatedIndex){.x = shape.thread_count, .y = 1};
  thread->grid_size = (struct MfpEmulatedIndex){.x = shape.block_count, .y = shape.row_count};
  for (int k = 0; k < shape.thread_count; k++) order[k] = PermuteIndex(k, shape.thread_count);
  for (int64_t row = 0; row < shape.row_count; row++)
    for (int64_t block = 0; block < shape.block_count; block++) {
      thread->block_index = (struct MfpEmulatedIndex){.x = PermuteIndex(block, shape.block_count),
                                                      .y = PermuteIndex(row, shape.row_count)};
      memset(scheduler.shared_memory, 0xff, shape.shared_byte_count);
      if (RunBlock(shape.thread_count, order)) continue;
      scheduler.fiber_count = 0; // The blocked fibers cannot be reused.
      SETERRQ(PETSC_COMM_SELF, PETSC_ERR_PLIB,
              "deadlock in block (%u, %u) of an emulated kernel: some threads skip a barrier or a shuffle",
              thread->block_index.x, thread->block_index.y);
    }
  PetscFunctionReturn(PETSC_SUCCESS);
}
