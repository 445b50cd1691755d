#include "formula/hints.h"

#include <string.h>

static const struct {
  const char *tokens; ///< Alternatives, separated by spaces.
  const char *hint;
} hints[] = {
    {"e", "; write exp(...)"},
    {"T horizon", "; define it in [equations], with the value of model.horizon"},
    {"dW", "; drift.x and diffusion.x contain only the factors of dt and dW"},
    {"E avg average", "; an expectation is mean(...)"},
    {"var Var variance std", "; the variance of x is mean((x - mean(x))^2)"},
    {"N Normal randn gaussian", "; a Gaussian draw is normal(mean, deviation)"},
    {"U Uniform rand", "; a uniform draw is uniform(lo, hi)"},
    {"lognormal", "; write exp(normal(mean, deviation))"},
    {"exponential", "; write -log(uniform())/rate"},
    {"arcsin arccos arctan", "; write asin, acos or atan"},
    {"sgn", "; write sign"},
    {"relu", "; write max(x, 0)"},
    {"dot", "; write sum(x*y)"},
    {"indicator heaviside step", "; a comparison such as (x > 0) is 1 or 0"},
    {"where ifelse ?", "; a choice is if(condition, yes, no)"},
    {"|", "; write abs(x) or norm(x), and || for 'or'"},
    {"%", "; write mod(x, m)"},
    {"{ }", "; brackets are ( and )"},
    {"=", "; equality is ==, and each definition has its own line"},
    {",", "; a decimal point is '.'"},
};

const char *MfpGetSyntaxHint(const char *text, int length)
{
  for (size_t k = 0; k < sizeof hints / sizeof *hints; k++)
    for (const char *token = hints[k].tokens; *token; token += strspn(token, " ")) {
      const int token_length = (int)strcspn(token, " ");
      if (token_length == length && strncmp(token, text, length) == 0) return hints[k].hint;
      token += token_length;
    }
  return "";
}
