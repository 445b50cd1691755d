/// How the library's calls end.
///
/// Every call needs MPI to be running, and none may be made by two threads at once. A program that uses PETSc
/// itself must initialise it before its first call, and finalise it after its last.
#ifndef MFP_STATUS_H
#define MFP_STATUS_H

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  MFP_OK = 0,
  /// Every rank of the call holds this status and the same message, and the program may carry on.
  MFP_FAILED = 1,
  /// This rank failed alone in a collective call, or HDF5 could not finish a file. Other ranks may be
  /// waiting, so print the message and call MPI_Abort.
  MFP_MUST_ABORT = 2
} MfpStatus;

/// The cause of the latest failure on this rank. It holds until the next one.
const char *MfpLastError(void);

/// Of the library that is loaded, such as "0.2.0".
const char *MfpVersion(void);

#ifdef __cplusplus
}
#endif

#endif
