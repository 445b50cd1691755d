// Detects the format of a network's file, and obeys what its comments declare.
#include "io/network/readers.h"

#include "io/text/paths.h"

#include <string.h>
#include <strings.h>

typedef enum { FORMAT_TABLE, FORMAT_KONECT, FORMAT_NETWORKX, FORMAT_MATRIX_MARKET } NetworkFormat;

// Returns the name of an unsupported format whose files start with `line`, or nullptr.
static const char *FindUnsupportedFormat(const char *line)
{
  static const char *const signatures[][2] = {{"<?xml", "XML (GraphML or GEXF)"},
                                              {"<graphml", "GraphML"},
                                              {"<gexf", "GEXF"},
                                              {"graph [", "GML"},
                                              {"creator \"", "GML"},
                                              {"*vertices", "Pajek"},
                                              {"*network", "Pajek"},
                                              {"digraph ", "DOT"},
                                              {"strict graph", "DOT"},
                                              {"strict digraph", "DOT"},
                                              {"dl n", "UCINET DL"},
                                              {"nodedef>", "GDF"},
                                              {"p sp ", "DIMACS"},
                                              {"p edge ", "DIMACS"},
                                              {"{", "JSON"}};
  for (size_t k = 0; k < sizeof signatures / sizeof *signatures; k++)
    if (!strncasecmp(line, signatures[k][0], strlen(signatures[k][0]))) return signatures[k][1];
  if (!strcmp(line, "graph")) return "GML";
  return !strncmp(line, "graph ", 6) && strchr(line, '{') && !strchr(line, '}') ? "DOT" : nullptr;
}

static PetscErrorCode ReadComment(const MfpSource *source, const char *line, MfpEdgeList *list,
                                  NetworkFormat *format)
{
  char structure[16], weights[24];

  PetscFunctionBegin;
  MfpCheckAt(strncmp(line, "# GMT ", 6) != 0, source,
             "this is an adjacency list of NetworkX, which cannot be read; save it with write_edgelist");
  if (strcasestr(line, "%MatrixMarket")) *format = FORMAT_MATRIX_MARKET;
  const char *text = line + strspn(line, "#% \t");
  if (!strncasecmp(text, "undirected", 10)) list->is_undirected = true; // as SNAP writes it
  if (*line != '%' || *format != FORMAT_TABLE || sscanf(text, "%15s %23s", structure, weights) < 1 ||
      !MfpWordIsInList(structure, "sym|asym|bip"))
    PetscFunctionReturn(PETSC_SUCCESS);
  MfpCheckAt(
      !MfpWordIsInList(structure, "bip"), source,
      "the network is bipartite, so equal ids in its two columns are different nodes; give them distinct "
      "ids, and remove this line");
  *format = FORMAT_KONECT;
  list->mirrors_edges = MfpWordIsInList(structure, "sym");
  PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode DetectFormat(MfpSource *source, MfpEdgeList *list, NetworkFormat *format)
{
  constexpr int max_comment_count = 1000;
  constexpr int data_line_count = 3; // a title and a header may come first
  char *line = "";

  PetscFunctionBegin;
  *format = FORMAT_TABLE;
  MfpSourceMark(source);
  for (int count = 0; line && count < data_line_count && source->line < max_comment_count &&
                      *format != FORMAT_MATRIX_MARKET;) {
    PetscCall(MfpSourceReadLine(source, &line));
    const char *text = line ? line + strspn(line, " \t") : "";
    if (!*text) continue;
    if (*text == '#' || *text == '%') {
      if (!count) PetscCall(ReadComment(source, text, list, format));
      continue;
    }
    const char *unsupported = count++ ? nullptr : FindUnsupportedFormat(text), *brace = strchr(text, '{');
    MfpCheck(!unsupported, PETSC_COMM_SELF,
             "%s is in the format %s, which cannot be read; save it as an edge list or as Matrix Market",
             source->path, unsupported);
    if ((*text == '(' && strchr(text, ',')) ||
        (brace && brace > text && strchr("}'\"", brace[1]) && strchr(brace, '}')))
      *format = FORMAT_NETWORKX;
  }
  MfpSourceRewind(source);
  MfpCheck(*format == FORMAT_MATRIX_MARKET || !MfpPathHasExtension(source->path, "mtx|mm"), PETSC_COMM_SELF,
           "%s has no Matrix Market banner; start it with a line such as \"%%%%MatrixMarket matrix "
           "coordinate real "
           "general\", or give an edge list another extension",
           source->path);
  PetscFunctionReturn(PETSC_SUCCESS);
}

PetscErrorCode MfpEdgeListRead(MfpSource *source, MfpEdgeList *list)
{
  NetworkFormat format;

  PetscFunctionBegin;
  MfpCheck(!MfpPathHasExtension(source->path, "adjlist|lgl|tgf|sif|gv|dot"), PETSC_COMM_SELF,
           "%s is in a format that cannot be read; save it as an edge list or as Matrix Market",
           source->path);
  PetscCall(DetectFormat(source, list, &format));
  if (format == FORMAT_MATRIX_MARKET) {
    list->is_undirected = false; // the banner says so, if it is
    PetscFunctionReturn(MfpEdgeListReadMatrixMarket(source, list));
  }
  list->ids = (MfpNames){.pool = source->pool};
  if (format == FORMAT_NETWORKX) PetscCall(MfpEdgeListReadNetworkx(source, list));
  else PetscCall(MfpEdgeListReadTable(source, format == FORMAT_KONECT, list));
  MfpCheck(list->edge_count, PETSC_COMM_SELF, "%s has no edges", source->path);
  if (list->is_undirected || list->mirrors_edges)
    PetscCall(MfpTextAppendString(&list->notes, "; the file declares it undirected"));
  PetscCall(MfpEdgeListNumberNodes(list));
  PetscFunctionReturn(PETSC_SUCCESS);
}
