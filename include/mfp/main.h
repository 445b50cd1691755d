/// The program as a function, for a main() that first registers callbacks.
#ifndef MFP_MAIN_H
#define MFP_MAIN_H

#ifdef __cplusplus
extern "C" {
#endif

/// Does all that mfp_hpc does with this command line, from starting MPI to ending it. Returns the exit
/// status.
int MfpMain(int argc, char **argv);

#ifdef __cplusplus
}
#endif

#endif
