/// Formula operations on one device thread. A driver declares `double s[MFP_SLOT_COUNT]`, fills the inputs
/// and constants, and expands the program's code with MFP_EXECUTE.
#ifdef MFP_JIT
#define MFP_DEFINE_SCALAR(op, name, operands, cost, value)        \
  MFP_FUNCTION double MfpApply_##op(double a, double b, double c) \
  {                                                               \
    return value;                                                 \
  }
MFP_ELEMENTWISE(MFP_DEFINE_SCALAR)

MFP_FUNCTION double MfpComputeSineCosine(double angle, double *cosine)
{
  double sine;
  sincos(angle, &sine, cosine);
  return sine;
}
#define MfpApply_SINE_COSINE(a, b, c) MfpComputeSineCosine(a, &(b))

#define MFP_EXECUTE(op, out, a, b, c) s[out] = MfpApply_##op(s[a], s[b], s[c]);
#endif
