repo:
  namespace: mfp
  api: v2.0
