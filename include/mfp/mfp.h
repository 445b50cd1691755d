/// All of libmfp.
#ifndef MFP_H
#define MFP_H

#include "mfp/bindings.h"
#include "mfp/callbacks.h"
#include "mfp/feedback.h"
#include "mfp/forecast.h"
#include "mfp/main.h"
#include "mfp/run.h"

#endif
