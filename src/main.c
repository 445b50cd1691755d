#include "mfp/main.h"

int main(int argc, char **argv)
{
  return MfpMain(argc, argv);
}
