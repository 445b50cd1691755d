/// The networks, tables and graphons of a model. Private to src/model.
#pragma once

#include "formula/parser.h"
#include "formula/program.h"
#include "model/model.h"

typedef struct MfpModelNetwork {
  MfpNetwork network;
  const char *name;
  struct MfpModelNetwork *next;
} MfpModelNetwork;

/// A table is read after all networks, because it is joined on their nodes.
typedef struct MfpModelTable {
  const MfpEntry *entry;
  const char *path, *column;
  MfpNodeTable table;
  struct MfpModelTable *next;
} MfpModelTable;

typedef struct MfpModelGraphon {
  MfpExpr formula;
  MfpGraphon *graphon;
  struct MfpModelGraphon *next;
} MfpModelGraphon;

struct MfpModelData {
  struct MfpModel_ *definition; ///< The model as parsed, which its set-up completes.
  MfpModel source;              ///< The model that this one was rebuilt from, or nullptr.
  MfpModelOverrides overrides;
  MfpParser *root_parsers; ///< [aggregate_count] for a root, a parser at the start of its condition.
  MfpMesh node_edges;      ///< The labels at which the nodes of networks and tables end.
  MfpModelNetwork *networks;
  MfpModelTable *tables;
  MfpModelGraphon *graphons;
  struct {
    MfpProgram program;
    int count;
    double **columns;
  } coefficients;
};

/// Implements MfpDataReader for a model's scope; `context` is the model.
PetscErrorCode MfpModelReadData(void *context, const MfpEntry *entry, const char *function, MfpList arguments,
                                MfpExpr *f);
