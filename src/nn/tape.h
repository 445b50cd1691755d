/// A tape records a network once, as a sequence of tensor operations, and then runs it forward and backward
/// for any number of samples up to a capacity, on the current back end.
///
///     MfpTapeCreate(pool, &tape);
///     MfpTensor x = MfpTapeAddInput(tape, 1, input_count, false);
///     MfpTensor y = MfpTapeAddLinear(x, layer, (MfpLinearOptions){.activation = MFP_ACTIVATION_SWISH});
///     MfpTapeMarkOutput(y);
///     MfpTapeSetUp(tape, max_sample_count);
///     // Fill x->values; MfpTapeRunForward; read y->values; fill y->gradient; MfpTapeRunBackward.
///
/// A tensor is a row-major matrix [sample_count * row_count][stride] whose padding is zero, in values and
/// gradients alike. A shared tensor, such as a parameter block, is [row_count][stride] for all samples. The
/// recording calls do not fail: MfpTapeSetUp returns their first error. No call communicates.
#pragma once

#include "backend/tensor.h"
#include "nn/parameters.h"

typedef struct MfpTape_ *MfpTape;

typedef struct MfpTensor_ {
  MfpTape tape;
  int row_count, column_count, stride;
  /// The arrays of an input or output, from MfpTapeSetUp on. The caller sets them for an external tensor
  /// before each run.
  MfpReal *values, *gradient;
  int32_t *indices; ///< of an embedding: the row of the table for each row, or -1 for a row of zeros
} *MfpTensor;

typedef enum { MFP_ACTIVATION_NONE, MFP_ACTIVATION_TANH, MFP_ACTIVATION_SWISH } MfpActivation;

/// y = x W + b.
typedef struct {
  MfpParameterBlock *weight, *bias; ///< `bias` may be nullptr
} MfpLinear;

/// Zeroes a fraction `rate` of the entries in training, and rescales the others. The mask of sample s is a
/// function of the run's stream, with s added to its sample and `index` to its step.
typedef struct {
  double rate;
  int index;
} MfpDropout;

/// y = dropout(activation(x W + b + addend)), in one pass.
typedef struct {
  MfpActivation activation;
  MfpTensor addend;   ///< optional, with the shape of y; a residual connection if there is no activation
  MfpDropout dropout; ///< requires MFP_ACTIVATION_SWISH
} MfpLinearOptions;

/// The activations that a forward run writes to MfpTapeRun.saved.
typedef enum {
  MFP_SAVE_NONE,
  MFP_SAVE_PRODUCTS, ///< the results of the large matrix products, from which the others are cheap to restore
  MFP_SAVE_ALL
} MfpSavePolicy;

typedef struct {
  int64_t sample_count;
  const MfpRandomStream *dropout; ///< nullptr disables dropout
  MfpSavePolicy policy;
  MfpReal *saved; ///< a buffer [MfpTapeGetSavedLength], unless the policy is MFP_SAVE_NONE
} MfpTapeRun;

/// The parameters that a tape uses need not be set up before its first run.
PetscErrorCode MfpTapeCreate(MfpPool pool, MfpTape *tape);

/// Adds an input with `row_count` rows for each sample. MfpTapeRunBackward sets its gradient if it is
/// `is_differentiable`.
MfpTensor MfpTapeAddInput(MfpTape tape, int row_count, int column_count, bool is_differentiable);

/// Adds an input in the caller's buffers. MfpTapeRunBackward adds into its gradient.
MfpTensor MfpTapeAddExternal(MfpTape tape, int row_count, int column_count, bool is_shared);

/// Adds a parameter block as a shared tensor.
MfpTensor MfpTapeAddParameter(MfpTape tape, const MfpParameterBlock *block);

/// Adds table[indices], for `indices` that the caller fills before each run.
MfpTensor MfpTapeAddEmbedding(MfpTape tape, int row_count, const MfpParameterBlock *table);

MfpTensor MfpTapeAddLinear(MfpTensor x, MfpLinear layer, MfpLinearOptions options);

/// As MfpTapeAddLinear for shared tensors: y = x W + b, with `weight` stored as the transpose of W if
/// `is_transposed`. `bias` may be nullptr.
MfpTensor MfpTapeAddProduct(MfpTensor x, MfpTensor weight, bool is_transposed, MfpTensor bias,
                            MfpLinearOptions options);

/// Layer normalization of each row: y = (1 + scale) (x - mean x) / sqrt(var x + 1e-5) + shift. `scale` and
/// `shift` both have the shape of x, or are both shared and have one row.
MfpTensor MfpTapeAddNormalization(MfpTensor x, MfpTensor scale, MfpTensor shift);

/// Elementwise x + z and x * z. z is broadcast to the rows of x: a shared z is repeated cyclically, and
/// otherwise each of its rows is repeated x->row_count / z->row_count times.
MfpTensor MfpTapeAddSum(MfpTensor x, MfpTensor z);
MfpTensor MfpTapeAddElementwiseProduct(MfpTensor x, MfpTensor z);

/// Repeats each row of x `repeat_count` times.
MfpTensor MfpTapeAddRepeat(MfpTensor x, int repeat_count);

MfpTensor MfpTapeAddDropout(MfpTensor x, MfpDropout dropout);

/// Gives the caller access to a tensor's values and gradient. Later operations may still read the tensor.
void MfpTapeMarkOutput(MfpTensor tensor);

/// By default the caller uses inputs and outputs as host arrays, and a device run copies them. A resident
/// tape leaves them where they are, and the caller declares its accesses (backend/backend.h).
void MfpTapeSetResident(MfpTape tape);

/// Runs the tape on the host even if the back end is a device, which suits a few rows.
void MfpTapeSetOnHost(MfpTape tape);

/// Ends the recording and allocates the tensors.
PetscErrorCode MfpTapeSetUp(MfpTape tape, int64_t max_sample_count);

/// Returns the length of MfpTapeRun.saved, a multiple of MFP_PADDING.
int64_t MfpTapeGetSavedLength(MfpTape tape, MfpSavePolicy policy, int64_t sample_count);

/// Computes the outputs from the inputs.
PetscErrorCode MfpTapeRunForward(MfpTape tape, MfpTapeRun run);

/// Prepares MfpTapeRunBackward for an earlier forward run, whose inputs the caller has restored: recomputes
/// the activations that were not saved, and the outputs only `with_outputs`.
PetscErrorCode MfpTapeRestore(MfpTape tape, MfpTapeRun run, bool with_outputs);

/// Propagates the outputs' gradients, which it overwrites, through the latest forward run or restore. Adds
/// into the gradients of the parameters.
PetscErrorCode MfpTapeRunBackward(MfpTape tape);
