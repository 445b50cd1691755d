/// Input beyond these limits is refused. doc/data.md lists them.
#pragma once

enum {
  MFP_MAX_LINE_MIB = 64,
  MFP_MAX_LINES_IN_CELL = 1000,
  MFP_MAX_COLUMNS = 100000,
  MFP_MAX_CATEGORY_COUNT = 1000000, ///< per column
  MFP_MAX_NAME_BYTES = 1000,
  MFP_MAX_DIRECTORY_DEPTH = 8, ///< also applies to HDF5 groups
  MFP_MAX_STEPS = 1000000,     ///< applies to the context and the horizon
  MFP_MAX_NETWORK_NODE_COUNT = 10000000,

  // Expansion limits: a base amount, plus a multiple of the input size.
  MFP_BASE_DECOMPRESSED_BYTES = 256 << 10,
  MFP_MAX_COMPRESSION_RATIO = 250,
  MFP_BASE_CELL_COUNT = 5000000,
  MFP_MAX_CELLS_PER_VALUE = 200,
};
