/// Tests of deck parsing.
#include <stdlib.h>
#include <unistd.h>

#include "support/toy_deck.h"
#include "support/unit.h"

static const char canonical_deck[] =
    "[toy]\ncount = 100000\nrate = -0.25\nlimit = 5400s\nflag = true\nmethod = deep_bsde\n"
    "title = a b\ncolumns = PM2.5, wind speed\n[equations]\nG = u*v\ng = x' + 1\n";

static ToyDeck deck;

static PetscErrorCode ReadDeck(const char *text, const char *override)
{
  return ToyDeckRead(test_pool, text, strlen(text), (MfpList){override != nullptr, &override}, &deck);
}

TEST(parses_typed_values)
{
  assert_ok(ReadDeck(canonical_deck, nullptr));
  assert_int_equal(deck.toy.count, 100000);
  assert_int_equal(deck.toy.steps, 10);
  assert_close(deck.toy.rate, -0.25, 0);
  assert_close(deck.toy.limit, 5400, 0);
  assert_true(deck.toy.flag);
  assert_int_equal(deck.toy.method, 1);
  assert_string_equal(deck.toy.title, "a b");
  assert_null(deck.toy.file);
  assert_int_equal(deck.toy.columns.count, 2);
  assert_string_equal(deck.toy.columns.items[1], "wind speed");
  assert_int_equal(deck.formula_count, 2);
  assert_string_equal(deck.formulas[1].value, "x' + 1");
  assert_int_equal(deck.formulas[1].line, 11);
  assert_int_equal(deck.formulas[1].column, 5);
}

TEST(syntax_variants_have_equal_identity)
{
  static const char *const variants[] = {
      "\ufeff[TOY]\r\nCount=1e5\r\nRATE=-.25\r\nlimit=1h 30m\r\nflag=Yes\r\nmethod=Deep-BSDE\r\ntitle=\"a "
      "b\"\r\n"
      "columns='PM2.5' , \"wind speed\",\r\n[Equations]\r\nG=u * v\r\ng=x'+1",
      "# title\n  [ toy ]  # main\n\tcount = 100_000# many\n\trate: -2.5e-1 ; slow\n\tlimit = "
      "1:30:00\n\tflag = on\n"
      "; old\n\tmethod = \"deep_bsde\"\n\ttitle\u00a0=\u00a0\u201ca b\u201d # it's\n\tcolumns = PM2.5,  # "
      "dust\n"
      "\t\twind speed\n[equations]\nG = u*\n   v # it's \"\ng = x' + 1#'\n",
      "toy.count = 100000.0\rtoy.rate = -0.25\r[equations]\rG = u*v\r[toy]\rlimit = 90 min\rflag = 1\rflag = "
      "1\r"
      "steps = 7\rmethod = deep_bsde\rtitle = a b\rcolumns = PM2.5,wind speed\requations.g = x' + 1\r"};

  assert_ok(ReadDeck(canonical_deck, nullptr));
  const char *identity = deck.identity;
  for (size_t s = 0; s < sizeof variants / sizeof *variants; s++) {
    assert_ok(ReadDeck(variants[s], nullptr));
    assert_string_equal(deck.identity, identity);
  }
}

TEST(preserves_special_characters)
{
  assert_ok(ReadDeck("[toy]\ntitle = run#3; Bob's # note\ncolumns = \"a, b\", \"# of \"\"x\"\"\", 5' pipe",
                     nullptr));
  assert_string_equal(deck.toy.title, "run#3; Bob's");
  assert_int_equal(deck.toy.columns.count, 3);
  assert_string_equal(deck.toy.columns.items[0], "a, b");
  assert_string_equal(deck.toy.columns.items[1], "# of \"x\"");
  assert_string_equal(deck.toy.columns.items[2], "5' pipe");
}

TEST(errors_cite_line_and_cause)
{
  static const char *const cases[][2] = {
      {"[toy]\n\ncuont = 3", ":3: there is no key toy.cuont; the nearest is toy.count"},
      {"[tyo]", ":1: there is no section [tyo]; the nearest is [toy]"},
      {"rate = 1", "names no section; the nearest key is toy.rate"},
      {"[toy]\ncount = 1.5", "a whole number from 1 to 1000000000, or auto, not `1.5`"},
      {"[toy]\ncount = 0", "not `0`"},
      {"[toy]\ncount = 1,000", "not `1,000`"},
      {"[toy]\nsteps = 99999999999999999999", "a whole number"},
      {"[toy]\nsteps = auto", "not `auto`"},
      {"[toy]\nrate = 0,5", "not `0,5`"},
      {"[toy]\nrate = nan", "not `nan`"},
      {"[toy]\nrate =", "must be a number"},
      {"[toy]\nlimit = 10:30", "a duration"},
      {"[toy]\nlimit = 1h30", "a duration"},
      {"[toy]\nmethod = deep", "one of plain, deep_bsde"},
      {"[toy]\ntitle = \"open", "not closed"},
      {"[equations]\nx = f(\"a #b\n  \")", ":2: a quotation"},
      {"[toy]\ntitle = a\ncount 3", ":3: expected `key = value`"},
      {"[toy]\ncount = 1\nCOUNT = 2", ":3: toy.count is already set, differently, on line 2"},
      {"[toy] count = 1", "alone on its line"},
      {"[equations]\nx =", "has no formula"}};

  for (size_t c = 0; c < sizeof cases / sizeof *cases; c++)
    assert_refused(ReadDeck(cases[c][0], nullptr), cases[c][1]);
  assert_refused(ReadDeck("", "toy.rate"), "command line: expected section.key=value");
  assert_refused(ToyDeckRead(test_pool, "[\0t\0", 4, (MfpList){0}, &deck), "UTF-16");
}

TEST(applies_overrides_and_inherited_values)
{
  assert_ok(ReadDeck(canonical_deck, "equations.G=1"));
  assert_string_equal(deck.formulas[0].value, "1");
  assert_ok(ReadDeck(canonical_deck, "equations.G="));
  assert_int_equal(deck.formula_count, 1);
  assert_ok(ReadDeck("[toy]\nrate = 1\ncount = auto", "toy.rate=2"));
  assert_int_equal(deck.toy.count, MFP_AUTO);
  assert_ok(MfpDeckInheritSection(deck.deck, &toy_section,
                                  "[gone]\nx = 1\n[toy]\ncount = 4\nrate = 3\nsteps = 5\n"));
  assert_ok(MfpDeckReadSection(deck.deck, &toy_section, &deck.toy));
  assert_int_equal(deck.toy.count, 4);
  assert_int_equal(deck.toy.steps, 5);
  assert_close(deck.toy.rate, 2, 0);
  assert_true(MfpDeckIsKeySet(deck.deck, "toy.rate"));
  assert_false(MfpDeckIsKeySet(deck.deck, "toy.steps"));
}

TEST(searches_mfp_data_directory)
{
  const char *path;

  setenv("MFP_DATA", "/dev", true);
  assert_ok(ReadDeck("[toy]\ndata = null, zer?, builtin:worm\n[equations]\nG = network(\"null\", normalize)",
                     nullptr));
  assert_string_equal(deck.toy.data.items[0], "/dev/null");
  assert_string_equal(deck.toy.data.items[1], "/dev/zer?");
  assert_string_equal(deck.toy.data.items[2], "builtin:worm");
  assert_ok(MfpDeckLocateFile(deck.deck, &deck.formulas[0], "null", &path));
  assert_ok(MfpDeckRender(deck.deck, MFP_DECK_RESOLVED, test_pool, &deck.resolved));
  assert_non_null(strstr(deck.resolved, "G = network(\"/dev/null\", normalize)"));
  unsetenv("MFP_DATA");
}

TEST(enforces_size_limits)
{
  const int size = 5 << 20;
  char *text;

  assert_ok(MfpAllocate(test_pool, size + 1, &text));
  memset(text + sprintf(text, "[toy]\ntitle = "), 'x', 1 << 20);
  assert_ok(ReadDeck(text, nullptr));
  assert_int_equal(strlen(deck.toy.title), 1 << 20);
  memset(text, '#', size);
  assert_refused(ReadDeck(text, nullptr), "larger than 4 MiB");
  for (int f = 0, end = sprintf(text, "[equations]\n"); f < 6000; f++)
    end += sprintf(text + end, "a%d=1\n", f);
  assert_refused(ReadDeck(text, nullptr), "more than 5000 formulas");
}

TEST(mutated_decks_fail_or_round_trip)
{
  static const char *const fragments[] = {"\"", "'",   "#", " #", ";",      ",",      "=",  " ",
                                          "\n", "\n ", "[", ".",  "\u201c", "\u00a0", "1e3"};
  unsigned short seed[3] = {1, 2, 3};
  int accepted_count = 0;

  for (int trial = 0; trial < 3000; trial++) {
    char text[sizeof canonical_deck + 64];
    bool accepted = false;
    memcpy(text, canonical_deck, sizeof canonical_deck);
    for (long edit_count = 1 + nrand48(seed) % 3; edit_count > 0; edit_count--) {
      const char *fragment = fragments[nrand48(seed) % (sizeof fragments / sizeof *fragments)];
      char *position = text + nrand48(seed) % strlen(text);
      memmove(position + strlen(fragment), position, strlen(position) + 1);
      for (const char *c = fragment; *c; c++) *position++ = *c;
    }
    if (!ToyDeckIsSound(text, strlen(text), &accepted)) fail_msg("%s\n%s", text, MfpErrorGetMessage());
    accepted_count += accepted;
  }
  assert_true(accepted_count >= 100 && accepted_count <= 2900);
}

TEST_MAIN(cmocka_unit_test(parses_typed_values), cmocka_unit_test(syntax_variants_have_equal_identity),
          cmocka_unit_test(preserves_special_characters), cmocka_unit_test(errors_cite_line_and_cause),
          cmocka_unit_test(applies_overrides_and_inherited_values),
          cmocka_unit_test(searches_mfp_data_directory), cmocka_unit_test(enforces_size_limits),
          cmocka_unit_test(mutated_decks_fail_or_round_trip))
