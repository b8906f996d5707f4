repo:
  namespace: railyard
