// Networks and node tables, as colleagues send them.
#include "support/series_checks.h"

static PetscErrorCode ReadNetwork(const char *text, MfpNetworkOptions options, MfpNetwork *network)
{
  WriteFile("net.txt", text);
  return MfpNetworkRead(test_pool, PETSC_COMM_WORLD, "net.txt", options, network);
}

// The edges as "a>b=2 ...", in the order of the matrix.
static void AssertEdges(const char *file, MfpNetworkOptions options, const char *expected)
{
  MfpNetwork network;
  MfpText text = {test_pool};
  assert_ok(ReadNetwork(file, options, &network));
  for (int row = 0; row < network.node_count; row++)
    for (int64_t k = network.row_start[row]; k < network.row_start[row + 1]; k++)
      assert_ok(MfpTextAppend(&text, "%s%s>%s=%g", k ? " " : "", MfpNetworkGetNodeName(&network, row),
                              MfpNetworkGetNodeName(&network, network.column[k]), network.weight[k]));
  if (strcmp(text.text, expected) != 0) fail_msg("%s\ngives %s", file, text.text);
}

static const MfpNetworkOptions plain = {0};

TEST(spellings_of_one_edge_list)
{
  const char *numbered[] = {
      "1 2 0.5\n2 10 3\n10 1 4\n10 2 1\n",
      "# Nodes: 3\n# FromNodeId\tToNodeId\n10\t2\t1\r\n1\t2\t0.5\r\n2\t10\t3\r\n10\t1\t4\r\n",
      "% asym\n1  2  .5\n\n2  10  3\n10  1  4\n10  2  1",
      "Trade flows\n1 2 0.5\n2 10 3\n10 1 4\n10 2 1\n",
      "\ufeffWeight,Target,Source\n0.5,2,1\n3,10,2\n4,1,10\n1,2,10\n",
      ",a,b,flow\n0,1,2,0.5\n1,2,10,3\n2,10,1,4\n3,10,2,1\n",
      "1.0e+00 2.0e+00 0.5\n2.0e+00 1.0e+01 3\n1.0e+01 1.0e+00 4\n1.0e+01 2.0e+00 1\n",
      "1.000000000000000000e+00 2 0.5\n2 1.000000000000000000e+01 3\n10 1 4\n10 2 1\n",
      "to_stop,from_stop,trips\n2,1,0.5\n10,2,3\n1,10,4\n2,10,1\n",
      "id,node1,node2,km\n7,1,2,0.5\n8,2,10,3\n9,10,1,4\n10,10,2,1\n",
      "year,reporter,partner,trade\n2020,1,2,0.5\n2020,2,10,3\n2020,10,1,4\n2020,10,2,1\n",
      "1 2 {'weight': 0.5}\n2 10 {'weight': 3}\n10 1 {'weight': 4}\n10 2 {}\n",
      "1 2 0.25\n1 2 0.25\n2 10 3\n10 1 4\n10 2 1\n"};
  for (size_t k = 0; k < sizeof numbered / sizeof *numbered; k++)
    AssertEdges(numbered[k], plain, "1>2=0.5 2>10=3 10>1=4 10>2=1");
  AssertEdges("from;to;weight\nOslo;Bern;1,5\nBern;New York;2,5\n", plain, "Bern>New York=2.5 Oslo>Bern=1.5");
  AssertEdges("Source,Target\nb,a\n\"a\",\"c, d\"\nb,a\n", plain, "a>c, d=1 b>a=1");
  AssertEdges("b a\na c\n", plain, "a>c=1 b>a=1");
}

TEST(networkx_literals)
{
  AssertEdges("a b {'year': 2020, 'note': \"it's {x}, 'weight': 9\", 'weight': 2}\nO'Neil a {'w': [1, 2]}\n",
              plain, "O'Neil>a=1 a>b=2");
  AssertEdges("New York,Bern,{'weight': np.int64(3), 'km': 6}\nBern,Oslo,{}\n", plain,
              "Bern>Oslo=1 New York>Bern=3");
  AssertEdges("(0, 0) (0, 1)\n(0, 1) ('a b', 1)\n", plain, "(0, 0)>(0, 1)=1 (0, 1)>('a b', 1)=1");
  AssertEdges("(0, 0) (0, 1) 2.5\n", plain, "(0, 0)>(0, 1)=2.5");
  AssertEdges("source,target,data\na,b,\"{'weight': 2, 'k': 1}\"\n", plain, "a>b=2");
}

TEST(declarations_are_obeyed)
{
  AssertEdges("% sym positive\n1 2 1 1082040961\n2 3 1 1082040999\n", plain, "1>2=1 2>1=1 2>3=1 3>2=1");
  AssertEdges("# Undirected graph: toy.txt\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n", plain,
              "1>2=1 2>1=1 2>3=1 3>2=1");
  AssertEdges("Source,Target,Type,Weight\na,b,Undirected,2\nb,c,Directed,3\n", plain, "a>b=2 b>a=2 b>c=3");
  AssertEdges("source target weight\n1 2 1082040961\n", plain, "1>2=1.08204e+09");
  AssertEdges("1,2,-4,1289241911.7\n2,3,5,1289241941.5\n", plain, "1>2=-4 2>3=5");
  AssertEdges("1 2 x\n1 2 y\n2 3 z\n", (MfpNetworkOptions){.unweighted = true}, "1>2=1 2>3=1");
  AssertEdges("from,to\nGen\u00e8ve,St\u00a0Gall\nSt Gall,Gene\u0300ve\n", plain,
              "Gen\u00e8ve>St Gall=1 St Gall>Gen\u00e8ve=1");
}

TEST(pairs_of_three_digit_ids_are_not_one_number)
{
  MfpText text = {test_pool};
  MfpNetwork network;
  for (int k = 0; k < 400; k++) assert_ok(MfpTextAppend(&text, "%d %d\n", k, (k + 1) % 400));
  assert_ok(ReadNetwork(text.text, plain, &network));
  assert_true(network.node_count == 400 && network.row_start[400] == 400);
}

TEST(matrix_market)
{
#define BANNER "%%MatrixMarket matrix "
  AssertEdges(BANNER "coordinate real general\n% note\n3 3 2\n1 2 0.5\n3 1 -2e0\n", plain, "1>2=0.5 3>1=-2");
  AssertEdges(BANNER "coordinate pattern symmetric\r\n2 2 2\r\n2 1\r\n2 2\r\n", plain, "1>2=1 2>1=1 2>2=1");
  AssertEdges(BANNER "array real general\n2 2\n1\n2\n0\n4\n", plain, "1>1=1 2>1=2 2>2=4");
  AssertEdges(BANNER "array integer symmetric\n2 2\n1\n2\n3\n", plain, "1>1=1 1>2=2 2>1=2 2>2=3");
  AssertEdges(BANNER "array real skew-symmetric\n3 3\n1\n0\n3\n", plain, "1>2=-1 2>1=1 2>3=-3 3>2=3");
}

TEST(options)
{
  const char *file = "1 1 5\n1 2 1\n2 1 3\n2 3 1\n";
  AssertEdges(file, (MfpNetworkOptions){.transpose = true, .no_loops = true}, "1>2=3 2>1=1 3>2=1");
  AssertEdges(file, (MfpNetworkOptions){.undirected = true}, "1>1=5 1>2=2 2>1=2 2>3=1 3>2=1");
  AssertEdges(file, (MfpNetworkOptions){.normalize = true}, "1>1=2.5 1>2=0.5 2>1=2.25 2>3=0.75");
}

TEST(errors_name_their_cause)
{
  const char *cases[][2] = {
      {"1 2 1\n2 3 x\n3 1 1\n1 3 1\n2 1 1\n", "net.txt:2: the weight \"x\""},
      {"1 2 1\n2 3\n3 1 1\n1 3 1\n", "net.txt:2: the row has 2 cells"},
      {"source,target,weight\na,b,inf\nb,c,1\nc,a,2\na,c,1\n", "net.txt:2:"},
      {"who,whom\na,b\nb,c\nc,a\n", "could be nodes or the names of columns"},
      {"target,weight\na,1\nb,2\n", "a source and a target before the weight"},
      {"0 1 0 1 1\n1 0 1 0 1\n", "too many for an edge list"},
      {"0 1 0\n0 0 1\n1 0 0\n", "could be an adjacency matrix"},
      {",a,b,c\na,1,2,3\nb,4,5,6\nc,7,8,9\n", "could be an adjacency matrix"},
      {"0.9,0.1\n0.3,0.7\n", "could be an adjacency matrix"},
      {"1385982020 4 5\n1385982040 5 6\n", "could be a time or a node"},
      {"#-c\n# GMT Thu Jan  7\n0 1 2\n1 2 3\n", "adjacency list"},
      {"1 2 5 7\n2 3 1 9\n", "column 4, \"7\", is neither a weight nor a time"},
      {"a pp b\nb pp c\n", "column 3"},
      {"6 6 3\n1 2 1\n2 3 1\n3 4 5\n", "net.txt:1: the line could be an edge"},
      {"5 3\n1 2\n2 3\n3 4\n", "net.txt:1: the line could be an edge"},
      {"a,b,1999\nb,c,2004\nc,a,2001\n", "could be times; use network(..., unweighted)"},
      {"New York Bern {}\n", "net.txt:1: expected two nodes"},
      {"a b {'weight': None}\n", "the weight \"None\""},
      {"% bip unweighted\n1 1\n", "bipartite"},
      {"graph [\n  node [\n", "the format GML"},
      {"*Vertices 3\n1 \"a\"\n", "the format Pajek"},
      {BANNER "coordinate real general\n3 3 2\n1 2 1\n", "fewer entries than the 2"},
      {BANNER "coordinate real general\n3 3 1\n0 2 1\n", "net.txt:3: row 0, column 2 is outside"},
      {BANNER "coordinate real general\n3 4 0\n", "square"},
      {BANNER "coordinate real general\n2000000000 2000000000 1\n", "over the limit"}};
  MfpNetwork network;
  for (size_t k = 0; k < sizeof cases / sizeof *cases; k++)
    assert_refused(ReadNetwork(cases[k][0], plain, &network), cases[k][1]);
}

TEST(random_matrices_survive_both_formats)
{
  enum { NODE_COUNT = 12 };
  for (int trial = 0; trial < 10; trial++) {
    MfpText list = {test_pool}, matrix = {test_pool};
    double weight[NODE_COUNT][NODE_COUNT];
    MfpNetwork listed, dense;
    assert_ok(MfpTextAppend(&matrix, "%sarray real general\n%d %d\n", BANNER, NODE_COUNT, NODE_COUNT));
    for (int column = 0; column < NODE_COUNT; column++)
      for (int row = 0; row < NODE_COUNT; row++) {
        weight[row][column] = row == column || DrawInteger(3) == 0 ? 0.25 + DrawInteger(100) : 0;
        assert_ok(MfpTextAppend(&matrix, "%g\n", weight[row][column]));
        if (weight[row][column] != 0)
          assert_ok(MfpTextAppend(&list, "%d,%d,%g\n", 7 * row, 7 * column, weight[row][column]));
      }
    assert_ok(ReadNetwork(list.text, plain, &listed));
    assert_ok(ReadNetwork(matrix.text, plain, &dense));
    assert_true(listed.checksum == dense.checksum);
    for (int row = 0; row < NODE_COUNT; row++)
      for (int64_t k = dense.row_start[row]; k < dense.row_start[row + 1]; k++)
        weight[row][dense.column[k]] -= dense.weight[k];
    assert_memory_equal(weight, (double[NODE_COUNT * NODE_COUNT]){0}, sizeof weight);
  }
}

static PetscErrorCode ReadTable(const char *text, const MfpNetwork *network, MfpNodeTable *table)
{
  WriteFile("nodes.csv", text);
  return MfpNodeTableRead(test_pool, PETSC_COMM_WORLD, "nodes.csv", "size", network, table);
}

TEST(node_tables_join_on_the_id)
{
  MfpNetwork network;
  MfpNodeTable table;
  assert_ok(ReadNetwork("1 2\n2 10\n", plain, &network));
  assert_ok(ReadTable("name;ID;Size\nc;10;3,5\na;01;1,5\nb;2;2,5\nd;7;9\n", &network, &table));
  assert_memory_equal(table.value, ((double[]){1.5, 2.5, 3.5}), 3 * sizeof(double));
  assert_ok(ReadTable("node,size\n10,3\n9,2\n", nullptr, &table));
  assert_true(table.node_count == 2 && table.value[0] == 2);
  assert_ok(ReadTable("group_id,node,size\n1,10,3\n2,2,2\n10,1,1\n", &network, &table));
  assert_true(table.value[0] == 1);
  assert_refused(ReadTable("rank,town,size\n1,10,3\n2,2,2\n10,1,1\n", &network, &table),
                 "column town could hold");
  assert_refused(ReadTable("id,size,size\n1,1,3\n2,2,2\n10,1,1\n", &network, &table),
                 "two columns are named size");
  assert_refused(ReadTable("id,size\n1,3\n2,2\n", &network, &table), "the network's node 10");
  assert_refused(ReadTable("id,size\n1,3\n2,2\n2,4\n", &network, &table),
                 "nodes.csv:4: node 2 has a second row");
}

TEST_MAIN(cmocka_unit_test(spellings_of_one_edge_list), cmocka_unit_test(networkx_literals),
          cmocka_unit_test(declarations_are_obeyed),
          cmocka_unit_test(pairs_of_three_digit_ids_are_not_one_number), cmocka_unit_test(matrix_market),
          cmocka_unit_test(options), cmocka_unit_test(errors_name_their_cause),
          cmocka_unit_test(random_matrices_survive_both_formats),
          cmocka_unit_test(node_tables_join_on_the_id))
