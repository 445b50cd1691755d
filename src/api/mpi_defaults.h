#pragma once

/// Before MPI_Init, sets environment variables that the user has not set. On a single node they disable Open
/// MPI's network discovery and daemon, which would dominate a short run.
void MfpMpiSetDefaults(void);
