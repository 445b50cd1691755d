#include "io/deck/help.h"

#include <strings.h>

#include "cli/help.h"

#include "api/tasks.h"
#include "io/deck/spelling.h"

static const char usage[] =
    "usage: mpirun -n P mfp_hpc DECK [section.key=value ...] [--check] [-petsc_option ...]\n"
    "       mfp_hpc --help [SECTION | all]\n"
    "       mfp_hpc --version\n"
    "\n"
    "Forecasts, controls and simulates populations of particles that interact through a graphon.\n"
    "Without mpirun it runs as one rank. The command line overrides the deck. --check reads the deck\n"
    "and the data, says what it understood and what memory the run needs, and stops.\n"
    "\n"
    "A complete deck:\n"
    "\n"
    "  [run]\n"
    "  task = forecast\n"
    "  [data]\n"
    "  path = sales.csv\n"
    "  horizon = 24\n"
    "\n"
    "Sections:\n"
    "\n";

static const char reference_header[] =
    "# Keys\n"
    "\n"
    "Every key of a [deck](decks.md). `mfp_hpc --help SECTION` shows the same in a terminal, and\n"
    "`mfp_hpc --help markdown` writes this page. A default of `auto` leaves the choice to the program, "
    "which\n"
    "records it in `resolved.in`. A key marked † is no part of a run's identity: changing it resumes the "
    "same run.\n";

PetscErrorCode MfpHelpPrint(MPI_Comm comm, const char *topic)
{
  const bool is_all = topic && strcasecmp(topic, "all") == 0,
             is_markdown = topic && strcasecmp(topic, "markdown") == 0;
  MfpNearestMatch match = {.query = topic};
  int rank;

  PetscFunctionBegin;
  PetscCallMPI(MPI_Comm_rank(comm, &rank));
  for (const MfpSection *const *section = mfp_sections; topic && *section; section++)
    MfpNearestMatchUpdate(&match, (*section)->name);
  MfpCheck(!topic || is_all || is_markdown || match.distance == 0, comm,
           "there is no section [%.80s]; the nearest is [%s]", topic, match.nearest);
  if (rank > 0) PetscFunctionReturn(PETSC_SUCCESS);
  if (!topic || is_markdown) fputs(is_markdown ? reference_header : usage, stdout);
  for (const MfpSection *const *section = mfp_sections; *section; section++) {
    if (is_all && section != mfp_sections) putchar('\n');
    if (!topic) printf("  %-12s %s\n", (*section)->name, (*section)->help);
    else if (is_markdown) MfpSectionPrintMarkdown(stdout, *section);
    else if (is_all || match.nearest == (*section)->name) MfpSectionPrintHelp(stdout, *section);
  }
  PetscFunctionReturn(PETSC_SUCCESS);
}
