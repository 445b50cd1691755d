/// Documentation generated from the key tables.
#pragma once

#include <stdio.h>

#include "io/deck/deck.h"

/// Prints each key with its default, description and valid values, wrapped for a terminal.
void MfpSectionPrintHelp(FILE *out, const MfpSection *section);

/// Prints the same information as a Markdown table under a heading.
void MfpSectionPrintMarkdown(FILE *out, const MfpSection *section);
