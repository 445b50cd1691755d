/// Functions written in C for the drift, the costs or any other formula of a model.
///
/// A registered callback is a function that decks can call by name:
///
///     drift.x = a + current(t, x, mean(G, x))
///
/// Its arguments are formulas, so it may take means, and may stand inside mean() and pair(). Every scheme and
/// every method of training works with it.
#ifndef MFP_CALLBACKS_H
#define MFP_CALLBACKS_H

#ifdef __cplusplus
extern "C" {
#endif

/// Fills results[k][i] from arguments[j][i], for each of a block of particles i < count. It must depend on
/// nothing else that changes, and must not communicate. It is also called where an if() discards its result.
/// A NaN that reaches a state or a cost ends the run with an error.
typedef void (*MfpCallbackFunction)(void *context, int count, const double *const arguments[],
                                    double *const results[]);

typedef struct {
  const char *name;
  int arguments; ///< numbers that it takes, from 1 to 1000; a vector counts as its components
  int results;   ///< numbers that it gives, from 1 to 1000; several form a vector
  MfpCallbackFunction evaluate;
  /// Optional. Its result k * arguments + j is the derivative of result k by argument j. Without it,
  /// derivatives are central differences with steps of 6e-6 (1 + |argument|).
  MfpCallbackFunction differentiate;
  void *context;
  /// Optional text that changes whenever the function or its context does. It is part of a run's identity, so
  /// a run can resume from its checkpoint only if its callbacks have versions.
  const char *version;
} MfpCallback;

/// Makes the callback known to later runs, in place of any other of its name. Every rank must register the
/// same callbacks. The struct is copied; what it points to must outlive the runs. Returns 0, or nonzero if a
/// field is missing or out of range, or memory is short.
int MfpCallbackRegister(const MfpCallback *callback);

#ifdef __cplusplus
}
#endif

#endif
