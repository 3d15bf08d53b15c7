repo:
  namespace: convoy
  api: v2.0
