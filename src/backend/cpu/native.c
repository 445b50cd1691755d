#include "backend/cpu/native.h"

#include <dlfcn.h>
#include <errno.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

enum : int { MAX_ARGUMENT_COUNT = 48 };

/// Runs the compiler without a shell, on the files `input` and `log`. Returns an errno value, or -1 if the
/// compiler failed.
static int RunProcess(const char *const arguments[], int input, int log)
{
  posix_spawn_file_actions_t actions;
  pid_t process;
  int status = -1;

  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, log, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO);
  const int error = posix_spawnp(&process, arguments[0], &actions, nullptr, (char **)arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error) return error;
  while (waitpid(process, &status, 0) < 0 && errno == EINTR) continue;
  return status == 0 ? 0 : -1;
}

/// entry->options are the processor architecture, which only the hash uses, the compiler, and its flags.
static bool RunCompiler(MfpCacheEntry *entry, const char *output_path)
{
  const char *arguments[MAX_ARGUMENT_COUNT] = {};
  const char *const fixed[] = {"-std=gnu2x", "-shared", "-fPIC", "-pipe", "-o",
                               output_path,  "-xc",     "-",     "-lm"};
  const int input = memfd_create("source", MFD_CLOEXEC), log = memfd_create("log", MFD_CLOEXEC);
  const ssize_t length = (ssize_t)strlen(entry->source);
  char message[640] = "";
  int count = 0;

  for (; entry->options[count + 1]; count++) arguments[count] = entry->options[count + 1];
  memcpy(arguments + count, fixed, sizeof fixed);
  const int error = input < 0 || log < 0 || pwrite(input, entry->source, length, 0) != length
                        ? EIO
                        : RunProcess(arguments, input, log);
  if (error > 0 || (error && pread(log, message, sizeof message - 1, 0) <= 0))
    snprintf(message, sizeof message, "%s", error > 0 ? strerror(error) : "no diagnostic");
  if (input >= 0) close(input);
  if (log >= 0) close(log);
  return !error ||
         MfpCacheEntrySetFailure(entry, "the C compiler '%.200s' (MFP_CC) failed: %s", arguments[0], message);
}

void *MfpNativeLoadModule(MfpCacheEntry *entry, const char *const flags[])
{
  const char *compiler = getenv("MFP_CC");
  struct utsname system = {};
  const char *options[MAX_ARGUMENT_COUNT / 2] = {system.machine, compiler && *compiler ? compiler : "cc"};

  uname(&system);
  for (int k = 0; flags[k]; k++) options[2 + k] = flags[k];
  entry->options = options;
  entry->compile = RunCompiler;
  const bool is_compiled = MfpCacheFindOrCompile(entry);
  entry->options = nullptr;
  if (!is_compiled) return nullptr;
  void *module = dlopen(entry->path, RTLD_NOW | RTLD_LOCAL);
  if (!module) {
    MfpCacheEntrySetFailure(entry, "cannot load a compiled kernel: %s", dlerror());
    unlink(entry->path); // The next run compiles it again.
  }
  return module;
}
